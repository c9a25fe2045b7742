// Each row's embedding, and the angles by which RoPE turns its position in every layer.

INLINE void embed(const Kind kind, Memory memory, global const uchar *table) {
    for (uint index = get_group_id(0); index < memory.batch.rows; index += get_num_groups(0)) {
        Row row = row_of(memory, index);
        global const uchar *tile = table + (ulong)(row.token / TILE_ROWS) * kind.tile_bytes;
        for (uint slice = item(); slice < WIDTH / 4; slice += FEW_WARPS * LANES) {
            uint block = slice / 8, part = slice % 8 / 2, side = slice % 2;
            float8 both = slice_weights(kind.format, unit_at(kind.format, tile, block),
                                        row.token % TILE_ROWS / 2, part, side);
            float4 weights = kind.scale * (row.token % 2 ? both.hi : both.lo);
            global float2 *to = SCRATCH(float2, memory, RESIDUAL) + index * (WIDTH / 2) +
                                16 * block + 8 * side + part;
            to[0] = weights.lo;
            to[4] = weights.hi;
        }
        for (uint pair = item(); pair < HEAD_DIM / 2; pair += FEW_WARPS * LANES) {
            float angle = row.position * memory.vectors[pair];
            SCRATCH(float2, memory, TURNS)
            [index * (HEAD_DIM / 2) + pair] = ROPE_MAGNITUDE * (float2)(cos(angle), sin(angle));
        }
    }
}
