// Kernels that measure what the device can do at most, for `mica bench --steps`.

#ifdef WANTS_read_peak

#define LOADS_AT_ONCE 8

// The buffer holds zeros, which the compiler cannot know.
KERNEL(FEW_WARPS) read_peak(global uint4 *buffer, const uint rounds) {
    uint4 seen = 0;
    global const uint4 *at = buffer + get_global_id(0);
    ROLLED_FOR (uint round = 0; round < rounds; round++)
        UNROLLED_FOR (uint i = 0; i < LOADS_AT_ONCE; i++, at += get_global_size(0)) seen |= *at;
    if (any(seen != 0)) *buffer = seen;
}

// Multiplies one block by the same panels again and again, which leaves out unpacking and copies.
// `moved` is 0, but keeps the compiler from multiplying only once.
KERNEL(FEW_WARPS) multiply_peak(global uint4 *buffer, const uint rounds, const uint moved) {
    typedef struct {
        uint4 words[MOST_PANELS * PANEL_BLOCK_BYTES / 16];
    } Panels;
    LOCAL(Panels, shared);
    for (uint i = item(); i < MOST_PANELS * PANEL_BLOCK_BYTES / 16; i += FEW_WARPS * LANES)
        shared->words[i] = (uint4)(0x2c31b417u, 0xb15a3377u, 0x35e2a9c1u, 0x2f08b2d3u) ^ i;
    sync_group();
    const Format format = PEAK_KIND.format;
    local const uchar *words = (local const uchar *)shared;
    PanelSums sums[MOST_PANELS];
    UNROLLED_FOR (uint panel = 0; panel < MOST_PANELS; panel++) clear_panel(sums + panel);
    ROLLED_FOR (uint round = 0; round < rounds; round++)
        multiply_panels(MOST_PANELS, sums, format, copied_unit(format, words),
                        words + 16 * (round & moved), PANEL_BLOCK_BYTES);
    finish_panels(MOST_PANELS, sums);
    float2 total = 0;
    UNROLLED_FOR (uint i = 0; i < 16 * MOST_PANELS; i++) total += pair_sums(sums + i / 16, i % 16);
    if (moved) buffer->lo = as_uint2(total);
}

#endif
