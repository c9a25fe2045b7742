// What becomes of a projection's outputs, two adjacent ones at a time.

// Everything that an ending reads. It is loaded ahead, so that the sums never wait for it.
typedef struct {
    uint row, output;
    float weight;  // the route's
    float2 bias;
    float2 operand;  // the residual, or RoPE's cosine and sine
    uint position, page;
} Ending;

INLINE float2 bias_of(const Kind kind, Step step, Memory memory, uint expert, uint output) {
    if (!kind.biased) return 0;
    return *(global const float2 *)(memory.vectors + step.bias + expert * kind.tiles * TILE_ROWS +
                                    output);
}

// `output` counts from the first query.
INLINE Ending with_turn(Ending ending, Memory memory) {
    Row row = row_of(memory, ending.row);
    ending.position = row.position % PAGE_POSITIONS;
    ending.page = row.page;
    ending.operand =
        SCRATCH(float2, memory, TURNS)[ending.row * (HEAD_DIM / 2) + ending.output % HEAD_DIM / 2];
    return ending;
}

INLINE global const float2 *old_residual(Memory memory, Ending ending) {
    return RELAYED(float2, memory, residual_at, RESIDUAL) +
           (ending.row * WIDTH + ending.output) / 2;
}

// For many rows with experts, `row` is a place in the panels.
INLINE Ending prepare_ending(const Kind kind, const bool many, Memory memory, uint row, uint output,
                             float weight, float2 bias) {
    Ending ending = {row, kind.first + output, weight, bias};
    if (kind.ending == ROTATE) return with_turn(ending, memory);
    if (kind.ending == RESIDUAL && !(many && kind.routed))
        ending.operand = peek_floats(old_residual(memory, ending));
    return ending;
}

INLINE void rotate_and_store(Ending ending, Memory memory, uint layer, float2 pair) {
    float2 turn = ending.operand;
    uint head = ending.output / HEAD_DIM, dimension = ending.output % HEAD_DIM;
    if (head < QUERY_HEADS + KV_HEADS)
        pair = (float2)(pair.x * turn.x - pair.y * turn.y, pair.x * turn.y + pair.y * turn.x);
    uint halves = floats_to_half(pair);
    // A relay carries the keys and values too, after the queries.
    if (RELAYS || head < QUERY_HEADS)
        pass_halves(RELAYED(uint, memory, output_at, QUERIES) +
                        (ending.row * QUERY_WIDTH + ending.output) / 2,
                    halves);
    if (head < QUERY_HEADS) return;
    global ushort *cached =
        cached_keys(memory, ending.page, layer, (head - QUERY_HEADS) % KV_HEADS);
    if (head < QUERY_HEADS + KV_HEADS) {
        *(global uint *)(cached + key_index(ending.position, dimension)) = halves;
    } else {
        cached[value_index(ending.position, dimension)] = halves;
        cached[value_index(ending.position, dimension + 1)] = halves >> 16;
    }
}

INLINE float gated(const Kind kind, float gate, float up) {
    if (kind.ending == SWIGLU) return native_divide(gate, 1 + native_exp(-gate)) * up;
    gate = gate > kind.limit ? kind.limit : gate;
    up = fabs(up) > kind.limit ? copysign(kind.limit, up) : up;
    return native_divide(gate, 1 + native_exp(-kind.alpha * gate)) * (up + 1);
}

INLINE void finish_ending(const Kind kind, const bool many, Step step, Memory memory, Ending ending,
                          float2 pair) {
    uint row = ending.row, output = ending.output;
    if (kind.biased) pair += ending.bias;
    switch (kind.ending) {
    case ROTATE:
        rotate_and_store(ending, memory, step.layer, pair);
        break;
    case HEADS:
        pass_floats(RELAYED(float2, memory, output_at, HEADS) +
                        (row * (QUERY_WIDTH + 2 * KV_WIDTH) + output) / 2,
                    pair);
        break;
    case ROUTE:
        pass_floats(RELAYED(float2, memory, output_at, SCORES) + (row * ROUTER_WIDTH + output) / 2,
                    (float2)(ranked_score(pair.x), ranked_score(pair.y)));
        break;
    case SWIGLU:
    case CLAMPED_SWIGLU:
        // The route's weight goes in here, which makes the next step a plain sum over routes.
        pass_half(RELAYED(ushort, memory, output_at, HIDDEN) +
                      input_index(many, HIDDEN_WIDTH, row, output / 2),
                  floats_to_half((float2)(ending.weight * gated(kind, pair.x, pair.y), 0)));
        break;
    case RESIDUAL:
        if (many && kind.routed) {
            SCRATCH(float2, memory, EXPERT_OUTPUTS)[(row * WIDTH + output) / 2] = kind.scale * pair;
            break;
        }
        float2 old = settled_floats(memory, old_residual(memory, ending), ending.operand);
        pass_floats(RELAYED(float2, memory, output_at, RESIDUAL) + (row * WIDTH + output) / 2,
                    old + kind.scale * pair);
        break;
    case LOGITS:
        ((global float2 *)memory.logits)[((ulong)row * LOGITS_STRIDE + output) / 2] =
            kind.scale * pair;
        break;
    }
}

// Gives whether any of the head is missing.
INLINE bool sum_squares(global const uint4 *head, float *squares) {
    bool lacks = false;
    *squares = 0;
    UNROLLED_FOR (uint i = 0; i < HEAD_DIM / 4; i++) {
        uint4 words = peek_words(head + i);
        lacks |= lacks_float(words);
        *squares += dot(as_float4(words), as_float4(words));
    }
    return lacks;
}

// Norms each query and key head, then ends as ROTATE does. One work-item to a pair.
INLINE void norm_heads(Step step, Memory memory) {
    const uint pairs = (QUERY_WIDTH + 2 * KV_WIDTH) / 2;
    global const float2 *heads = RELAYED(float2, memory, input_at, HEADS);
    for (uint index = step_item(); index < memory.batch.rows * pairs; index += step_items()) {
        Ending ending = with_turn((Ending){index / pairs, index % pairs * 2}, memory);
        float2 pair = settled_floats(memory, heads + index, peek_floats(heads + index));
        if (ending.output < QUERY_WIDTH + KV_WIDTH) {
            global const uint4 *head =
                (global const uint4 *)(heads + index - index % (HEAD_DIM / 2));
            float squares;
            bool lacks = sum_squares(head, &squares);
            WHILE_MISSING (lacks, memory) lacks = sum_squares(head, &squares);
            uint weights =
                step.norm + (ending.output < QUERY_WIDTH ? 0 : HEAD_DIM) + ending.output % HEAD_DIM;
            pair *= rsqrt(squares * (1.0f / HEAD_DIM) + NORM_EPSILON) *
                    *(global const float2 *)(memory.vectors + weights);
        }
        rotate_and_store(ending, memory, step.layer, pair);
    }
}
