// A projection of a few rows, which is bound by reading the weights. jobs.cl shares it out.

#define WARP_SUMS (FEW_SHARES * FEW_ROWS * 8)

typedef struct {
    uint4 staged[STAGED_BYTES / 16];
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

// The group norms its input into local memory. Any other goes straight to the lanes that want it.
INLINE bool is_staged(const Kind kind) { return kind.input == FROM_NORM; }
INLINE bool is_relayed(const Kind kind) { return RELAYS && !is_staged(kind); }

INLINE void stage_relayed_scores(Memory memory, local uint4 *staged) {
    const uint count = ROUTER_WIDTH / 4;
    uint4 shares[CEIL_DIV(ROUTER_WIDTH / 4, STEP_ITEMS)];
    take_shares(count, memory, RELAYED(uint4, memory, input_at, SCORES), shares);
    EACH_SHARE (i, at, count)
        if (is_among(at, count)) staged[at] = shares[i];
    sync_step();
}

INLINE void route_rows(Memory memory, local FewLocal *shared, Grid *grid) {
    await_inputs(grid);
    if (RELAYS) stage_relayed_scores(memory, shared->staged);
    Bytes scores = RELAYS ? local_bytes(shared->staged) : stored_scores(memory, 0);
    choose_routes(scores, memory.batch.rows, shared->routes);
    publish_routes(grid);
}

INLINE bool has_unit(const Kind kind, Run run) { return is_even(kind) || run.unit < run.end; }

// The input for one unit. Past the end it loads the last again, which is cheaper than a branch.
INLINE FewInput load_input(const Kind kind, Memory memory, Job job, Run run, uint unit,
                           local const FewLocal *shared) {
    uint row = kind.routed ? job.first_row * ACTIVE_EXPERTS + run.route : job.first_row;
    uint at = is_staged(kind) ? 0 : 2 * input_index(false, kind.columns, row, 0);
    Bytes start = skip(
        is_staged(kind) ? local_bytes(shared->staged) : global_bytes(input_of(kind, memory)), at);
    start = skip(start, min(unit, units_in_tile(kind) - 1) * kind.unit_blocks * PASS_BLOCK_BYTES);
    FewInput input = {0};
    load_few_input(kind, start, job.rows, &input);
    return input;
}

// A relayed input takes as long to come as a unit to multiply. So when the run's next one is whole,
// the one after is asked for, `ahead`.
INLINE FewInput take_relayed(const Kind kind, Memory memory, Job job, Run run, bool has_more,
                             local const FewLocal *shared, FewInput *ahead) {
    FewInput input = *ahead;
#if RELAYS
    WHILE_MISSING (lacks_half(input.blocks[0]), memory)
        input = load_input(kind, memory, job, run, run.unit, shared);
#endif
    if (has_more)
        *ahead = load_input(kind, memory, job, run, run.unit + warps_in_tile(kind), shared);
    return input;
}

// The run's next unit. `is_last` says that the group meets the others after it.
//
// `FewWeights` must have no padding: NVIDIA's compiler would copy it through memory, ten times
// slower.
INLINE FewWeights take_weights(const Kind kind, Run run, bool is_last, Grid *grid) {
    FewWeights weights = {0};
    Unit unit = take_unit(kind, run, grid);
    if (has_unit(kind, run)) unpack_few(kind, unit, &weights);
    if (is_last) hold_feeder(grid);
    release_unit(grid);
    return weights;
}

// The next unit's weights, and its input unless that is relayed.
INLINE void take_operands(const Kind kind, Memory memory, Job job, Run run, bool is_last,
                          local const FewLocal *shared, Grid *grid, FewWeights *weights,
                          FewInput *input) {
    if (!is_relayed(kind)) *input = load_input(kind, memory, job, run, run.unit, shared);
    *weights = take_weights(kind, run, is_last, grid);
}

// The run's first `weights` are taken already. A resident launch has unpacked them too, while it
// waited, and multiplies them outside the loop, in which unpacking overlaps with multiplying.
INLINE FewSums multiply_run(const Kind kind, Memory memory, Job job, Run run, FewWeights *weights,
                            bool is_last, local FewLocal *shared, Grid *grid) {
    FewSums sums = {0};
    local LaneRoom *room = &shared->squares.room;
    FewInput ahead = load_input(kind, memory, job, run, run.unit, shared), input = ahead;
    if (grid) {
        if (is_relayed(kind))
            input = take_relayed(kind, memory, job, run, longest_run(kind) > 1, shared, &ahead);
        if (has_unit(kind, run)) multiply_few(kind, &sums, weights, &input, job.rows, room);
        run.unit += warps_in_tile(kind);
    }
    ROLLED_FOR (uint left = longest_run(kind) - (grid != 0); !grid || left > 0; left--) {
        if (grid)
            take_operands(kind, memory, job, run, is_last && left == 1, shared, grid, weights,
                          &input);
        if (is_relayed(kind))
            input = take_relayed(kind, memory, job, run, left > 1, shared, &ahead);
        if (MULTIPLIES_TOGETHER || has_unit(kind, run)) {
            finish_unpacking(kind, weights);
            multiply_few(kind, &sums, weights, &input, job.rows, room);
        }
        run.unit += warps_in_tile(kind);
        if (grid) continue;
        // PoCL 7 aborts on a branch that skips this at the top of the first turn.
        if (left == 1) break;
        take_operands(kind, memory, job, run, false, shared, grid, weights, &input);
    }
    return sums;
}

// A separate launch has a group for each job; in a resident one the groups take turns.
//
// Arrays are set on every path here. One that is not keeps its registers through every other step
// of a resident launch.
INLINE void project_few(const Kind kind, Step step, Memory memory, global const uchar *matrix,
                        local FewLocal *shared, Grid *grid) {
    // Unless experts must be chosen first, a resident launch takes its first unit before it waits.
    const bool chooses = kind.routed && !(grid && sums_routes(kind));
    bool is_waiting = !chooses;
    if (chooses) route_rows(memory, shared, grid);

    uint staged_row = UINT_MAX, turn = 0;
    for (uint index = grid ? first_job(kind) : get_group_id(0);
         !grid || index < job_count(kind, memory); index += RESIDENT_GROUPS) {
        Job job = job_of(kind, memory, index);
        Run run = run_of(kind, matrix, job, warp(), shared->routes);
        bool is_stale = is_staged(kind) && staged_row != job.first_row;
        bool is_last = step.meets && index + RESIDENT_GROUPS >= job_count(kind, memory);
        staged_row = job.first_row;

        // Experts' weights are only now on their way, so the input is staged meanwhile.
        const bool stages_first = chooses || !grid;
        if (stages_first && is_stale)
            stage_normed(kind, step, memory, job, shared->staged, &shared->squares);
        FewWeights weights = take_weights(kind, run, false, grid);
        if (grid) finish_unpacking(kind, &weights);
        if (is_waiting) await_inputs(grid);
        is_waiting = false;
        Ending ending = prepare_job_ending(kind, step, memory, job, shared->routes);
        if (!stages_first && is_stale)
            stage_normed(kind, step, memory, job, shared->staged, &shared->squares);

        FewSums sums = multiply_run(kind, memory, job, run, &weights, is_last, shared, grid);
        store_few_sums(kind, &sums, shared->sums[turn] + warp() * WARP_SUMS);
        sync_step();
        if (has_ending(kind, job))
            finish_ending(kind, false, step, memory, ending, total_of(kind, shared->sums[turn]));
        if (!grid) return;
        turn ^= 1;
    }
    if (is_waiting) await_inputs(grid);
}
