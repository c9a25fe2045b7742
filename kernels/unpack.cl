// Reading a block of any format. A lane always takes two adjacent rows: `.x` or `.lo` is the even
// one. `half_to_floats` comes from the vendor file.

INLINE float2 half_to_floats(uint pair);

INLINE uint2 words(Unit unit, uint pair, uint word) {
    return LOAD(uint2, unit.blocks, word * WORD_BYTES + 8 * pair);
}

INLINE uint2 plane_codes(const uint bits, const uint first, Unit unit, uint pair, uint slice) {
    uint2 packed = words(unit, pair, first + slice * bits / 8);
    return (packed >> (slice * bits % 8) & 0x01010101u * ((1u << bits) - 1)) << first;
}

// The four codes of a slice, one to a byte.
INLINE uint2 codes(const Format format, Unit unit, uint pair, uint slice) {
    const uint low = format.bits == 8 ? 8 : format.bits >= 4 ? 4 : 2;
    uint2 found = plane_codes(low, 0, unit, pair, slice);
    return format.bits == low ? found
                              : found | plane_codes(format.bits - low, low, unit, pair, slice);
}

// A group's scales, or its offsets, as they are stored.
INLINE uint stored_factors(const Format format, const bool offset, Unit unit, uint pair,
                           uint side) {
    uint at = offset ? format.offsets_at : format.scales_at;
    uint index = (format.group == 16 ? 8 * side : 0) + pair;
    return format.scales == HALF_SCALES ? LOAD(uint, unit.blocks, at + 4 * index)
                                        : LOAD(ushort, unit.blocks, at + 2 * index);
}

INLINE uint outer_factors(const bool offset, Unit unit, uint pair) {
    return LOAD(uint, unit.header, (offset ? 2 * TILE_ROWS : 0) + 4 * pair);
}

// The scales, or the offsets, for one `side` of the block: its first 16 columns or its last.
INLINE float2 factors(const Format format, const bool offset, Unit unit, uint pair, uint side) {
    uint stored = stored_factors(format, offset, unit, pair, side);
    if (format.scales == HALF_SCALES) return half_to_floats(stored);
    if (format.scales == EXPONENT_SCALES)
        return 0.5f * as_float2((uint2)(stored & 255, stored >> 8) << 23);
    float2 outer = half_to_floats(outer_factors(offset, unit, pair));
    return outer * (float2)((char)stored, (char)(stored >> 8));
}

// Two adjacent columns of a float format, starting at column `2 * columns`: the even row's, then
// the odd's.
INLINE float4 float_columns(const Format format, Unit unit, uint pair, uint columns) {
    if (format.type == F32) {
        uint2 left = words(unit, pair, 2 * columns), right = words(unit, pair, 2 * columns + 1);
        return as_float4((uint4)(left.x, right.x, left.y, right.y));
    }
    uint2 both = words(unit, pair, columns);
    if (format.type == F16) return (float4)(half_to_floats(both.x), half_to_floats(both.y));
    return as_float4(
        (uint4)(both.x << 16, both.x & 0xffff0000u, both.y << 16, both.y & 0xffff0000u));
}

INLINE float level(const Format format, uint code) {
    if (format.tabled) {
        uint low = code & 4 ? format.table[1] : format.table[0];
        uint high = code & 4 ? format.table[3] : format.table[2];
        code = (code & 8 ? high : low) >> 8 * (code & 3) & 255;
    }
    // 2^23 + code, built from its bits: quicker than a conversion on most GPUs.
    return as_float(0x4b000000u | code) - (0x1p23f + format.zero);
}

INLINE float4 levels(const Format format, uint packed) {
    return (float4)(level(format, packed & 255), level(format, packed >> 16 & 255),
                    level(format, packed >> 8 & 255), level(format, packed >> 24));
}

// The weights of slice `2 * part + side`: columns 2 * part + {0, 1, 8, 9} of that side.
INLINE float8 slice_weights(const Format format, Unit unit, uint pair, uint part, uint side) {
    if (format.type != CODED) {
        float4 near = float_columns(format, unit, pair, 8 * side + part);
        float4 far = float_columns(format, unit, pair, 8 * side + part + 4);
        return (float8)(near.lo, far.lo, near.hi, far.hi);
    }
    uint2 packed = codes(format, unit, pair, 2 * part + side);
    float2 scale = factors(format, false, unit, pair, side);
    float8 weights =
        (float8)(levels(format, packed.x) * scale.x, levels(format, packed.y) * scale.y);
    if (!format.offsets) return weights;
    float2 offset = factors(format, true, unit, pair, side);
    return weights + (float8)((float4)offset.x, (float4)offset.y);
}
