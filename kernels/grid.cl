// What a step body needs from a resident launch, in which one kernel runs the whole plan: a barrier
// across groups between steps, and weights that arrive before they are needed. A separate launch
// passes no `Grid`.

#if RESIDENT

// Set in the counter by a group that gives up waiting. It lets every other wait through as well,
// and the host, which sees it, runs the batch again as separate launches.
#define GAVE_UP 0x80000000u

typedef struct {
    Memory memory;
    global const uchar *arenas[4];
    uint step;
    uint arrivals;  // what the counter reads once every group has finished the last step
#if RING_SLOTS
    local struct Ring *ring;
    local const Route *routes;
    uint routed_until;  // experts are known for steps before this one
    uint started, taken;  // units, since the launch began
    uint ahead_step, ahead_job;
    Run ahead;  // what is left to start of that job
#endif
} Grid;

INLINE void give_up(const Grid *grid) { atomic_or(grid->memory.tables, GAVE_UP); }

INLINE global const uchar *matrix_of(const Grid *grid, Step step) {
    global const uchar *low = step.arena & 1 ? grid->arenas[1] : grid->arenas[0];
    global const uchar *high = step.arena & 1 ? grid->arenas[3] : grid->arenas[2];
    return (ARENAS == 1 ? grid->arenas[0] : step.arena & 2 ? high : low) + step.weights;
}

// Tells the other groups that this one has written its share of a step.
INLINE void arrive(Grid *grid) {
    sync_group();
    grid->arrivals += get_num_groups(0);
    if (item() == 0) signal_groups(grid->memory.tables);
}

// Waits until every group has arrived. Each step does so once, as late as it can.
INLINE void await_inputs(Grid *grid) {
    if (!grid) return;
    if (item() == 0) {
        uint spins = 0;
        while (observe_groups(grid->memory.tables) < grid->arrivals)
            if (++spins > SPIN_LIMIT) give_up(grid);
    }
    sync_group();
}

#else

typedef void Grid;
INLINE void await_inputs(Grid *grid) {}

#endif

#if RESIDENT && RING_SLOTS

// Weights do not depend on earlier steps, so each warp keeps its next units on their way to local
// memory, whichever steps they belong to. Memory then stays busy while the groups wait for each other.
typedef struct Ring {
    uint4 slots[FEW_WARPS][RING_SLOTS][SLOT_BYTES / 16];
    ulong filled[FEW_WARPS][RING_SLOTS];
} Ring;

// Moves `ahead` on to the warp's next run. False at the end, and where experts are yet to be chosen.
INLINE bool find_next_run(Grid *grid) {
    while (grid->ahead.unit >= grid->ahead.end) {
        if (grid->ahead_step == STEP_COUNT) return false;
        const Step step = STEPS[grid->ahead_step];
        const Kind kind = KINDS[step.kind];
        if (kind.routed && grid->ahead_step >= grid->routed_until) return false;
        if (kind.operation == PROJECT && grid->ahead_job < job_count(kind, grid->memory)) {
            grid->ahead = run_of(kind, matrix_of(grid, step), job_of(kind, grid->memory, grid->ahead_job), grid->routes);
            grid->ahead_job += get_num_groups(0);
        } else {
            grid->ahead_step++;
            grid->ahead_job = get_group_id(0);
        }
    }
    return true;
}

// Starts copies into the free slots. No lane may still need a unit that was taken.
INLINE void fetch_ahead(Grid *grid) {
    if (!grid) return;
    sync_warp();
    while (grid->started - grid->taken < RING_SLOTS && find_next_run(grid)) {
        const Kind kind = KINDS[STEPS[grid->ahead_step].kind];
        Unit unit = unit_at(kind.format, grid->ahead.tile, grid->ahead.unit++ * kind.unit_blocks);
        uint slot = grid->started++ % RING_SLOTS;
        uint header = kind.format.header_bytes, blocks = kind.unit_blocks * kind.format.block_bytes;
        if (lane() == 0) {
            local uchar *to = (local uchar *)grid->ring->slots[warp()][slot];
            local ulong *filled = &grid->ring->filled[warp()][slot];
            expect_bytes(filled, header + blocks);
            if (header) start_bulk_copy(to, unit.header.far, header, filled);
            start_bulk_copy(to + header, unit.blocks.far, blocks, filled);
        }
    }
}

INLINE void open_ring(Grid *grid, local Ring *ring, local const Route *routes) {
    grid->ring = ring;
    grid->routes = routes;
    grid->ahead_job = get_group_id(0);
    if (lane() < RING_SLOTS) init_signal(&ring->filled[warp()][lane()]);
    fetch_ahead(grid);
}

// The routes are chosen, for this step and the next.
INLINE void fetch_experts(Grid *grid) {
    if (grid) grid->routed_until = grid->step + 2;
    fetch_ahead(grid);
}

INLINE Unit take_unit(const Kind kind, Run run, Grid *grid) {
    if (!grid) return unit_at(kind.format, run.tile, run.unit * kind.unit_blocks);
    uint slot = grid->taken % RING_SLOTS, round = grid->taken / RING_SLOTS, spins = 0;
    grid->taken++;
    while (!has_fired(&grid->ring->filled[warp()][slot], round % 2))
        if (++spins > SPIN_LIMIT) {
            give_up(grid);
            break;
        }
    return copied_unit(kind.format, (local const uchar *)grid->ring->slots[warp()][slot]);
}

#else

INLINE void fetch_ahead(Grid *grid) {}
INLINE void fetch_experts(Grid *grid) {}
INLINE Unit take_unit(const Kind kind, Run run, Grid *grid) { return unit_at(kind.format, run.tile, run.unit * kind.unit_blocks); }

#endif
