// Choosing a token, as `backend/pick.rs` describes and with the same noise. One group to an output.

#define PICK_ITEMS (PICK_WARPS * LANES)
#define NO_TOKEN UINT_MAX

typedef struct {
    float temperature, top_p, min_p, penalty;
    uint top_k, seed_low, seed_high;
    uint penalised_at, penalised_count, allowed_at;  // words into the lists; 0 allows every token
} Pick;

// Passed by value, which spares most tokens a copy to the device.
typedef struct {
    Pick picks[PICKS_AT_ONCE];
    uint first, outputs;
} Picks;

// What a pass over the logits finds: the token with the highest key, and a weight and a count.
typedef struct {
    float key;
    uint token;
    float weight;
    uint count;
} Tally;

INLINE Tally combine(Tally a, Tally b) {
    bool is_b = b.key > a.key || (b.key == a.key && b.token < a.token);
    return (Tally){is_b ? b.key : a.key, is_b ? b.token : a.token, a.weight + b.weight,
                   a.count + b.count};
}

INLINE Tally tally_group(Tally own, local Tally *tallies) {
    sync_group();
    tallies[item()] = own;
    UNROLLED_FOR (uint left = PICK_ITEMS / 4; left > 0; left /= 4) {
        sync_group();
        local Tally *at = tallies + item();
        if (item() < left)
            *at = combine(combine(at[0], at[left]), combine(at[2 * left], at[3 * left]));
    }
    sync_group();
    return tallies[0];
}

INLINE uint mix_bits(uint x) {
    x = (x ^ x >> 16) * 0x7feb352du;
    x = (x ^ x >> 15) * 0x846ca68bu;
    return x ^ x >> 16;
}

INLINE float gumbel(Pick pick, uint token) {
    uint bits = mix_bits(mix_bits(token ^ mix_bits(pick.seed_low)) ^ pick.seed_high);
    // The draws that win are those near 1, where the quick logarithm is poor and a series is good.
    float draw = ((bits >> 9) + 0.5f) * 0x1p-23f, gap = 1 - draw;
    float series = gap * (1 + gap * (0.5f + gap * (1.0f / 3 + gap * 0.25f)));
    return -native_log(gap < 0.03f ? series : -native_log(draw));
}

// Four adjacent logits from `first`, with minus infinity for those not allowed.
INLINE float4 allowed_logits(global const float *logits, global const uint *allowed, uint first) {
    uint bits = allowed ? allowed[first / 32] >> first % 32 : 15;
    if (first + 4 > VOCABULARY) bits &= (1 << VOCABULARY % 4) - 1;
    float4 four = *(global const float4 *)(logits + first);
    return (float4)(bits & 1 ? four.x : -INFINITY, bits & 2 ? four.y : -INFINITY,
                    bits & 4 ? four.z : -INFINITY, bits & 8 ? four.w : -INFINITY);
}

#define EACH_FOUR(first) \
    _Pragma("unroll 4") for (uint first = 4 * item(); first < VOCABULARY; first += 4 * PICK_ITEMS)

INLINE float lane_of(float4 four, uint i) {
    return i == 0 ? four.x : i == 1 ? four.y : i == 2 ? four.z : four.w;
}

#ifdef WANTS_pick

// Writes a token for each output, and after them the counter of a resident launch.
KERNEL(PICK_WARPS)
pick(global float *logits, const Picks some, global const uint *lists, global const uint *tables,
     global uint *tokens) {
    local Tally tallies[PICK_ITEMS];
    const Tally nothing = {-INFINITY, NO_TOKEN, 0, 0};
    uint output = some.first + get_group_id(0);
    // Chosen in a loop, since an index would have some compilers copy the whole argument.
    Pick pick = some.picks[0];
    UNROLLED_FOR (uint i = 1; i < PICKS_AT_ONCE; i++)
        if (i == get_group_id(0)) pick = some.picks[i];
    global const uint *allowed = pick.allowed_at ? lists + pick.allowed_at : 0;
    logits += (ulong)output * LOGITS_STRIDE;
    for (uint i = item(); i < pick.penalised_count; i += PICK_ITEMS) {
        global float *logit = logits + lists[pick.penalised_at + i];
        *logit = *logit > 0 ? *logit / pick.penalty : *logit * pick.penalty;
    }
    barrier(CLK_GLOBAL_MEM_FENCE);

    Tally own = nothing;
    EACH_FOUR (first) {
        float4 four = allowed_logits(logits, allowed, first);
        UNROLLED_FOR (uint i = 0; i < 4; i++)
            own = combine(own, (Tally){lane_of(four, i), first + i, 0, isnan(lane_of(four, i))});
    }
    Tally best = tally_group(own, tallies);
    uint token = best.count == 0 && isfinite(best.key) ? best.token : NO_TOKEN;

    // Each round weighs the tokens above the last winner, which decides whether the filters keep
    // it, and finds the winner among them in case they do not. The first round weighs every token.
    float bar = -INFINITY, total = 0, coolness = 1 / pick.temperature,
          least = log(fmin(pick.min_p, 1));
    bool is_open = pick.temperature > 0 && token != NO_TOKEN;
    while (is_open) {
        own = nothing;
        EACH_FOUR (first) {
            float4 four = allowed_logits(logits, allowed, first);
            UNROLLED_FOR (uint i = 0; i < 4; i++) {
                float score = (lane_of(four, i) - best.key) * coolness;
                if (lane_of(four, i) > bar && score >= -24) {
                    float key = score >= least ? score + gumbel(pick, first + i) : -INFINITY;
                    own = combine(own, (Tally){key, first + i, native_exp(score), 1});
                }
            }
        }
        Tally ahead = tally_group(own, tallies);
        bool passes = (pick.top_k == 0 || ahead.count < pick.top_k) &&
                      (pick.top_p >= 1 || ahead.weight < pick.top_p * total);
        is_open = ahead.count > 0 && (bar == -INFINITY || !passes);
        if (bar == -INFINITY) total = ahead.weight;
        if (is_open) bar = logits[token = ahead.token];
        is_open &= bar < best.key;
    }
    if (item() == 0) tokens[output] = token;
    if (get_global_id(0) == 0) tokens[some.outputs] = tables[0];
}

#endif
