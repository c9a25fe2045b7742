// Each row's embedding, and the angles by which RoPE turns its position in every layer.

INLINE void embed(const Kind kind, Memory memory, global const uchar *table) {
    for (uint index = get_group_id(0); index < memory.batch.rows; index += get_num_groups(0)) {
        Row row = row_of(memory, index);
        uint tile = (row.token - kind.first) / TILE_ROWS;
        if (kind.is_piece && tile >= kind.tiles) continue;
        _Pragma("unroll 4") for (uint pair = item(); pair < WIDTH / 2; pair += FEW_WARPS * LANES) {
            Unit unit = unit_at(kind.format, table + (ulong)tile * kind.tile_bytes, pair / 16);
            SCRATCH(float2, memory, RESIDUAL)[index * (WIDTH / 2) + pair] =
                kind.scale * two_weights(kind.format, unit, row.token % TILE_ROWS, pair % 4,
                                         pair / 8 % 2, pair / 4 % 2);
        }
        for (uint pair = item(); pair < HEAD_DIM / 2; pair += FEW_WARPS * LANES) {
            float angle = row.position * memory.vectors[pair];
            SCRATCH(float2, memory, TURNS)
            [index * (HEAD_DIM / 2) + pair] = ROPE_MAGNITUDE * (float2)(cos(angle), sin(angle));
        }
    }
}
