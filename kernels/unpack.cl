// Reading a block of any format. A lane always takes two adjacent rows: `.x` or `.lo` is the even
// one. What is only declared here comes from the vendor file.

INLINE float2 half_to_floats(uint pair);
INLINE float2 bytes_to_floats(const bool offset, uint pair);
INLINE uint select_bits(uint clear, uint set, uint mask);

INLINE uint2 words(Unit unit, uint pair, uint word) {
    return LOAD(uint2, unit.blocks, word * WORD_BYTES + 8 * pair);
}

INLINE uint low_bits(const Format format) {
    return format.bits == 8 ? 8 : format.bits >= 4 ? 4 : 2;
}

// How far up their bytes the codes of slice `2 * part + side` lie.
INLINE uint code_shift(const Format format, uint part, uint side) {
    return 2 * part * low_bits(format) % 8 + side * low_bits(format) % 8;
}

// The words that hold a slice's codes, as they are stored.
typedef struct {
    uint2 low, high;
} Planes;

INLINE Planes planes_of(const Format format, Unit unit, uint pair, uint slice) {
    const uint low = low_bits(format), high = format.bits - low;
    return (Planes){words(unit, pair, slice * low / 8),
                    high ? words(unit, pair, low + slice * high / 8) : (uint2)0};
}

// The four codes of slice `2 * part + side` among other bits, `raise` bits above `code_shift`. The
// high plane's are turned to lie next above the low one's, which may be in the byte after.
INLINE uint2 shifted_codes(const Format format, Planes planes, uint part, uint side, uint raise) {
    const uint low = low_bits(format), high = format.bits - low;
    if (high == 0) return planes.low;
    // What depends on the part is kept apart, so that a compiler sees when two sides' turns agree.
    uint part_shift = code_shift(format, part, 0), side_shift = code_shift(format, 0, side) + raise,
         turn = (part_shift - 2 * part * high % 8) + (side_shift + low - side * high),
         mask = 0x01010101u * ((1u << low) - 1) << side_shift << part_shift;
    uint2 lows = planes.low << raise, highs = rotate(planes.high, (uint2)turn);
    return (uint2)(select_bits(highs.x, lows.x, mask), select_bits(highs.y, lows.y, mask));
}

// The same codes, one to a byte.
INLINE uint2 codes(const Format format, Unit unit, uint pair, uint part, uint side) {
    Planes planes = planes_of(format, unit, pair, 2 * part + side);
    uint2 shifted = shifted_codes(format, planes, part, side, 0);
    uint shift = code_shift(format, part, side);
    shifted = format.bits == low_bits(format) ? shifted >> shift : rotate(shifted, (uint2)-shift);
    return shifted & 0x01010101u * ((1u << format.bits) - 1);
}

// A group's scales, or its offsets, as they are stored.
INLINE uint stored_factors(const Format format, const bool offset, Unit unit, uint pair,
                           uint side) {
    uint at = offset ? format.offsets_at : format.scales_at;
    uint index = (format.group == 16 ? 8 * side : 0) + pair;
    return format.scales == HALF_SCALES ? LOAD(uint, unit.blocks, at + 4 * index)
                                        : LOAD(ushort, unit.blocks, at + 2 * index);
}

INLINE uint stored_outer_factors(const bool offset, Unit unit, uint pair) {
    return LOAD(uint, unit.header, (offset ? 2 * TILE_ROWS : 0) + 4 * pair);
}

// A block's own part of the scales, or of the offsets, for one `side`: its first 16 columns or its
// last.
INLINE float2 inner_factors(const Format format, const bool offset, Unit unit, uint pair,
                            uint side) {
    uint stored = stored_factors(format, offset, unit, pair, side);
    if (format.scales == HALF_SCALES) return half_to_floats(stored);
    if (format.scales == EXPONENT_SCALES)
        return 0.5f * as_float2((uint2)(stored & 255, stored >> 8) << 23);
    return bytes_to_floats(offset, stored);
}

// The strip's part.
INLINE float2 outer_factors(const Format format, const bool offset, Unit unit, uint pair) {
    return format.header_bytes ? half_to_floats(stored_outer_factors(offset, unit, pair)) : 1;
}

INLINE float2 factors(const Format format, const bool offset, Unit unit, uint pair, uint side) {
    return outer_factors(format, offset, unit, pair) *
           inner_factors(format, offset, unit, pair, side);
}

INLINE float2 scales(const Format format, Unit unit, uint pair, uint side) {
    return format.type == CODED ? factors(format, false, unit, pair, side) : 1;
}

// Minus zero is the one number whose addition a compiler may leave out.
INLINE float2 offsets(const Format format, Unit unit, uint pair, uint side) {
    return format.offsets ? factors(format, true, unit, pair, side) : -0.0f;
}

// The sum of each side's factors times its values.
INLINE float2 scaled(const Format format, float2 first_factors, float2 second_factors, float2 first,
                     float2 second) {
    return format.group == 16 ? first_factors * first + second_factors * second
                              : first_factors * (first + second);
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

// The entry for the code in the low four bits.
INLINE uint table_entry(const Format format, uint code) {
    uint low = code & 4 ? format.table[1] : format.table[0];
    uint high = code & 4 ? format.table[3] : format.table[2];
    return (code & 8 ? high : low) >> 8 * (code & 3) & 255;
}

// The level of the code in the low byte. 2^23 + code is built from its bits, which is quicker than
// a conversion on most GPUs.
INLINE float level(const Format format, uint code) {
    code = format.tabled ? table_entry(format, code) : code & 255;
    return as_float(0x4b000000u | code) - (0x1p23f + format.zero);
}

// Columns 2 * part + {0, 1} of a side, or with `far` the two that are eight later: the even row's
// levels, then the odd's. A float is its own level.
INLINE float4 two_levels(const Format format, Unit unit, uint pair, uint part, uint side,
                         uint far) {
    if (format.type != CODED) return float_columns(format, unit, pair, 8 * side + 4 * far + part);
    uint2 packed = codes(format, unit, pair, part, side) >> 8 * far;
    return (float4)(level(format, packed.x), level(format, packed.x >> 16), level(format, packed.y),
                    level(format, packed.y >> 16));
}

// Slice `2 * part + side`: columns 2 * part + {0, 1, 8, 9} of that side.
INLINE float8 slice_levels(const Format format, Unit unit, uint pair, uint part, uint side) {
    float4 near = two_levels(format, unit, pair, part, side, 0);
    float4 far = two_levels(format, unit, pair, part, side, 1);
    return (float8)(near.lo, far.lo, near.hi, far.hi);
}

// The columns of `two_levels`, as the weights of one row. A row's codes are chosen before they are
// converted, so that the other's are not.
INLINE float2 two_weights(const Format format, Unit unit, uint row, uint part, uint side,
                          uint far) {
    uint pair = row / 2;
    if (format.type != CODED) {
        float4 both = two_levels(format, unit, pair, part, side, far);
        return row % 2 ? both.hi : both.lo;
    }
    uint2 both = codes(format, unit, pair, part, side);
    uint packed = (row % 2 ? both.y : both.x) >> 8 * far;
    float4 factors = (float4)(scales(format, unit, pair, side), offsets(format, unit, pair, side));
    float2 own = row % 2 ? factors.yw : factors.xz;
    return (float2)(level(format, packed), level(format, packed >> 16)) * own.x + own.y;
}
