// Each row's embedding, and the angles by which RoPE turns its position in every layer. One
// work-item to a pair.

INLINE void embed(const Kind kind, Memory memory, global const uchar *table) {
    for (uint index = step_item(); index < memory.batch.rows * (WIDTH / 2); index += step_items()) {
        uint number = index / (WIDTH / 2), pair = index % (WIDTH / 2);
        Row row = row_of(memory, number);
        uint tile = (row.token - kind.first) / TILE_ROWS;
        if (kind.is_piece && tile >= kind.tiles) continue;
        Unit unit = unit_at(kind.format, table + (ulong)tile * kind.tile_bytes, pair / 16);
        float2 weights = two_weights(kind.format, unit, row.token % TILE_ROWS, pair % 4,
                                     pair / 8 % 2, pair / 4 % 2);
        for (; pair < HEAD_DIM / 2; pair += WIDTH / 2) {
            float angle = row.position * memory.vectors[pair];
            global float2 *turns = SCRATCH(float2, memory, TURNS) + number * (HEAD_DIM / 2);
            turns[pair] = ROPE_MAGNITUDE * (float2)(cos(angle), sin(angle));
        }
        pass_floats(RELAYED(float2, memory, output_at, RESIDUAL) + index, kind.scale * weights);
    }
}
