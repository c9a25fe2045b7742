// A projection of many rows, which is bound by arithmetic. A group multiplies one tile for each of
// its warps by a few panels. It walks the columns in stages, copying later stages to local memory
// while it multiplies the present one.

typedef struct {
    uint warps, panels;
    uint stage_blocks, stages;
    uint stage_bytes;  // the panels' share of the input, then a unit for each warp
} Tiling;

INLINE uint unit_in_stage(const Kind kind, const Tiling tiling) {
    return tiling.panels * tiling.stage_blocks * PANEL_BLOCK_BYTES +
           warp() * unit_bytes(kind.format, tiling.stage_blocks);
}

// Each warp copies its own unit. It also takes a piece of the input, if pieces are worth having.
INLINE void start_stage(const Kind kind, const Tiling tiling, global const uchar *input,
                        global const uchar *tile, uint block, local uchar *stage,
                        local Signal *signal) {
    const uint pieces_in_panel = COPIES_BY_ONE_LANE ? 1 : tiling.warps / tiling.panels,
               header = kind.format.header_bytes;
    const uint piece_bytes = tiling.stage_blocks * PANEL_BLOCK_BYTES / pieces_in_panel;
    if (block < kind.columns / BLOCK_COLUMNS && (!COPIES_BY_ONE_LANE || lane() == 0)) {
        uint panel = warp() / pieces_in_panel, piece = warp() % pieces_in_panel;
        announce_bytes(signal, unit_bytes(kind.format, tiling.stage_blocks) +
                                   (panel < tiling.panels ? piece_bytes : 0));
        input +=
            panel * kind.columns * PANEL_ROWS * 2 + block * PANEL_BLOCK_BYTES + piece * piece_bytes;
        if (panel < tiling.panels)
            start_copy(stage + warp() * piece_bytes, input, piece_bytes, signal);
        Unit unit = unit_at(kind.format, tile, block);
        stage += unit_in_stage(kind, tiling);
        if (header) start_copy(stage, unit.header.far, header, signal);
        start_copy(stage + header, unit.blocks.far,
                   unit_bytes(kind.format, tiling.stage_blocks) - header, signal);
    }
    close_copies();
}

INLINE void end_panel(const Kind kind, Step step, Memory memory, const PanelSums *sums,
                      uint first_row, uint rows, uint expert, uint first_output) {
    // A lane has 16 pairs. What their endings read is loaded eight at a time, for padding rows too.
    UNROLLED_FOR (uint first = 0; first < 16; first += 8) {
        Ending endings[8];
        UNROLLED_FOR (uint i = 0; i < 8; i++) {
            uint row = pair_row(first + i), output = first_output + pair_output(first + i);
            // The table of rows has no padding.
            uint place = first_row + (kind.ending == ROTATE ? min(row, rows - 1) : row);
            float weight = kind.routed ? SCRATCH(float, memory, PLACE_WEIGHTS)[place] : 1;
            float2 bias = bias_of(kind, step, memory, expert, output);
            endings[i] = prepare_ending(kind, true, memory, place, output, weight,
                                        sums_routes(kind) ? weight * bias : bias);
        }
        UNROLLED_FOR (uint i = 0; i < 8; i++)
            if (pair_row(first + i) < rows)
                finish_ending(kind, true, step, memory, endings[i], pair_sums(sums, first + i));
    }
}

// Groups that share weights are adjacent in the launch, so they find them in the cache.
INLINE void project_many(const Kind kind, const Tiling tiling, Step step, Memory memory,
                         global const uchar *matrix, local uchar *stages, local Signal *signals) {
    uint panel_groups = get_num_groups(0) / CEIL_DIV(kind.tiles, tiling.warps);
    uint first_panel = get_group_id(0) % panel_groups * tiling.panels,
         first_row = first_panel * PANEL_ROWS;
    uint tile = get_group_id(0) / panel_groups * tiling.warps + warp();
    Panel share = {0, rows_in(kind, memory) - first_row};
    if (kind.routed) {
        if (first_panel >= *SCRATCH(uint, memory, PANEL_COUNT)) return;
        share = SCRATCH(Panel, memory, PANELS)[first_panel];
    }
    global const uchar *input =
        (global const uchar *)(input_of(kind, memory) + first_row * kind.columns);
    global const uchar *weights =
        matrix + (ulong)(share.expert * kind.tiles + min(tile, kind.tiles - 1)) * kind.tile_bytes;

    const uint ahead = tiling.stages - 1 - MULTIPLY_LAG;
    if (item() < tiling.stages) init_signal(signals + item(), tiling.warps);
    sync_group();
    for (uint stage = 0; stage < ahead; stage++)
        start_stage(kind, tiling, input, weights, stage * tiling.stage_blocks,
                    stages + stage * tiling.stage_bytes, signals + stage);
    PanelSums sums[MOST_PANELS];
    UNROLLED_FOR (uint panel = 0; panel < MOST_PANELS; panel++) clear_panel(sums + panel);
    uint now = 0, later = ahead, round = 0;
    ROLLED_FOR (uint block = 0; block < kind.columns / BLOCK_COLUMNS;
                block += tiling.stage_blocks) {
        await_copies(signals + now, round, ahead - 1);
        sync_group();
        local const uchar *stage = stages + now * tiling.stage_bytes;
        Unit unit = copied_unit(kind.format, stage + unit_in_stage(kind, tiling));
        start_stage(kind, tiling, input, weights, block + ahead * tiling.stage_blocks,
                    stages + later * tiling.stage_bytes, signals + later);
        UNROLLED_FOR (uint i = 0; i < tiling.stage_blocks; i++) {
            multiply_panels(tiling.panels, sums, kind.format, later_block(kind.format, unit, i),
                            stage + i * PANEL_BLOCK_BYTES, tiling.stage_blocks * PANEL_BLOCK_BYTES);
        }
        round += now + 1 == tiling.stages;
        now = now + 1 == tiling.stages ? 0 : now + 1;
        later = later + 1 == tiling.stages ? 0 : later + 1;
    }
    finish_panels(tiling.panels, sums);

    UNROLLED_FOR (uint panel = 0; panel < tiling.panels; panel++) {
        int rows = (int)share.rows - (int)(panel * PANEL_ROWS);
        if (tile < kind.tiles && rows > 0)
            end_panel(kind, step, memory, sums + panel, first_row + panel * PANEL_ROWS, rows,
                      share.expert, tile * TILE_ROWS);
    }
}
