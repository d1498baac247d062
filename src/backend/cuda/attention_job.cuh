/* attention_job.cuh: what all the attention kernels have in common.
 *
 *     S = q k' + bias          P = softmax(S)           out = dropout(P) v
 *     delta = rowsum(d_out out)                         dS = P (dropout(d_out v') - delta)
 *     d_q = dS k      d_k = dS' q      d_v = dropout(P)' d_out      d_bias = dS's diagonal sums
 *
 * Each family has three kernels: the forward, the queries' backward (d_q and d_bias) and the keys'
 * backward (d_k and d_v). A block works on one head of one sequence. It owns some queries, or
 * some keys in the last kernel, and walks over the other side in tiles. So every result has one
 * owner and one order of summation. `lse` holds natural logarithms in every family. */
#pragma once
#include "backend/cuda/reduce.cuh"

#include <algorithm>
#include <cmath>

/* What the queries' backward leaves for the keys' backward, for each head and query. The fused
 * kernels keep the two numbers in the form that saves them most arithmetic. */
struct alignas(16) query_note {
    float lse, delta;
    uint32_t code;        /* Of dropout. */
    uint32_t padding = 0; /* Lets a note be written in one piece. */
};
static_assert(sizeof(query_note) == CUDA_QUERY_NOTE_BYTES);

/* Each block of the queries' backward sums its own part of d_bias, and a last kernel adds them up.
 * Numbering the parts by their first token keeps them few when the sequences' lengths differ. */
struct bias_parts {
    float *data;       /* [heads, count, width] */
    int count, width;  /* The width is the bias's. */
    int block_queries; /* How many queries a part covers. */

    static constexpr int LEAST_BLOCK_QUERIES = CUDA_LEAST_BLOCK_QUERIES;
    static int64_t count_for(int64_t tokens, int64_t rows, int queries_per_block) {
        return tokens / queries_per_block + rows;
    }
    /* The part of block `block` of the sequence `row`, which begins at `first_token`. */
    DEVICE float *of(int head, int row, int first_token, int block) const {
        const int part = first_token / block_queries + row + block;
        return data + ((int64_t)head * count + part) * width;
    }
};

/* A sequence's own keys, or its side keys. */
struct key_set {
    tensor k, v, d_k, d_v, bias;
    sequences keys;
    int before, after; /* Of the window, with the causal mask. */
    int block_size;    /* Of side keys. */
    bias_parts parts;
};

enum { OWN_KEYS, SIDE_KEYS, KEY_SETS };

/* The one argument of every kernel. It copies the members of `attention` and `attention_grads`
 * because their offsets are part of the fused kernels' machine code, which a new member of those
 * structs must not change. Add members at the end, and run scripts/compare-kernels.sh. */
struct attention_job {
    tensor out, lse, q, k, v, bias;
    sequences queries, keys;
    int32_t heads, head_size, first_head;
    bool causal;
    struct dropout dropout;
    tensor d_q, d_k, d_v, d_bias, d_out; /* Empty in the forward. */

    int max_distance; /* Of the bias. */
    int first_row;    /* The sequence of blockIdx.z = 0. */
    float keep_scale; /* Multiplies what dropout keeps. */
    float keep_rate, log2_keep_scale;
    query_note *notes; /* [heads, queries.tokens] */
    bias_parts parts;

    /* T5's fused kernels read none of these. */
    key_set sets[KEY_SETS];
    int set_count;
    int owned_set;                 /* In the keys' backward, which is launched for each set. */
    int group;                     /* How many heads share a key head. */
    float scale, cap, inverse_cap; /* The last two are 0 for no cap. */
};

/* A kernel, and how to launch it. */
struct attention_kernel {
    void (*function)(attention_job);
    int threads;
    size_t shared_bytes;
    int block_tokens; /* How many queries or keys a block owns. */
    int slices;       /* How many blocks share out the features of those tokens' results. */
};

struct attention_kernels {
    attention_kernel forward, queries_backward, keys_backward;
};

/* These take any job. */
attention_kernels portable_attention_kernels(const attention_job &job);

DEVICE int thread_index() { return (int)threadIdx.x; }
DEVICE int clamped(int x, int least, int most) { return max(least, min(most, x)); }

/* One head's features of consecutive tokens. */
template <class T> struct token_rows {
    T *data;
    int64_t stride;
    int count; /* Zero or less when there are none. */

    DEVICE T *row(int index) const { return data + index * stride; }
    DEVICE token_rows from(int first) const { return {row(first), stride, count - first}; }
    DEVICE token_rows from_feature(int first) const { return {data + first, stride, count}; }
};

/* The queries, or the keys, of this block's sequence. */
struct attention_side {
    int first, count;
    uint32_t salt;

    /* dropout_code hashes salt + place * PLACE_STEP, so the sequence's first token index can be
     * part of the salt, where it needs no register of its own. */
    static constexpr uint32_t PLACE_STEP = 0x9e3779b9u;

    DEVICE attention_side(const sequences &all, int row, uint32_t head_salt, bool dropping)
        : first(all.offsets[row]), count(all.offsets[row + 1] - first),
          salt(head_salt +
               (dropping && count > 0 ? (uint32_t)all.token_indices[first] : 0) * PLACE_STEP) {}

    DEVICE uint32_t code(int token) const { return dropout_code(salt, (uint32_t)token); }
};

/* The head (by default blockIdx.y) and sequence (blockIdx.z) of this block. */
struct attention_block {
    int head, row, head_size;
    dropout_salts salts;
    attention_side queries, keys;

    /* A kernel that knows `features` and `dropping` as constants passes those. */
    DEVICE attention_block(const attention_job &job, int features, bool dropping,
                           int which_head = (int)blockIdx.y)
        : head(which_head), row(job.first_row + (int)blockIdx.z), head_size(features),
          salts(dropout_salts_of(job.dropout, (uint32_t)(job.first_head + head))),
          queries(job.queries, row, salts.row, dropping),
          keys(job.keys, row, salts.column, dropping) {}

    template <class T> DEVICE token_rows<T> of_queries(const tensor &t) const {
        return slice<T>(t, queries);
    }
    template <class T> DEVICE token_rows<T> of_keys(const tensor &t) const {
        return slice<T>(t, keys);
    }
    /* These two are indexed by the query, counted from the start of the sequence. */
    DEVICE float *lse(const attention_job &job) const {
        return static_cast<float *>(job.lse.data) + first_statistic(job);
    }
    DEVICE query_note *notes(const attention_job &job) const {
        return job.notes + first_statistic(job);
    }
    DEVICE float *bias_part(const attention_job &job, int block) const {
        return job.parts.of(head, row, queries.first, block);
    }
    /* The head's bias at key - query = distance. */
    DEVICE float bias(const attention_job &job, int distance) const {
        const float *table = static_cast<const float *>(job.bias.data) + head * job.bias.cols;
        return table[job.max_distance + clamped(distance, -job.max_distance, job.max_distance)];
    }
    /* How many keys the queries before `query_end` can see. */
    DEVICE int keys_seen(const attention_job &job, int query_end) const {
        return job.causal ? min(keys.count, query_end) : keys.count;
    }

  private:
    template <class T>
    DEVICE token_rows<T> slice(const tensor &t, const attention_side &side) const {
        return {static_cast<T *>(t.data) + (side.first * t.stride + head * head_size), t.stride,
                side.count};
    }
    DEVICE int64_t first_statistic(const attention_job &job) const {
        return (int64_t)head * job.queries.tokens + queries.first;
    }
};

/* The sum and the maximum over each aligned group of LANES lanes, for all of them. */
template <int LANES> DEVICE float sum_over_lanes(float x) {
    UNROLL for (int mask = 1; mask < LANES; mask *= 2) x += shuffle_xor(x, mask);
    return x;
}
template <int LANES> DEVICE float max_over_lanes(float x) {
    UNROLL for (int mask = 1; mask < LANES; mask *= 2) x = fmaxf(x, shuffle_xor(x, mask));
    return x;
}
