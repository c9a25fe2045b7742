// The norm of residual rows, which makes them a projection's input.

#define NORM_SHARE CEIL_DIV(WIDTH / 4, STEP_ITEMS)

typedef struct {
    LaneRoom room;
    float slots[FEW_WARPS];
} WarpSums;

INLINE global const float4 *residual_row(const Kind kind, Memory memory, uint row) {
    row = RELAYS ? 0 : batch_row(kind, memory, row);
    return RELAYED(float4, memory, residual_at, RESIDUAL) + row * (WIDTH / 4);
}

INLINE global const float4 *norm_weights(Step step, Memory memory) {
    return (global const float4 *)(memory.vectors + step.norm);
}

// One over the root mean square of a row, of which `count` warps from `first` hold the `squares`.
INLINE float norm_scale(float squares, uint first, uint count, local WarpSums *sums) {
    squares = reduce(SUM, LANES, &sums->room, squares);
    if (lane() == 0) sums->slots[warp()] = squares;
    sync_step();
    float total = 0;
    UNROLLED_FOR (uint i = 0; i < FEW_WARPS; i++) total += i < count ? sums->slots[first + i] : 0;
    return rsqrt(total * (1.0f / WIDTH) + NORM_EPSILON);
}

// A macro, since `to` is local for a few rows and global for many.
#define STORE_FOUR(space, to, many, row, four, values)                            \
    do {                                                                          \
        ((space uint *)(to))[input_index(many, WIDTH, row, 4 * (four)) / 2] =     \
            floats_to_half((values).lo);                                          \
        ((space uint *)(to))[input_index(many, WIDTH, row, 4 * (four) + 2) / 2] = \
            floats_to_half((values).hi);                                          \
    } while (0)

// One row by the whole group, which holds it in registers.
INLINE void norm_one(const Kind kind, Step step, Memory memory, uint row, local WarpSums *sums,
                     float4 *share) {
    float4 weights[NORM_SHARE];
    uint4 words[NORM_SHARE];
    EACH_SHARE (i, four, WIDTH / 4)
        weights[i] = is_among(four, WIDTH / 4) ? norm_weights(step, memory)[four] : 0;
    take_shares(WIDTH / 4, memory, (global const uint4 *)residual_row(kind, memory, row), words);
    float squares = 0;
    EACH_SHARE (i, four, WIDTH / 4) {
        share[i] = as_float4(words[i]);
        squares += dot(share[i], share[i]);
    }
    float scale = norm_scale(squares, 0, FEW_WARPS, sums);
    EACH_SHARE (i, four, WIDTH / 4) share[i] *= scale * weights[i];
}

// Several rows, each by a team of warps that reads it twice: backwards the second time, so that
// the nearest cache still has where it begins.
INLINE void stage_several(const Kind kind, Step step, Memory memory, Job job, local uint4 *staged,
                          local WarpSums *sums) {
    uint team_warps = FEW_WARPS >> (32 - clz(job.rows - 1)), row = warp() / team_warps,
         stride = team_warps * LANES;
    uint first = item() - row * stride,
         count = row < job.rows ? CEIL_DIV(WIDTH / 4 - min(first, WIDTH / 4u), stride) : 0;
    global const float4 *values =
        residual_row(kind, memory, job.first_row + min(row, job.rows - 1)) + first;
    global const float4 *weights = norm_weights(step, memory) + first;
    for (uint four = 2 * item(); four < WIDTH / 4; four += 2 * STEP_ITEMS)
        prefetch_near(norm_weights(step, memory) + four);
    float squares = 0;
    ROLLED_FOR (uint done = 0; done < count; done += 8) {
        float4 some[8];
        UNROLLED_FOR (uint i = 0; i < 8; i++)
            some[i] = done + i < count ? values[(done + i) * stride] : 0;
        UNROLLED_FOR (uint i = 0; i < 8; i++) squares += dot(some[i], some[i]);
    }
    float scale = norm_scale(squares, row * team_warps, team_warps, sums);
    ROLLED_FOR (int left = count; left > 0; left -= 4) {
        float4 some[4];
        uint at[4];
        UNROLLED_FOR (int i = 0; i < 4; i++) {
            at[i] = max(left - 1 - i, 0) * stride;
            some[i] = values[at[i]] * (scale * weights[at[i]]);
        }
        UNROLLED_FOR (int i = 0; i < 4; i++)
            STORE_FOUR(local, staged, false, row, first + at[i], some[i]);
    }
}

// Norms a pass's rows into local memory.
INLINE void stage_normed(const Kind kind, Step step, Memory memory, Job job, local uint4 *staged,
                         local WarpSums *sums) {
    if (kind.routed || FEW_ROWS == 1 || job.rows == 1) {
        float4 share[NORM_SHARE];
        norm_one(kind, step, memory, job.first_row, sums, share);
        EACH_SHARE (i, four, WIDTH / 4)
            if (is_among(four, WIDTH / 4)) STORE_FOUR(local, staged, false, 0, four, share[i]);
    } else {
        stage_several(kind, step, memory, job, staged, sums);
    }
    sync_step();
}

// Norms the group's row for a projection of many rows: to its own place in the panels, or to the
// place that each of its routes was given.
INLINE void norm_row(const Kind kind, Step step, Memory memory, local WarpSums *sums) {
    uint row = get_group_id(0);
    float4 share[NORM_SHARE];
    norm_one(kind, step, memory, row, sums, share);
    for (uint route = 0; route < (kind.routed ? ACTIVE_EXPERTS : 1); route++) {
        uint place =
            kind.routed ? SCRATCH(uint, memory, PLACES)[row * ACTIVE_EXPERTS + route] : row;
        EACH_SHARE (i, four, WIDTH / 4)
            if (is_among(four, WIDTH / 4))
                STORE_FOUR(global, SCRATCH(ushort, memory, NORMED), true, place, four, share[i]);
    }
}
