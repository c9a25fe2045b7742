// What the host describes, and where each value lies. The structs mirror those in the host's
// `layout.rs` and `batch.rs`; `quant/format.rs` defines the layout of weights.

// Memory that is local or global. OpenCL C 1.2 has no pointer that can be either, so this holds
// both and a constant that says which.
typedef struct {
    bool is_local;
    local const uchar *near;
    global const uchar *far;
} Bytes;

INLINE Bytes local_bytes(local const void *at) {
    Bytes bytes = {true, (local const uchar *)at, 0};
    return bytes;
}

INLINE Bytes global_bytes(global const void *at) {
    Bytes bytes = {false, 0, (global const uchar *)at};
    return bytes;
}

INLINE Bytes skip(Bytes bytes, uint count) {
    return bytes.is_local ? local_bytes(bytes.near + count) : global_bytes(bytes.far + count);
}

#define LOAD(type, bytes, at)                                      \
    ((bytes).is_local ? *(local const type *)((bytes).near + (at)) \
                      : *(global const type *)((bytes).far + (at)))

enum { CODED, F32, F16, BF16 };
enum { HALF_SCALES, EXPONENT_SCALES, TWO_LEVEL_SCALES };

typedef struct {
    uint type, bits, group, scales;
    bool offsets, tabled;
    bool is_e2m1;  // the table is twice the values of a 4-bit float
    uint zero;     // a level is its code, or its entry in the table, less this
    uint table[4];
    uint block_bytes, header_bytes, scales_at, offsets_at;
} Format;

enum { EMBED, PROJECT, NORM_HEADS, ATTEND };
enum { FROM_NORM, FROM_ATTENTION, FROM_HIDDEN };
enum { ROTATE, HEADS, ROUTE, SWIGLU, CLAMPED_SWIGLU, RESIDUAL, LOGITS };

// What steps of one kind have in common, from layer to layer.
typedef struct {
    uint operation, input, ending;
    Format format;
    uint tiles, columns, tile_bytes;
    bool routed;    // the matrix has several experts
    bool biased;    // it has a bias, or attention has sinks
    uint first;     // its first output's place among all of them, or among the heads
    bool is_piece;  // it has only some of a matrix's rows
    uint window;    // 0 sees everything
    float scale, alpha, limit;
    uint job_tiles, unit_blocks;  // see jobs.cl
} Kind;

typedef struct {
    ulong weights;  // bytes into the arena
    uint arena, kind, layer;
    uint norm, bias;           // floats into the vectors
    uint meets;                // a resident launch that does not relay has a barrier after it
    uint input_at, output_at;  // see relay.cl
} Step;

typedef struct {
    uint rows, outputs, query_tiles, key_splits;
    uint rows_at, outputs_at, query_tiles_at;  // words into the tables
    uint leading_steps, timed, relay;
} Batch;

typedef struct {
    uint token, position, page;
} Row;

// Queries that attend together. A span's queries for one key head are numbered row by row.
typedef struct {
    uint span_row, span_position, first_query, queries, pages_at;
} QueryTile;

typedef struct {
    uint expert;
    float score;
} Route;

typedef struct {
    uint expert, rows;
} Panel;

typedef struct {
    Batch batch;
    global uint *tables;
    global const float *vectors;
    global uchar *scratch;
    global ushort *cache;
    global float *logits;
    uint residual_at, input_at, output_at;  // the step's
} Memory;

#define MEMORY_PARAMETERS                                                                       \
    const Batch batch, global uint *tables, global const float *vectors, global uchar *scratch, \
        global ushort *cache, global float *logits
#define STEP_PARAMETERS MEMORY_PARAMETERS, const Step step, global const uchar *RESTRICT arena
#define MEMORY ((Memory){batch, tables, vectors, scratch, cache, logits})

// One of the activation buffers, whose shapes are listed in `layout.rs`.
#define SCRATCH(type, memory, name) ((global type *)((memory).scratch + name##_AT))

#define TILE_ROWS 16
#define BLOCK_COLUMNS 32
#define WORD_BYTES 64
#define PANEL_ROWS 64
#define QUERY_WIDTH (QUERY_HEADS * HEAD_DIM)
#define KV_WIDTH (KV_HEADS * HEAD_DIM)
#define HEADS_PER_KEY (QUERY_HEADS / KV_HEADS)

INLINE Row row_of(Memory memory, uint row) {
    return ((global const Row *)(memory.tables + memory.batch.rows_at))[row];
}

// The logits are made only for the outputs, so that step numbers its rows among them.
INLINE uint rows_in(const Kind kind, Memory memory) {
    return kind.ending == LOGITS ? memory.batch.outputs : RELAYS ? 1 : memory.batch.rows;
}

INLINE uint batch_row(const Kind kind, Memory memory, uint row) {
    return kind.ending == LOGITS ? memory.tables[memory.batch.outputs_at + row] : row;
}

// A projection's input is f16, laid out for the way it is multiplied.
//
// For a few rows, the rows of a pass lie together block by block, and each block is ordered so that
// one 16-byte load gives a lane the columns of its two slices.
#define ROW_BLOCK_BYTES (BLOCK_COLUMNS * 2)
#define PASS_BLOCK_BYTES (FEW_ROWS * ROW_BLOCK_BYTES)

// For many, rows form panels of 64, and a panel is cut into strips of 8 columns.
#define PANEL_BLOCK_BYTES (PANEL_ROWS * ROW_BLOCK_BYTES)

INLINE uint input_index(const bool many, const uint columns, uint row, uint column) {
    if (many) {
        uint panel = row / PANEL_ROWS * PANEL_ROWS * columns;
        return panel + (column / 8 * PANEL_ROWS + row % PANEL_ROWS) * 8 + column % 8;
    }
    uint pair = column % BLOCK_COLUMNS / 2;
    uint pass = row / FEW_ROWS * FEW_ROWS * columns;
    uint block = (column / BLOCK_COLUMNS * FEW_ROWS + row % FEW_ROWS) * BLOCK_COLUMNS;
    return pass + block + 8 * (pair % 4) + 2 * (pair / 4) + column % 2;
}

// The cache is [page][layer][key head][keys, values], and each of those is [16 positions][16
// dimensions] squares, each stored as the 32 lanes load the left operand of a matrix instruction.
#define HEAD_PAGE (PAGE_POSITIONS * HEAD_DIM)
#define HEAD_SQUARES (HEAD_DIM / 16)

INLINE global ushort *cached_keys(Memory memory, uint page, uint layer, uint head) {
    return memory.cache +
           ((ulong)page * LAYERS * KV_HEADS + layer * KV_HEADS + head) * 2 * HEAD_PAGE;
}

INLINE uint square_index(uint position, uint dimension, uint row, uint column) {
    uint square = position / 16 * HEAD_SQUARES + dimension / 16;
    uint holder = row % 8 * 4 + column % 8 / 2;
    return square * 256 + holder * 8 + column / 8 * 4 + row / 8 * 2 + column % 2;
}

// `position` is within the page. A square of keys has a row for each position.
INLINE uint key_index(uint position, uint dimension) {
    return square_index(position, dimension, position % 16, dimension % 16);
}

// A square of values has a row for each dimension, even ones first, so a lane gets adjacent ones.
INLINE uint value_index(uint position, uint dimension) {
    uint row = dimension % 16 / 2 + dimension % 2 * 8;
    return HEAD_PAGE + square_index(position, dimension, row, position % 16);
}

// A few consecutive blocks of one tile, with their strip's header if the format has one.
typedef struct {
    Bytes header, blocks;
} Unit;

INLINE uint unit_bytes(const Format format, const uint blocks) {
    return format.header_bytes + blocks * format.block_bytes;
}

INLINE Unit unit_at(const Format format, global const uchar *tile, uint block) {
    uint strip = block / 8;
    Unit unit = {
        global_bytes(tile + strip * (format.header_bytes + 8 * format.block_bytes)),
        global_bytes(tile + (strip + 1) * format.header_bytes + block * format.block_bytes)};
    return unit;
}

// A unit that was copied to local memory, header first.
INLINE Unit copied_unit(const Format format, local const uchar *at) {
    Unit unit = {local_bytes(at), local_bytes(at + format.header_bytes)};
    return unit;
}

INLINE Unit later_block(const Format format, Unit unit, uint blocks) {
    unit.blocks = skip(unit.blocks, blocks * format.block_bytes);
    return unit;
}

#define EACH_BLOCK(block)                                       \
    UNROLLED_FOR (uint block = 0; block < UNIT_BLOCKS; block++) \
        if (block < kind.unit_blocks)
