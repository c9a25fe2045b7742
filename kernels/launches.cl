// The kernels. Most are macros that the host instantiates for each kind of step in the plan. For
// each of the others that it wants, here or elsewhere, it defines WANTS_ and the name.

typedef union {
    FewLocal project;
    AttendLocal attend;
} StepLocal;

INLINE void attend_few(const Kind kind, Step step, Memory memory, local AttendLocal *shared,
                       Grid *grid) {
    if (!grid) {
        attend_keys(kind, false, step, memory, attend_job(kind, memory, get_group_id(0)), shared,
                    0);
        return;
    }
#if RESIDENT
    // The last groups go first: they had the least of the step before, so they can prepare
    // meanwhile.
    uint jobs = attend_job_count(kind, memory), first = RESIDENT_GROUPS - 1 - get_group_id(0);
    if (first >= jobs) await_inputs(grid);
    // Waiting again for a later job returns at once, and is the sync that frees the local memory.
    for (uint index = first; index < jobs; index += RESIDENT_GROUPS)
        attend_keys(kind, false, step, memory, attend_job(kind, memory, index), shared, grid);
    if (key_splits(kind, memory) > 1) {
        if (!RELAYS) {
            arrive(grid);
            await_groups(grid);
        }
        merge_splits(kind, false, step, memory);
    }
#endif
}

// One step for a few rows, as a launch of its own or as part of the resident one. Embedding and
// norming heads take any number of rows.
INLINE void run_step(const Kind kind, Step step, Memory memory, global const uchar *matrix,
                     local StepLocal *shared, Grid *grid) {
    switch (kind.operation) {
    case EMBED:
        embed(kind, memory, matrix);
        break;
    case PROJECT:
        project_few(kind, step, memory, matrix, &shared->project, grid);
        break;
    case NORM_HEADS:
        await_inputs(grid);
        norm_heads(step, memory);
        break;
    case ATTEND:
        attend_few(kind, step, memory, &shared->attend, grid);
        break;
    }
}

#define KIND(number) ((Kind)KIND_##number)

#define STEP_KERNEL(number)                                                    \
    KERNEL(FEW_WARPS) step_##number(STEP_PARAMETERS) {                         \
        LOCAL(StepLocal, shared);                                              \
        run_step(KIND(number), step, MEMORY, arena + step.weights, shared, 0); \
    }

#define NORM_KERNEL(number)                            \
    KERNEL(FEW_WARPS) norm_##number(STEP_PARAMETERS) { \
        local WarpSums sum;                            \
        norm_row(KIND(number), step, MEMORY, &sum);    \
    }

// Turns the input of many rows into what this path multiplies. One work-item to a row of a block.
#define RECODE_KERNEL(number)                                                        \
    KERNEL(PANEL_ROWS / LANES) recode_##number(STEP_PARAMETERS) {                    \
        global uint4 *blocks = (global uint4 *)input_of(KIND(number), MEMORY);       \
        recode_strips(blocks + get_group_id(0) * (PANEL_BLOCK_BYTES / 16) + item()); \
    }

#define PROJECT_MANY_KERNEL(number, variant, warps, panels, stage_blocks, stages, stage_bytes) \
    KERNEL(warps) project_many_##number##_##variant(STEP_PARAMETERS) {                         \
        typedef struct {                                                                       \
            uint4 words[stages * stage_bytes / 16];                                            \
            Signal signals[stages];                                                            \
        } Stages;                                                                              \
        LOCAL(Stages, shared);                                                                 \
        const Tiling tiling = {warps, panels, stage_blocks, stages, stage_bytes};              \
        project_many(KIND(number), tiling, step, MEMORY, arena + step.weights,                 \
                     (local uchar *)shared, shared->signals);                                  \
    }

#define ATTEND_MANY_KERNEL(number)                                         \
    KERNEL(ATTEND_WARPS) attend_many_##number(STEP_PARAMETERS) {           \
        local AttendLocal shared;                                          \
        AttendJob job = attend_job(KIND(number), MEMORY, get_group_id(0)); \
        attend_keys(KIND(number), true, step, MEMORY, job, &shared, 0);    \
    }

#define MERGE_KERNEL(number, rows, many)                         \
    KERNEL(FEW_WARPS) merge_##rows##_##number(STEP_PARAMETERS) { \
        merge_splits(KIND(number), many, step, MEMORY);          \
    }

#ifdef WANTS_resident

typedef struct {
#if RING_SLOTS
    Ring ring;
#endif
    StepLocal step __attribute__((aligned(128)));
    uint is_holding;
} ResidentLocal;

INLINE uint step_after(Batch batch, uint step) {
    return step + 1 == batch.leading_steps ? STEP_COUNT - 1 : step + 1;
}

INLINE void note_time(const Grid *grid) {
    if (grid->memory.batch.timed && item() == 0 && get_group_id(0) == 0)
        SCRATCH(uint, grid->memory, TIMES)[grid->step] = nanoseconds();
}

// Runs the grid's step and moves on. Gives the next one's kind, or UINT_MAX after the last.
INLINE uint run_next(const Kind kind, local StepLocal *shared, Grid *grid) {
    const Step step = STEPS[grid->step];
    uint next = step_after(grid->memory.batch, grid->step),
         next_kind = next < STEP_COUNT ? STEPS[next].kind : UINT_MAX;
    note_time(grid);
    Memory memory = grid->memory;
    memory.input_at = step.input_at;
    memory.output_at = step.output_at;
    run_step(kind, step, memory, matrix_of(grid, step), shared, grid);
    // The residual is followed here, since a trial goes on to the logits from an earlier layer.
    if (kind.ending == RESIDUAL) grid->memory.residual_at = step.output_at;
    // The embedding also leaves RoPE's angles, which are not relayed.
    if (RELAYS ? kind.operation == EMBED : step.meets) {
        arrive(grid);
        if (RELAYS) await_groups(grid);
    }
    grid->step = next;
    return next_kind;
}

// Kinds are numbered in the order of the plan, so each mostly falls through to the next.
#define RUN_IF_NEXT(number) \
    if (kind == number) kind = run_next(KIND(number), &shared->step, &grid);

#define FEED_CASE(number)                                                                    \
    case number:                                                                             \
        feed_step(KIND(number), MEMORY, matrix_of(&grid, step), shared->step.project.routes, \
                  &grid);                                                                    \
        break;

// The whole plan, with one group on each compute unit. With no rows it only meets at one barrier,
// which shows whether the groups run together.
KERNEL(RESIDENT_WARPS)
resident(MEMORY_PARAMETERS, global const uchar *arena0, global const uchar *arena1,
         global const uchar *arena2, global const uchar *arena3) {
    LOCAL(ResidentLocal, shared);
    Grid grid = {MEMORY, {arena0, arena1, arena2, arena3}, &shared->is_holding};
#if RING_SLOTS
    open_ring(&grid, &shared->ring);
    if (warp() == FEW_WARPS) {
        for (; grid.step < STEP_COUNT && batch.rows > 0 && lane() < FEW_WARPS;
             grid.step = step_after(batch, grid.step)) {
            const Step step = STEPS[grid.step];
            switch (step.kind) { EACH_KIND(FEED_CASE) }
        }
        return;
    }
#endif
    if (batch.rows == 0) {
        arrive(&grid);
        await_groups(&grid);
        return;
    }
#if RELAYS
    clear_next_relay(MEMORY);
#endif
    for (uint kind = 0; kind != UINT_MAX;) {
        EACH_KIND(RUN_IF_NEXT)
    }
    note_time(&grid);
}

#endif
