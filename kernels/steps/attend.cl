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

// A row's own key is not yet in the cache when it is relayed.
INLINE uint cached_end(uint position) { return RELAYS ? position : position + 1; }

INLINE bool is_visible(const Kind kind, uint position, uint key) {
    return key < cached_end(position) && key >= first_visible(kind, position);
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

// With no keys the total is zero, and so is the mean.
INLINE Attended attended(float2 sum, float peak, float total) {
    total = fmax(total, FLT_MIN);
    return (Attended){sum * native_recip(total), peak + native_log2(total)};
}

// The bits of an `Attended`, with its mean as two f16s.
typedef uint2 Share;

// It has no weight, and no word that a relay would take for missing.
#define NO_SHARE ((Share)(0x8000, as_uint(-INFINITY)))

INLINE Attended merge_shares(const uint count, const Share *shares) {
    float peak = NO_WEIGHT, total = 0;
    float2 sum = 0;
    UNROLLED_FOR (uint i = 0; i < count; i++) peak = fmax(peak, as_float(shares[i].y));
    UNROLLED_FOR (uint i = 0; i < count; i++) {
        float weight = native_exp2(as_float(shares[i].y) - peak);
        total += weight;
        sum += weight * half_to_floats(shares[i].x);
    }
    return attended(sum, peak, total);
}

// Those of the first split, in the order of the queries' pairs. Each later split's follow.
INLINE global Share *split_shares(Step step, Memory memory) {
    if (!RELAYS) return SCRATCH(Share, memory, SPLITS);
    return SCRATCH(Share, memory, RELAYED_SPLITS) + step.layer * MOST_SPLITS * (QUERY_WIDTH / 2);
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
    uint at = ((job.split * rows_in(kind, memory) + row) * QUERY_HEADS + head) * (HEAD_DIM / 2);
    pass_floats((global float2 *)split_shares(step, memory) + at + pair,
                (float2)(as_float(floats_to_half(share.mean)), share.weight));
}

// Gives whether any is missing.
INLINE bool peek_splits(const uint most, uint count, global const Share *first, uint stride,
                        Share *shares) {
    UNROLLED_FOR (uint i = 0; i < most; i++)
        shares[i] =
            i < count ? as_uint2(peek_floats((global const float2 *)first + i * stride)) : NO_SHARE;
    bool lacks = false;
    UNROLLED_FOR (uint i = 0; i < most; i++) lacks |= lacks_float(shares[i].xyxy);
    return lacks;
}

// Clearing every place for splits at each launch would cost more than their few uses. But a share
// has only this reader, who can clear it.
INLINE float2 merged_mean(const uint most, uint count, Memory memory, global Share *first,
                          uint stride) {
    Share shares[MOST_SPLITS];
    bool lacks = peek_splits(most, count, first, stride, shares);
    WHILE_MISSING (lacks, memory) lacks = peek_splits(most, count, first, stride, shares);
    UNROLLED_FOR (uint i = 0; i < most; i++)
        if (RELAYS && i < count) first[i * stride] = 0;
    return merge_shares(most, shares).mean;
}

// Follows attention with more than one split. A short context's few have a shorter merge.
INLINE void merge_splits(const Kind kind, const bool many, Step step, Memory memory) {
    uint splits = key_splits(kind, memory), pairs = rows_in(kind, memory) * (QUERY_WIDTH / 2);
    for (uint pair = step_item(); pair < pairs; pair += step_items()) {
        global Share *first = split_shares(step, memory) + pair;
        float2 mean = splits <= 4 ? merged_mean(4, splits, memory, first, pairs)
                                  : merged_mean(MOST_SPLITS, splits, memory, first, pairs);
        store_attention(many, memory, pair / (QUERY_WIDTH / 2), pair % (QUERY_WIDTH / 2) * 2, mean);
    }
}
