// Attention, apart from the vendor's inner loop: sharing out the keys, and merging the shares.
//
// A job is a tile of queries, one key head, and one of several splits of the keys. No scores are
// stored: a job keeps a running softmax, in powers of two.

// Stands for the logarithm of nothing, without the NaN that subtracting infinities gives.
#define NO_WEIGHT (-1e30f)

// Two dimensions of a softmax-weighted mean over some keys, and the log2 of their total weight.
typedef struct {
    float2 mean;
    float weight;
} Attended;

typedef struct {
    QueryTile tile;
    uint key_head, split, splits;
    uint first_page, end_page;  // indices into the sequence's pages
} AttendJob;

INLINE uint query_row(QueryTile tile, uint query) {
    return tile.span_row + (tile.first_query + query) / HEADS_PER_KEY;
}
INLINE uint query_position(QueryTile tile, uint query) {
    return query_row(tile, query) - tile.span_row + tile.span_position;
}
INLINE uint query_head(AttendJob job, uint query) {
    return job.key_head * HEADS_PER_KEY + (job.tile.first_query + query) % HEADS_PER_KEY;
}

INLINE global const uint *query_pairs(Memory memory, AttendJob job, uint query) {
    return SCRATCH(uint, memory, QUERIES) +
           (query_row(job.tile, query) * QUERY_HEADS + query_head(job, query)) * (HEAD_DIM / 2);
}

INLINE uint first_visible(const Kind kind, uint position) {
    return kind.window ? sub_sat(position + 1, kind.window) : 0;
}

INLINE bool is_visible(const Kind kind, uint position, uint key) {
    return key <= position && key >= first_visible(kind, position);
}

INLINE uint key_splits(const Kind kind, Memory memory) {
    return kind.window
               ? min(memory.batch.key_splits, CEIL_DIV(kind.window, SPLIT_PAGES * PAGE_POSITIONS))
               : memory.batch.key_splits;
}

INLINE uint attend_job_count(const Kind kind, Memory memory) {
    return memory.batch.query_tiles * KV_HEADS * key_splits(kind, memory);
}

INLINE AttendJob attend_job(const Kind kind, Memory memory, uint index) {
    AttendJob job;
    job.splits = key_splits(kind, memory);
    job.key_head = index % KV_HEADS;
    job.split = index / KV_HEADS % job.splits;
    job.tile =
        ((global const QueryTile *)(memory.tables +
                                    memory.batch.query_tiles_at))[index / KV_HEADS / job.splits];
    uint first = first_visible(kind, query_position(job.tile, 0)) / PAGE_POSITIONS;
    uint end = query_position(job.tile, job.tile.queries - 1) / PAGE_POSITIONS + 1,
         pages = CEIL_DIV(end - first, job.splits);
    job.first_page = min(end, first + job.split * pages);
    job.end_page = min(end, job.first_page + pages);
    return job;
}

INLINE global const ushort *job_page(Memory memory, Step step, AttendJob job, uint page) {
    return cached_keys(memory, memory.tables[job.tile.pages_at + page], step.layer, job.key_head);
}

INLINE Attended attended(float2 sum, float peak, float total) {
    return total == 0 ? (Attended){(float2)0, NO_WEIGHT}
                      : (Attended){sum * native_recip(total), peak + native_log2(total)};
}

// Merges shares, loading `at_once` at a time. Their means are f16 pairs, HEAD_DIM / 2 times as far
// apart as their weights.
INLINE Attended merge_shares(const uint at_once, uint shares, Bytes means, Bytes weights,
                             uint stride) {
    float peak = NO_WEIGHT, total = 0;
    float2 sum = 0;
    ROLLED_FOR (uint first = 0; first < shares; first += at_once) {
        float found[MOST_SPLITS], last_peak = peak;
        uint pairs[MOST_SPLITS];
        UNROLLED_FOR (uint i = 0; i < at_once; i++) {
            uint share = first + i;
            found[i] = share < shares ? LOAD(float, weights, 4 * share * stride) : -INFINITY;
            pairs[i] = share < shares ? LOAD(uint, means, 2 * HEAD_DIM * share * stride) : 0;
            peak = fmax(peak, found[i]);
        }
        float fade = native_exp2(last_peak - peak);
        total *= fade;
        sum *= fade;
        UNROLLED_FOR (uint i = 0; i < at_once; i++) {
            float weight = native_exp2(found[i] - peak);
            total += weight;
            sum += weight * half_to_floats(pairs[i]);
        }
    }
    return attended(sum, peak, total);
}

INLINE void store_attention(const bool many, Memory memory, uint row, uint column, float2 mean) {
    global uint *pairs = RELAYED(uint, memory, output_at, ATTENTION);
    pass_halves(pairs + input_index(many, QUERY_WIDTH, row, column) / 2, floats_to_half(mean));
}

// Hands on dimensions `2 * pair` and the next of one query of a job.
INLINE void finish_attention(const Kind kind, const bool many, Step step, Memory memory,
                             AttendJob job, uint query, uint pair, Attended share) {
    uint row = query_row(job.tile, query), head = query_head(job, query);
    if (kind.biased && job.split == 0) {
        float sink = memory.vectors[step.bias + head] * M_LOG2E_F, peak = fmax(sink, share.weight);
        float own = native_exp2(share.weight - peak);
        share = attended(own * share.mean, peak, own + native_exp2(sink - peak));
    }
    if (job.splits == 1) {
        store_attention(many, memory, row, head * HEAD_DIM + 2 * pair, share.mean);
        return;
    }
    uint at = (job.split * memory.batch.rows + row) * QUERY_HEADS + head;
    SCRATCH(uint, memory, SPLIT_MEANS)[at * (HEAD_DIM / 2) + pair] = floats_to_half(share.mean);
    if (pair == 0) SCRATCH(float, memory, SPLIT_WEIGHTS)[at] = share.weight;
}

// Follows attention with more than one split.
INLINE void merge_splits(const Kind kind, const bool many, Memory memory) {
    uint heads = memory.batch.rows * QUERY_HEADS;
    for (uint pair = step_item(); pair < heads * (HEAD_DIM / 2); pair += step_items()) {
        Attended all = merge_shares(
            MOST_SPLITS, key_splits(kind, memory),
            global_bytes(SCRATCH(uint, memory, SPLIT_MEANS) + pair),
            global_bytes(SCRATCH(float, memory, SPLIT_WEIGHTS) + pair / (HEAD_DIM / 2)), heads);
        store_attention(many, memory, pair / (QUERY_WIDTH / 2), pair % (QUERY_WIDTH / 2) * 2,
                        all.mean);
    }
}
