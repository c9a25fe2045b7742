// A projection of a few rows, which is bound by reading the weights. jobs.cl shares it out.

#define WARP_SUMS (FEW_SHARES * FEW_ROWS * 8)

typedef struct {
    uint4 staged[FEW_ROWS * WIDTH / 8];
    WarpSums squares;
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

INLINE Ending prepare_job_ending(const Kind kind, Step step, Memory memory, Job job,
                                 local const Route *routes) {
    if (!has_ending(kind, job)) return (Ending){0};
    uint row = job.first_row + ending_row(kind),
         output = (job.first_tile + ending_tile(kind)) * TILE_ROWS + item() % 8 * 2;
    if (!kind.routed)
        return prepare_ending(kind, false, memory, row, output, 1,
                              bias_of(kind, step, memory, 0, output));
    routes += row * ACTIVE_EXPERTS;
    if (!sums_routes(kind)) {
        return prepare_ending(kind, false, memory, row * ACTIVE_EXPERTS + job.route, output,
                              route_weight(routes, job.route),
                              bias_of(kind, step, memory, routes[job.route].expert, output));
    }
    float2 bias = 0;
    if (kind.biased)
        UNROLLED_FOR (uint route = 0; route < ACTIVE_EXPERTS; route++)
            bias += route_weight(routes, route) *
                    bias_of(kind, step, memory, routes[route].expert, output);
    return prepare_ending(kind, false, memory, row, output, 1, bias);
}

INLINE float2 total_of(const Kind kind, local const float2 *sums) {
    sums += ending_tile(kind) * warps_in_sum(kind) * WARP_SUMS + ending_row(kind) * 8 + item() % 8;
    float2 totals[2] = {0, 0};
    UNROLLED_FOR (uint share = 0; share < FEW_WARPS * FEW_SHARES; share++)
        if (share < warps_in_sum(kind) * FEW_SHARES)
            totals[share % 2] += sums[share * FEW_ROWS * 8];
    return totals[0] + totals[1];
}

INLINE bool has_unit(const Kind kind, Run run) { return is_even(kind) || run.unit < run.end; }

// The input for one of a run's units. Past the end it loads the last again, which is cheaper than a
// branch.
INLINE void load_input(const Kind kind, Memory memory, Job job, Run run, uint unit,
                        local const FewLocal *shared, FewInput *input) {
    uint row = kind.routed ? job.first_row * ACTIVE_EXPERTS + run.route : job.first_row;
    Bytes start =
        kind.input == FROM_NORM
            ? local_bytes(shared->staged)
            : global_bytes(input_of(kind, memory) + input_index(false, kind.columns, row, 0));
    start = skip(start, min(unit, units_in_tile(kind) - 1) * kind.unit_blocks * PASS_BLOCK_BYTES);
    load_few_input(kind, start, job.rows, input);
}

// A separate launch has a group for each job; in a resident one the groups take turns.
//
// Arrays are set on every path here. One that is not keeps its registers through every other step
// of a resident launch.
INLINE void project_few(const Kind kind, Step step, Memory memory, global const uchar *matrix,
                        local FewLocal *shared, Grid *grid) {
    // Unless experts must be chosen first, a resident launch unpacks its first unit before it
    // waits.
    const bool chooses = kind.routed && !(grid && sums_routes(kind)), waits_late = grid && !chooses;
    const bool is_staged = kind.input == FROM_NORM;
    bool is_waiting = !chooses;
    if (chooses) {
        await_inputs(grid);
        choose_routes(memory, 0, memory.batch.rows, shared->routes);
        publish_routes(grid);
    }

    uint staged_row = UINT_MAX, turn = 0;
    for (uint index = grid ? first_job(kind) : get_group_id(0);
         !grid || index < job_count(kind, memory); index += get_num_groups(0)) {
        Job job = job_of(kind, memory, index);
        Run run = run_of(kind, matrix, job, warp(), shared->routes);
        FewSums sums = {0};
        Ending ending = {0};
        FewInput input = {0};
        if (is_staged && !waits_late && (!grid || staged_row != job.first_row)) {
            stage_normed(kind, step, memory, job, shared->staged, &shared->squares);
            staged_row = job.first_row;
        }

        ROLLED_FOR (uint i = 0; i < longest_run(kind); i++, run.unit++) {
            FewWeights weights = {0};
            Unit unit = take_unit(kind, run, grid);
            if (has_unit(kind, run)) unpack_few(kind, unit, &weights);
            bool ends_step =
                i + 1 == longest_run(kind) && index + get_num_groups(0) >= job_count(kind, memory);
            if (i > 0 && ends_step && !step.has_sequel) hold_feeder(grid);
            release_unit(grid);
            if (i == 0) {
                if (is_waiting) await_inputs(grid);
                is_waiting = false;
                ending = prepare_job_ending(kind, step, memory, job, shared->routes);
                if (is_staged && waits_late && staged_row != job.first_row) {
                    stage_normed(kind, step, memory, job, shared->staged, &shared->squares);
                    staged_row = job.first_row;
                }
                if (!is_staged) load_input(kind, memory, job, run, run.unit, shared, &input);
            }
            // An input in global memory is loaded a unit ahead, to arrive while that unit is
            // unpacked.
            if (is_staged) load_input(kind, memory, job, run, run.unit, shared, &input);
            if (MULTIPLIES_TOGETHER || has_unit(kind, run))
                multiply_few(kind, &sums, &weights, &input, job.rows, &shared->squares.room);
            if (!is_staged && i + 1 < longest_run(kind))
                load_input(kind, memory, job, run, run.unit + 1, shared, &input);
        }

        store_few_sums(kind, &sums, shared->sums[turn] + warp() * WARP_SUMS);
        sync_step();
        if (has_ending(kind, job))
            finish_ending(kind, false, step, memory, ending, total_of(kind, shared->sums[turn]));
        if (!grid) return;
        turn ^= 1;
    }
    if (is_waiting) await_inputs(grid);
}
