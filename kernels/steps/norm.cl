// The norm of a residual row, by a whole group: each work-item holds every so-manyth four values.

#define NORM_ITEMS (FEW_WARPS * LANES)
#define NORM_SHARE CEIL_DIV(WIDTH / 4, NORM_ITEMS)

typedef struct {
    float4 fours[NORM_SHARE];
} RowShare;

typedef struct {
    float4 slots[CEIL_DIV(SUM_SLOTS(FEW_WARPS), 4)];
} GroupSum;

INLINE uint share_column(uint four) { return 4 * (four * NORM_ITEMS + item()); }

INLINE RowShare load_share(global const float *row) {
    RowShare share;
    UNROLL for (uint i = 0; i < NORM_SHARE; i++)
        share.fours[i] = share_column(i) < WIDTH ? *(global const float4 *)(row + share_column(i)) : 0;
    return share;
}

INLINE RowShare load_residual(const Kind kind, Memory memory, uint row) {
    return load_share(SCRATCH(float, memory, RESIDUAL) + batch_row(kind, memory, row) * WIDTH);
}

INLINE void offer_squares(RowShare values, local GroupSum *sum) {
    float squares = 0;
    UNROLL for (uint i = 0; i < NORM_SHARE; i++) squares += dot(values.fours[i], values.fours[i]);
    offer_to_sum((local float *)sum, squares);
}

// Follows `offer_squares` and a sync.
INLINE RowShare normed(RowShare values, RowShare weights, local GroupSum *sum) {
    float scale = rsqrt(collect_sum(FEW_WARPS, (local float *)sum) * (1.0f / WIDTH) + NORM_EPSILON);
    UNROLL for (uint i = 0; i < NORM_SHARE; i++) values.fours[i] *= scale * weights.fours[i];
    return values;
}

// A macro, since `to` is local for a few rows and global for many.
#define STORE_SHARE(space, to, many, row, values)                                                       \
    UNROLL for (uint pair = 0; pair < 2 * NORM_SHARE; pair++) {                                         \
        uint column = share_column(pair / 2) + pair % 2 * 2;                                            \
        float4 four = (values).fours[pair / 2];                                                         \
        if (column < WIDTH)                                                                             \
            ((space uint *)(to))[input_index(many, WIDTH, row, column) / 2] = floats_to_half(pair % 2 ? four.hi : four.lo); \
    }

// Norms `count` rows, from `first` of a pass on, into local memory. Past the last row it repeats it.
INLINE void stage_rows(const Kind kind, const uint count, Memory memory, Job job, uint first, RowShare weights,
                       local uint4 *staged, local GroupSum *sums) {
    RowShare rows[NORM_ROWS];
    UNROLL for (uint i = 0; i < count; i++) rows[i] = load_residual(kind, memory, job.first_row + min(first + i, job.rows - 1));
    UNROLL for (uint i = 0; i < count; i++) offer_squares(rows[i], sums + i);
    sync_step();
    UNROLL for (uint i = 0; i < count; i++) {
        RowShare values = normed(rows[i], weights, sums + i);
        STORE_SHARE(local, staged, false, first + i, values)
    }
    sync_step();
}

// One row is the usual case. More are loaded several at a time, to wait for memory less often.
INLINE void stage_normed(const Kind kind, Step step, Memory memory, Job job, local uint4 *staged, local GroupSum *sums) {
    RowShare weights = load_share(memory.vectors + step.norm);
    if (NORM_ROWS > 1 && (kind.routed || job.rows == 1)) {
        stage_rows(kind, 1, memory, job, 0, weights, staged, sums);
        return;
    }
    if (kind.ending != LOGITS) {
        global const float *rows = SCRATCH(float, memory, RESIDUAL) + job.first_row * WIDTH;
        _Pragma("unroll 1") for (uint at = NORM_ROWS * WIDTH + 8 * item(); at < job.rows * WIDTH; at += 8 * NORM_ITEMS) prefetch_near(rows + at);
    }
    _Pragma("unroll 1") for (uint first = 0; first < job.rows; first += NORM_ROWS)
        stage_rows(kind, NORM_ROWS, memory, job, first, weights, staged, sums);
}

// Norms the group's row for a projection of many rows: to its own place in the panels, or to the
// place that each of its routes was given.
INLINE void norm_row(const Kind kind, Step step, Memory memory, local GroupSum *sum) {
    uint row = get_group_id(0);
    RowShare values = load_residual(kind, memory, row), weights = load_share(memory.vectors + step.norm);
    offer_squares(values, sum);
    sync_step();
    values = normed(values, weights, sum);
    for (uint route = 0; route < (kind.routed ? ACTIVE_EXPERTS : 1); route++) {
        uint place = kind.routed ? SCRATCH(uint, memory, PLACES)[row * ACTIVE_EXPERTS + route] : row;
        STORE_SHARE(global, SCRATCH(ushort, memory, NORMED), true, place, values)
    }
}
