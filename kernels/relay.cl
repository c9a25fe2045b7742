// How one step's outputs reach the next.
//
// As a rule a launch ends in between, or the groups of a resident one meet at a barrier. That takes
// three trips to memory: for the outputs to land, for the signal, and to read them. So a resident
// launch of one row *relays* them in one. Each step writes to a place of its own that holds zeros,
// and the next reads it until none is left. An output that is zero is written as minus zero.
//
// There are two sets of places. A launch uses one, and clears the other for the launch after it.

// Set in the tables' first word by a group that gives up waiting. It lets every other wait through
// as well, and the host, which sees it, runs the batch again as separate launches.
#define GAVE_UP 0x80000000u

#define STEP_ITEMS (FEW_WARPS * LANES)

#if RELAYS

#define RELAYED(type, memory, place, name)                                               \
    ((global type *)((memory).scratch + RELAYS_AT + (memory).batch.relay * RELAY_BYTES + \
                     (memory).place))

INLINE void clear_next_relay(Memory memory) {
    global uint4 *next = SCRATCH(uint4, memory, RELAYS) + !memory.batch.relay * (RELAY_BYTES / 16);
    ROLLED_FOR (uint i = get_group_id(0) * STEP_ITEMS + item(); i < RELAY_BYTES / 16;
                i += RESIDENT_GROUPS * STEP_ITEMS)
        next[i] = 0;
}

INLINE void pass_floats(global float2 *to, float2 values) {
    uint2 bits = as_uint2(values);
    post_words((global uint2 *)to, select(bits, (uint2)0x80000000u, bits == 0));
}

INLINE void pass_half(global ushort *to, ushort bits) { post_half(to, bits ? bits : 0x8000); }

INLINE void pass_halves(global uint *to, uint pair) {
    post_word(to, pair | (pair & 0xffff ? 0 : 0x8000) | (pair >> 16 ? 0 : 0x80000000u));
}

INLINE bool keeps_waiting(Memory memory, uint spins) {
    if (spins > SPIN_LIMIT) post_word(memory.tables, GAVE_UP);
    return spins % 256 != 0 || !(observe_groups(memory.tables) & GAVE_UP);
}

#else

#define RELAYED(type, memory, place, name) SCRATCH(type, memory, name)

INLINE void pass_floats(global float2 *to, float2 values) { *to = values; }
INLINE void pass_half(global ushort *to, ushort bits) { *to = bits; }
INLINE void pass_halves(global uint *to, uint pair) { *to = pair; }
INLINE bool keeps_waiting(Memory memory, uint spins) { return false; }
#define peek_floats(at) (*(at))
#define peek_words(at) (*(at))

#endif

INLINE bool lacks_float(uint4 words) {
    return min(min(words.x, words.y), min(words.z, words.w)) == 0;
}

INLINE bool lacks_half(uint4 words) {
    // Only a zero gains a top bit when one is taken from it.
    uint4 borrows = (words - 0x00010001u) & ~words;
    return ((borrows.x | borrows.y | borrows.z | borrows.w) & 0x80008000u) != 0;
}

// Repeats its statement, which peeks again, until nothing is missing or the launch has given up.
#define WHILE_MISSING(is_missing, memory) \
    for (uint spins = 1; RELAYS && (is_missing) && keeps_waiting(memory, spins); spins++)

// `seen` is what `peek_floats` gave earlier.
INLINE float2 settled_floats(Memory memory, global const float2 *at, float2 seen) {
    WHILE_MISSING (lacks_float(as_uint2(seen).xyxy), memory) seen = peek_floats(at);
    return seen;
}

// A work-item's share of `count` vectors that the group reads together.
#define EACH_SHARE(i, at, count) \
    UNROLLED_FOR (uint i = 0, at = item(); i < CEIL_DIV(count, STEP_ITEMS); i++, at += STEP_ITEMS)

INLINE bool is_among(uint at, const uint count) { return count % STEP_ITEMS == 0 || at < count; }

INLINE bool lacks_share(const uint count, const uint4 *shares) {
    bool lacks = false;
    EACH_SHARE (i, at, count) lacks |= is_among(at, count) && lacks_float(shares[i]);
    return lacks;
}

// The vectors are of floats. A share is zero past the end.
INLINE void take_shares(const uint count, Memory memory, global const uint4 *from, uint4 *shares) {
    EACH_SHARE (i, at, count) shares[i] = is_among(at, count) ? peek_words(from + at) : 0;
    WHILE_MISSING (lacks_share(count, shares), memory)
        EACH_SHARE (i, at, count)
            if (is_among(at, count) && lacks_float(shares[i])) shares[i] = peek_words(from + at);
}

INLINE global ushort *input_of(const Kind kind, Memory memory) {
    return kind.input == FROM_NORM        ? SCRATCH(ushort, memory, NORMED)
           : kind.input == FROM_ATTENTION ? RELAYED(ushort, memory, input_at, ATTENTION)
                                          : RELAYED(ushort, memory, input_at, HIDDEN);
}
