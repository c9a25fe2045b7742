// A projection of a few rows, which is bound by reading the weights. jobs.cl shares it out.

#define WARP_SUMS (FEW_SHARES * FEW_ROWS * 8)

typedef struct {
    uint4 staged[FEW_ROWS * FEW_STRIDE(WIDTH) / 8];
    GroupSum squares[NORM_ROWS];
    // Jobs alternate between two, so that one sync a job is enough.
    float2 sums[1 + RESIDENT][FEW_WARPS * WARP_SUMS];
    Route routes[FEW_LIMIT * ACTIVE_EXPERTS];
} FewLocal;

// The work-item's ending: one pair of one tile of one row of the job.
INLINE uint ending_tile(const Kind kind) { return item() / 8 % kind.job_tiles; }
INLINE uint ending_row(const Kind kind) { return item() / 8 / kind.job_tiles; }

INLINE bool has_ending(const Kind kind, Job job) {
    return ending_row(kind) < job.rows && job.first_tile + ending_tile(kind) < kind.tiles;
}

INLINE Ending prepare_job_ending(const Kind kind, Step step, Memory memory, Job job, local const Route *routes) {
    uint row = job.first_row + ending_row(kind), output = (job.first_tile + ending_tile(kind)) * TILE_ROWS + item() % 8 * 2;
    if (!kind.routed) return prepare_ending(kind, false, memory, row, output, 1, bias_of(kind, step, memory, 0, output));
    routes += row * ACTIVE_EXPERTS;
    if (!sums_routes(kind)) {
        return prepare_ending(kind, false, memory, row * ACTIVE_EXPERTS + job.route, output, route_weight(routes, job.route),
                              bias_of(kind, step, memory, routes[job.route].expert, output));
    }
    float2 bias = 0;
    if (kind.biased)
        UNROLL for (uint route = 0; route < ACTIVE_EXPERTS; route++)
            bias += route_weight(routes, route) * bias_of(kind, step, memory, routes[route].expert, output);
    return prepare_ending(kind, false, memory, row, output, 1, bias);
}

INLINE float2 total_of(const Kind kind, local const float2 *sums) {
    sums += ending_tile(kind) * warps_in_sum(kind) * WARP_SUMS + ending_row(kind) * 8 + item() % 8;
    float2 totals[2] = {0, 0};
    UNROLL for (uint share = 0; share < FEW_WARPS * FEW_SHARES; share++)
        if (share < warps_in_sum(kind) * FEW_SHARES) totals[share % 2] += sums[share * FEW_ROWS * 8];
    return totals[0] + totals[1];
}

// The first row of the run's input, from the run's next block on.
INLINE Bytes run_input(const Kind kind, Memory memory, Job job, Run run, local const FewLocal *shared) {
    uint row = kind.routed ? job.first_row * ACTIVE_EXPERTS + run.route : job.first_row;
    Bytes start = kind.input == FROM_NORM ? local_bytes(shared->staged)
                                          : global_bytes(input_of(kind, memory) + row * FEW_STRIDE(kind.columns));
    return skip(start, run.unit * kind.unit_blocks * BLOCK_COLUMNS * 2);
}

// Gets the job's input near, once earlier steps have written it.
INLINE void fetch_input(const Kind kind, Step step, Memory memory, Job job, Run run, bool is_staged, local FewLocal *shared) {
    if (kind.input == FROM_NORM) {
        if (!is_staged) stage_normed(kind, step, memory, job, shared->staged, shared->squares);
    } else if (longest_run(kind) > 1 && run.unit < run.end) {
        global const uchar *input = run_input(kind, memory, job, run, shared).far;
        uint bytes = (run.end - run.unit) * kind.unit_blocks * BLOCK_COLUMNS * 2;
        for (uint at = 32 * lane(); at < bytes; at += 32 * LANES) prefetch_near(input + at);
    }
}

// A separate launch has a group for each job; in a resident one the groups take turns.
INLINE void project_few(const Kind kind, Step step, Memory memory, global const uchar *matrix, local FewLocal *shared, Grid *grid) {
    bool is_waiting = true;
    if (kind.routed && !(grid && sums_routes(kind))) {
        await_inputs(grid);
        is_waiting = false;
        choose_routes(memory, 0, memory.batch.rows, shared->routes);
        publish_routes(grid);
    }

    uint staged_row = UINT_MAX, turn = 0;
    for (uint index = get_group_id(0); !grid || index < job_count(kind, memory); index += get_num_groups(0)) {
        Job job = job_of(kind, memory, index);
        Run run = run_of(kind, matrix, job, warp(), shared->routes);
        FewSums sums = {0};
        Ending ending = {0};
        if (!grid) fetch_input(kind, step, memory, job, run, false, shared);

        _Pragma("unroll 1") for (uint i = 0; i < longest_run(kind); i++, run.unit++) {
            Fragment fragments[UNIT_BLOCKS];
            Unit unit = take_unit(kind, run, grid);
            // An idle warp sets its fragments too, or their registers stay reserved through every other step.
            UNROLL for (uint block = 0; block < UNIT_BLOCKS; block++) fragments[block] = (Fragment){0};
            if (is_even(kind) || run.unit < run.end)
                UNROLL for (uint block = 0; block < UNIT_BLOCKS; block++)
                    if (block < kind.unit_blocks) fragments[block] = unpack_fragment(kind.format, later_block(kind.format, unit, block));
            release_unit(grid);
            if (i == 0) {
                // The first unit is unpacked by now, in time that would have gone on waiting.
                if (is_waiting) await_inputs(grid);
                is_waiting = false;
                if (has_ending(kind, job)) ending = prepare_job_ending(kind, step, memory, job, shared->routes);
                if (grid) fetch_input(kind, step, memory, job, run, staged_row == job.first_row, shared);
                staged_row = job.first_row;
            }
            if (is_even(kind) || run.unit < run.end) {
                Bytes input = run_input(kind, memory, job, run, shared);
                UNROLL for (uint block = 0; block < UNIT_BLOCKS; block++)
                    if (block < kind.unit_blocks)
                        multiply_few(&sums, fragments[block], skip(input, block * BLOCK_COLUMNS * 2), FEW_STRIDE(kind.columns) * 2, job.rows);
            }
        }

        store_few_sums(&sums, shared->sums[turn] + warp() * WARP_SUMS);
        sync_step();
        if (has_ending(kind, job)) finish_ending(kind, false, step, memory, ending, total_of(kind, shared->sums[turn]));
        if (!grid) return;
        turn ^= 1;
    }
    if (is_waiting) await_inputs(grid);
}
