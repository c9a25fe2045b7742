// What a step body needs from a resident launch, in which one kernel runs the whole plan: a barrier
// across groups between steps, and weights that arrive before they are needed. A separate launch
// passes no `Grid`.

// Syncs the warps that run the steps, which leaves out a feeder.
INLINE void sync_step(void) {
#if RESIDENT && RING_SLOTS
    sync_warps(FEW_WARPS);
#else
    sync_group();
#endif
}

// A work-item's place among all that run a step, and their number. Warps are dealt across the
// groups, so that a short loop is spread over the device.
INLINE uint step_item(void) {
    return (warp() * get_num_groups(0) + get_group_id(0)) * LANES + lane();
}
INLINE uint step_items(void) { return get_num_groups(0) * STEP_ITEMS; }

#if RESIDENT

typedef struct {
    Memory memory;
    global const uchar *arenas[4];
    volatile local uint *is_holding;  // see `hold_feeder`
    uint step;
    uint arrivals;  // what the counter reads once every group has finished the last step
    bool has_met;   // it has seen the counter read that
#if RING_SLOTS
    local struct Ring *ring;
    uint slot, round;  // the next stage's slot, and how often it has been used
#endif
} Grid;

INLINE global const uchar *matrix_of(const Grid *grid, Step step) {
    global const uchar *low = step.arena & 1 ? grid->arenas[1] : grid->arenas[0];
    global const uchar *high = step.arena & 1 ? grid->arenas[3] : grid->arenas[2];
    return (ARENAS == 1 ? grid->arenas[0] : step.arena & 2 ? high : low) + step.weights;
}

// Tells the other groups that this one has written its share of a step.
INLINE void arrive(Grid *grid) {
    sync_step();
    grid->arrivals += RESIDENT_GROUPS;
    grid->has_met = false;
    if (item() != 0) return;
    signal_groups(grid->memory.tables);
    *grid->is_holding = false;
}

// Waits until every group has arrived.
INLINE void await_groups(Grid *grid) {
    if (item() == 0 && !grid->has_met) {
        uint spins = 0;
        while (observe_groups(grid->memory.tables) < grid->arrivals)
            if (++spins > SPIN_LIMIT) post_word(grid->memory.tables, GAVE_UP);
    }
    grid->has_met = true;
    sync_step();
}

// Each step calls this once, as late as it can. It is also the sync that frees the local memory of
// the step before. A launch that relays has passed its one barrier by then.
INLINE void await_inputs(Grid *grid) {
    if (grid && RELAYS) sync_step();
    else if (grid) await_groups(grid);
}

#else

typedef void Grid;
INLINE void await_inputs(Grid *grid) {}

#endif

#if RESIDENT && RING_SLOTS

// Weights do not depend on earlier steps. So one more warp, the feeder, walks the plan ahead of the
// others and copies their units into a ring, and memory stays busy while groups wait for each
// other. A stage is one unit for each warp.
typedef struct Ring {
    uint4 stages[RING_SLOTS][FEW_WARPS * SLOT_BYTES / 16];
    Signal filled[RING_SLOTS], emptied[RING_SLOTS];
    volatile uint routed_step;  // the last step whose routes are chosen
} Ring;

INLINE void open_ring(Grid *grid, local Ring *ring) {
    grid->ring = ring;
    if (item() < RING_SLOTS) {
        init_signal(ring->filled + item(), FEW_WARPS);
        init_signal(ring->emptied + item(), FEW_WARPS);
        ring->routed_step = 0;
        *grid->is_holding = false;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void next_slot(Grid *grid) {
    if (++grid->slot == RING_SLOTS) grid->slot = 0, grid->round++;
}

// More copies in flight than memory can serve would only queue ahead of the steps' own loads.
#define BYTES_IN_FLIGHT (36 << 10)
// Holding is only a courtesy, which the feeder drops after this many dozes.
#define HOLD_LIMIT 200

// A group's signal waits for every copy that it has in flight. So from a step's last stage until
// the signal, the feeder starts none.
INLINE void hold_feeder(Grid *grid) {
    if (!RELAYS && grid && item() == 0) *grid->is_holding = true;
}

INLINE void await_quiet(const uint stage_bytes, Grid *grid) {
    ROLLED_FOR (uint dozes = 0; !RELAYS && *grid->is_holding && dozes < HOLD_LIMIT; dozes++) doze();
    const uint most = min((uint)RING_SLOTS, MAX(2, BYTES_IN_FLIGHT / stage_bytes));
    local Signal *filled = grid->ring->filled + grid->slot;
    if (grid->slot >= most) await_signal(filled - most, grid->round);
    else if (grid->round > 0) await_signal(filled + RING_SLOTS - most, grid->round - 1);
}

// The feeder's part in a step. Each of its lanes serves one warp.
INLINE void feed_step(const Kind kind, Memory memory, global const uchar *matrix,
                      local const Route *routes, Grid *grid) {
    if (kind.operation != PROJECT) return;
    if (kind.routed && !sums_routes(kind)) {
        for (uint spins = 0; grid->ring->routed_step < grid->step;)
            if (++spins > LOCAL_SPIN_LIMIT) abandon_launch();
        mem_fence(CLK_LOCAL_MEM_FENCE);
    }
    // Starting a copy takes longer than unpacking a block. So the units of one tile go in one copy,
    // unless each needs its strip's header put before it.
    const uint bytes = unit_bytes(kind.format, kind.unit_blocks);
    const uint apart = kind.unit_blocks == 8 ? 0 : kind.format.header_bytes;
    const uint together = apart ? 1 : warps_in_tile(kind);
    const bool leads = lane() % warps_in_sum(kind) % together == 0;
    ROLLED_FOR (uint index = first_job(kind); index < job_count(kind, memory);
                index += RESIDENT_GROUPS) {
        Run run = run_of(kind, matrix, job_of(kind, memory, index), lane(), routes);
        ROLLED_FOR (uint i = 0; i < longest_run(kind);
                    i++, run.unit += warps_in_tile(kind), next_slot(grid)) {
            if (grid->round > 0) await_signal(grid->ring->emptied + grid->slot, grid->round - 1);
            await_quiet(FEW_WARPS * bytes, grid);
            local Signal *filled = grid->ring->filled + grid->slot;
            uint copied = leads ? min(together, sub_sat(run.end, run.unit)) * bytes : 0;
            announce_bytes(filled, copied);
            if (copied == 0) continue;
            Unit unit = unit_at(kind.format, run.tile, run.unit * kind.unit_blocks);
            local uchar *to = (local uchar *)grid->ring->stages[grid->slot] + lane() * bytes;
            if (apart) start_passing_copy(to, unit.header.far, apart, filled);
            start_passing_copy(to + apart, unit.blocks.far - (kind.format.header_bytes - apart),
                               copied - apart, filled);
        }
    }
}

// Follows a sync after the routes were written.
INLINE void publish_routes(Grid *grid) {
    if (grid && item() == 0) grid->ring->routed_step = grid->step;
}

// Every warp takes and releases every stage, even one that has nothing for it.
INLINE Unit take_unit(const Kind kind, Run run, Grid *grid) {
    if (!grid) return unit_at(kind.format, run.tile, run.unit * kind.unit_blocks);
    await_signal(grid->ring->filled + grid->slot, grid->round);
    local const uchar *stage = (local const uchar *)grid->ring->stages[grid->slot];
    return copied_unit(kind.format, stage + warp() * unit_bytes(kind.format, kind.unit_blocks));
}

INLINE void release_unit(Grid *grid) {
    if (!grid) return;
    arrive_as_warp(grid->ring->emptied + grid->slot);
    next_slot(grid);
}

#else

INLINE void hold_feeder(Grid *grid) {}
INLINE void publish_routes(Grid *grid) {}
INLINE Unit take_unit(const Kind kind, Run run, Grid *grid) {
    return unit_at(kind.format, run.tile, run.unit * kind.unit_blocks);
}
INLINE void release_unit(Grid *grid) {}

#endif
