// A projection of many rows, which is bound by arithmetic. A group multiplies one tile for each of
// its warps by a few panels. It walks the columns in stages, copying later stages to local memory
// while it multiplies the present one.

typedef struct {
    uint warps, panels;
    uint stage_blocks, stages;
    uint stage_bytes;  // the panels' share of the input, then a unit for each warp
} Tiling;

#define PANEL_BLOCK_BYTES (PANEL_ROWS * BLOCK_COLUMNS * 2)

INLINE uint unit_bytes(const Kind kind, const Tiling tiling) {
    return kind.format.header_bytes + tiling.stage_blocks * kind.format.block_bytes;
}

INLINE uint unit_in_stage(const Kind kind, const Tiling tiling) {
    return tiling.panels * tiling.stage_blocks * PANEL_BLOCK_BYTES + warp() * unit_bytes(kind, tiling);
}

INLINE void start_stage(const Kind kind, const Tiling tiling, global const uchar *input, global const uchar *tile, uint block, local uchar *stage) {
    const uint panel_bytes = tiling.stage_blocks * PANEL_BLOCK_BYTES, sweep = tiling.warps * LANES * 16;
    if (block < kind.columns / BLOCK_COLUMNS) {
        UNROLL for (uint panel = 0; panel < tiling.panels; panel++)
            UNROLL for (uint first = 0; first < panel_bytes; first += sweep) {
                uint at = first + 16 * item();
                if (first + sweep <= panel_bytes || at < panel_bytes)
                    start_copy(stage + panel * panel_bytes + at, input + panel * kind.columns * PANEL_ROWS * 2 + block * PANEL_BLOCK_BYTES + at);
            }
        Unit unit = unit_at(kind.format, tile, block);
        UNROLL for (uint first = 0; first < unit_bytes(kind, tiling); first += 16 * LANES) {
            uint at = first + 16 * lane(), header = kind.format.header_bytes;
            if (at < unit_bytes(kind, tiling))
                start_copy(stage + unit_in_stage(kind, tiling) + at, at < header ? unit.header.far + at : unit.blocks.far + (at - header));
        }
    }
    close_copies();
}

INLINE void end_panel(const Kind kind, Step step, Memory memory, const PanelSums *sums, uint first_row, int rows, uint expert, uint output) {
    float2 bias = bias_of(kind, step, memory, expert, output);
    Ending endings[16];
#define EACH_ROW UNROLL for (int i = 0, row = 2 * quarter(); i < 16; row += i++ % 2 ? 7 : 1)
    EACH_ROW {
        uint place = first_row + min(row, rows - 1);
        float weight = kind.routed ? SCRATCH(float, memory, PLACE_WEIGHTS)[place] : 1;
        endings[i] = prepare_ending(kind, true, memory, place, output, weight, sums_routes(kind) ? weight * bias : bias);
    }
    EACH_ROW if (row < rows) finish_ending(kind, true, step, memory, endings[i], i % 2 ? sums->octets[i / 2].yw : sums->octets[i / 2].xz);
#undef EACH_ROW
}

// Groups that share weights are adjacent in the launch, so they find them in the cache.
INLINE void project_many(const Kind kind, const Tiling tiling, Step step, Memory memory, global const uchar *matrix, local uchar *stages) {
    uint panel_groups = get_num_groups(0) / CEIL_DIV(kind.tiles, tiling.warps);
    uint first_panel = get_group_id(0) % panel_groups * tiling.panels, first_row = first_panel * PANEL_ROWS;
    uint tile = get_group_id(0) / panel_groups * tiling.warps + warp();
    Panel share = {0, rows_in(kind, memory) - first_row};
    if (kind.routed) {
        if (first_panel >= *SCRATCH(uint, memory, PANEL_COUNT)) return;
        share = SCRATCH(Panel, memory, PANELS)[first_panel];
    }
    global const uchar *input = (global const uchar *)(input_of(kind, memory) + first_row * kind.columns);
    global const uchar *weights = matrix + (ulong)(share.expert * kind.tiles + min(tile, kind.tiles - 1)) * kind.tile_bytes;

    const uint ahead = tiling.stages - 1 - MULTIPLY_LAG;
    for (uint stage = 0; stage < ahead; stage++)
        start_stage(kind, tiling, input, weights, stage * tiling.stage_blocks, stages + stage * tiling.stage_bytes);
    PanelSums sums[MOST_PANELS];
    UNROLL for (uint i = 0; i < 8 * MOST_PANELS; i++) sums[i / 8].octets[i % 8] = 0;
    uint now = 0, later = ahead;
    _Pragma("unroll 1") for (uint block = 0; block < kind.columns / BLOCK_COLUMNS; block += tiling.stage_blocks) {
        await_copies(ahead - 1);
        sync_group();
        local const uchar *stage = stages + now * tiling.stage_bytes;
        Unit unit = copied_unit(kind.format, stage + unit_in_stage(kind, tiling));
        UNROLL for (uint i = 0; i < tiling.stage_blocks; i++) {
            multiply_panels(tiling.panels, sums, kind.format, later_block(kind.format, unit, i), stage + i * PANEL_BLOCK_BYTES,
                            tiling.stage_blocks * PANEL_BLOCK_BYTES);
            // After the first multiplication is under way, so that the two overlap.
            if (i == 0) start_stage(kind, tiling, input, weights, block + ahead * tiling.stage_blocks, stages + later * tiling.stage_bytes);
        }
        now = now + 1 == tiling.stages ? 0 : now + 1;
        later = later + 1 == tiling.stages ? 0 : later + 1;
    }
    finish_panels(tiling.panels, sums);

    UNROLL for (uint panel = 0; panel < tiling.panels; panel++) {
        int rows = (int)share.rows - (int)(panel * PANEL_ROWS);
        if (tile < kind.tiles && rows > 0)
            end_panel(kind, step, memory, sums + panel, first_row + panel * PANEL_ROWS, rows, share.expert, tile * TILE_ROWS + 2 * quad());
    }
}
