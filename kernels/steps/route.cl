// Choosing experts, and for many rows, grouping the rows by expert.

#define ROUTER_WIDTH (CEIL_DIV(EXPERTS, TILE_ROWS) * TILE_ROWS)

// NaN is stored as infinity, so that it has a rank, is chosen, and makes the weights NaN.
INLINE float ranked_score(float score) { return isnan(score) ? INFINITY : score; }

INLINE Bytes stored_scores(Memory memory, uint first_row) {
    return global_bytes(SCRATCH(float, memory, SCORES) + first_row * ROUTER_WIDTH);
}

// Fills in `routes` for some rows, best first. Each expert counts those ahead of it.
INLINE void choose_routes(Bytes all_scores, uint rows, local Route *routes) {
    for (uint index = item(); index < rows * EXPERTS; index += STEP_ITEMS) {
        uint row = index / EXPERTS, expert = index % EXPERTS, rank = 0;
        Bytes scores = skip(all_scores, 4 * row * ROUTER_WIDTH);
        float score = LOAD(float, scores, 4 * expert);
        _Pragma("unroll 32") for (uint other = 0; other < EXPERTS; other++) {
            float theirs = LOAD(float, scores, 4 * other);
            rank += other < expert ? theirs >= score : theirs > score;
        }
        if (rank < ACTIVE_EXPERTS) routes[row * ACTIVE_EXPERTS + rank] = (Route){expert, score};
    }
    sync_step();
}

// `routes` are one row's.
INLINE float route_weight(local const Route *routes, uint route) {
    float total = 0;
    UNROLLED_FOR (uint i = 0; i < ACTIVE_EXPERTS; i++)
        total += native_exp(routes[i].score - routes[0].score);
    return native_divide(native_exp(routes[route].score - routes[0].score), total);
}

#ifdef WANTS_draw_tickets

// A route, and how many rows took its expert before it.
typedef struct {
    uint expert, ticket;
    float weight;
} Ticket;

// One group to a row. The order of the tickets varies from run to run; no result depends on it.
KERNEL(FEW_WARPS) draw_tickets(STEP_PARAMETERS) {
    local Route routes[ACTIVE_EXPERTS];
    uint row = get_group_id(0);
    choose_routes(stored_scores(MEMORY, row), 1, routes);
    if (item() >= ACTIVE_EXPERTS) return;
    uint expert = routes[item()].expert,
         ticket = atomic_inc(SCRATCH(uint, MEMORY, COUNTS) + expert);
    SCRATCH(Ticket, MEMORY, TICKETS)
    [row * ACTIVE_EXPERTS + item()] = (Ticket){expert, ticket, route_weight(routes, item())};
}

// Gives each expert whole panels, and each route its place in them.
KERNEL(FEW_WARPS) place_routes(STEP_PARAMETERS) {
    local uint first_panel[EXPERTS + 1];
    global const uint *counts = SCRATCH(uint, MEMORY, COUNTS);
    for (uint expert = item(); expert <= EXPERTS; expert += FEW_WARPS * LANES) {
        uint panels = 0;
        for (uint before = 0; before < expert; before++)
            panels += CEIL_DIV(counts[before], PANEL_ROWS);
        first_panel[expert] = panels;
    }
    sync_group();
    uint route = get_global_id(0);
    if (route == 0) *SCRATCH(uint, MEMORY, PANEL_COUNT) = first_panel[EXPERTS];
    if (route >= batch.rows * ACTIVE_EXPERTS) return;
    Ticket drawn = SCRATCH(Ticket, MEMORY, TICKETS)[route];
    uint place = first_panel[drawn.expert] * PANEL_ROWS + drawn.ticket;
    SCRATCH(uint, MEMORY, PLACES)[route] = place;
    SCRATCH(float, MEMORY, PLACE_WEIGHTS)[place] = drawn.weight;
    if (place % PANEL_ROWS == 0) {
        SCRATCH(Panel, MEMORY, PANELS)
        [place / PANEL_ROWS] = (Panel){drawn.expert, counts[drawn.expert] - drawn.ticket};
    }
}

// Adds each row's routes to its residual, in a fixed order, and clears the counts for the next
// layer.
KERNEL(FEW_WARPS) gather_routes(STEP_PARAMETERS) {
    for (uint expert = get_global_id(0); expert < EXPERTS; expert += get_global_size(0))
        SCRATCH(uint, MEMORY, COUNTS)[expert] = 0;
    uint row = get_global_id(0) / (WIDTH / 4), four = get_global_id(0) % (WIDTH / 4);
    if (row >= batch.rows) return;
    float4 total = 0;
    UNROLLED_FOR (uint route = 0; route < ACTIVE_EXPERTS; route++) {
        uint place = SCRATCH(uint, MEMORY, PLACES)[row * ACTIVE_EXPERTS + route];
        total += SCRATCH(float4, MEMORY, EXPERT_OUTPUTS)[place * (WIDTH / 4) + four];
    }
    SCRATCH(float4, MEMORY, RESIDUAL)[get_global_id(0)] += total;
}

#endif
