// How a projection of a few rows is shared out.
//
// A pass takes as many rows as one multiplication does. A job is `job_tiles` tiles in one pass, and
// falls to one group. The warps that share a tile take its units in turn; a warp's are its run.
// With experts a pass is one row: its gate has jobs for each route, and its sum over routes is
// spread over the warps.

// The rows of a pass, and where its first tile lies.
typedef struct {
    uint first_row, rows, route, first_tile;
} Job;

typedef struct {
    global const uchar *tile;
    uint unit, end, route;
} Run;

INLINE bool sums_routes(const Kind kind) { return kind.routed && kind.input == FROM_HIDDEN; }

INLINE uint job_count(const Kind kind, Memory memory) {
    uint rows = rows_in(kind, memory);
    uint passes = !kind.routed        ? CEIL_DIV(rows, FEW_ROWS)
                  : sums_routes(kind) ? rows
                                      : rows * ACTIVE_EXPERTS;
    return passes * CEIL_DIV(kind.tiles, kind.job_tiles);
}

// A later part of the heads needs nothing from the part before, so a resident launch runs the two
// side by side. Its jobs go to the groups that the other leaves idle, short of the last, which
// attend.
INLINE uint first_job(const Kind kind) {
    const uint groups = RESIDENT_GROUPS, from_top = groups - 1 - get_group_id(0);
    return kind.first == 0      ? get_group_id(0)
           : groups <= KV_HEADS ? from_top
                                : from_top + (from_top < KV_HEADS ? groups : 0) - KV_HEADS;
}

INLINE Job job_of(const Kind kind, Memory memory, uint index) {
    const uint jobs_in_pass = CEIL_DIV(kind.tiles, kind.job_tiles);
    uint pass = index / jobs_in_pass;
    Job job = {pass, 1, 0, index % jobs_in_pass * kind.job_tiles};
    if (!kind.routed) {
        job.first_row = pass * FEW_ROWS;
        job.rows = min((uint)FEW_ROWS, rows_in(kind, memory) - job.first_row);
    } else if (!sums_routes(kind)) {
        job.first_row = pass / ACTIVE_EXPERTS;
        job.route = pass % ACTIVE_EXPERTS;
    }
    return job;
}

// Warps that share one tile of one expert.
INLINE uint warps_in_tile(const Kind kind) {
    return FEW_WARPS / kind.job_tiles / (sums_routes(kind) ? ACTIVE_EXPERTS : 1);
}

// Warps whose sums make up one tile of outputs.
INLINE uint warps_in_sum(const Kind kind) {
    return warps_in_tile(kind) * (sums_routes(kind) ? ACTIVE_EXPERTS : 1);
}

INLINE uint units_in_tile(const Kind kind) {
    return kind.columns / BLOCK_COLUMNS / kind.unit_blocks;
}

INLINE uint longest_run(const Kind kind) {
    return CEIL_DIV(units_in_tile(kind), warps_in_tile(kind));
}

// Whether every warp has a longest run in every job.
INLINE bool is_even(const Kind kind) {
    return warps_in_sum(kind) * kind.job_tiles == FEW_WARPS && kind.tiles % kind.job_tiles == 0 &&
           units_in_tile(kind) % warps_in_tile(kind) == 0;
}

// One warp's run, which may be empty. `routes` holds those of every row.
INLINE Run run_of(const Kind kind, global const uchar *matrix, Job job, uint for_warp,
                  local const Route *routes) {
    uint in_job = for_warp / warps_in_sum(kind), in_sum = for_warp % warps_in_sum(kind),
         tile = job.first_tile + in_job;
    Run run = {matrix, in_sum % warps_in_tile(kind), 0, job.route + in_sum / warps_in_tile(kind)};
    if (in_job < kind.job_tiles && tile < kind.tiles) run.end = units_in_tile(kind);
    if (kind.routed) tile += routes[job.first_row * ACTIVE_EXPERTS + run.route].expert * kind.tiles;
    run.tile += (ulong)tile * kind.tile_bytes;
    return run;
}
