/* ops.h: everything that a back end computes.
 *
 * Ops are eager and run in order, perhaps after the call returns: `finish` waits and reports the
 * first failure. They allocate nothing, use no floating-point atomics and repeat bit for bit.
 * Tensors and int32 arrays are in the back end's memory unless marked "host"; the structs and lists
 * that describe them are in host memory and may be reused as soon as the call returns. A tensor may
 * be empty, of any width, and a strided view unless marked "dense". Outputs come first.
 *
 * "compute" is the type of matmul operands and activations. "accum" is the accumulation type, fp32
 * or fp64; all arithmetic has at least its precision. */
#pragma once
#include "backend/panels.h"
#include "base/dropout.h"
#include "base/status.h"
#include "base/tensor.h"

struct backend;

/* A micro-batch's sequences, packed end to end without padding. A sequence may be empty. */
struct sequences {
    int32_t count, tokens, longest;
    const int32_t *offsets;      /* [count + 1]: the first token of each sequence. */
    const int32_t *host_offsets; /* The same, in host memory. */
    /* [tokens]: each token's index in the global batch; consecutive within a sequence. */
    const int32_t *token_indices;
};

/* Dropout over [tokens, features]: rows by `token_indices`, columns from first_feature on. */
struct mask {
    struct dropout dropout;
    const int32_t *token_indices; /* With dropout.threshold 0, may be NULL; scale is unused. */
    int32_t first_feature;
};

/* An fp8 copy of a compute tensor x, in that precision alone: values = scale x, saturating, and
 * maximum = max(maximum, |x|), passing over NaN. An op that has one among its arguments makes it
 * of a result as that is stored, unless `values` is empty. */
struct cast {
    tensor values;  /* e4m3, or e5m2 for a gradient; dense */
    tensor maximum; /* accum [1, 1] */
    double scale;   /* A power of two, or 0. */
};

/* c = alpha op(a) op(b), plus c when accumulating. An inner size of 0 gives zeros. */
struct matmul {
    tensor c; /* compute or accum */
    /* compute; or both fp8 with transpose_b alone, b in e4m3, every row of all three aligned to 16
     * bytes, and c.cols and the inner size multiples of 16. With transpose_b alone, b may be
     * packed. */
    tensor a, b;
    bool transpose_a, transpose_b, accumulate;
    double alpha;
};

static inline int64_t matmul_inner(const struct matmul *m) {
    return m->transpose_a ? m->a.rows : m->a.cols;
}

/* A head's part of `multiply_heads`. */
static inline struct matmul matmul_of_head(const struct matmul *m, int32_t heads, int64_t head) {
    const int64_t c = m->c.cols / heads, a = m->a.cols / heads, b = m->b.rows / heads;
    struct matmul part = *m;
    part.c = tensor_cols(m->c, head * c, c);
    part.a = tensor_cols(m->a, head * a, a);
    part.b = tensor_rows(m->b, head * b, b);
    return part;
}

/* The residual addition, fused with the next RMSNorm:
 *     residual = previous + dropout(sublayer_out)
 *     normed = (scale_offset + scale) * residual / sqrt(mean(residual^2) + epsilon)
 * The same residual always gives the same bits of `normed`, with or without a sublayer_out. */
struct residual_norm {
    tensor normed;       /* compute [tokens, width] */
    tensor residual;     /* accum; may be `previous` */
    tensor inverse_rms;  /* accum, dense [tokens, 1] */
    tensor previous;     /* accum; counts as zeros when it has no rows */
    tensor sublayer_out; /* compute or accum; with no rows, the residual is just `previous` */
    tensor scale;        /* accum [1, width] */
    double epsilon;
    struct mask mask;
    struct cast normed_cast;
    double scale_offset;
};

/* d_residual += the gradient through the norm;  d_sublayer_out = dropout(d_residual) */
struct residual_norm_grads {
    tensor d_sublayer_out; /* compute; may be `d_normed` */
    tensor d_residual;     /* accum */
    tensor d_scale;        /* accum; accumulates */
    tensor d_normed;       /* compute */
    struct cast d_sublayer_out_cast;
};

/* RMSNorm in place, of each group of scale.cols features by itself, such as a head:
 *     x = (scale_offset + scale) * x / sqrt(mean(x^2) + epsilon) */
struct rms_norm {
    tensor x; /* compute or accum [tokens, groups * width] */
    /* For the backward. The forward accepts these two without data. */
    tensor input;       /* Like x, which it receives as it was. */
    tensor inverse_rms; /* accum, dense [tokens, groups] */
    tensor scale;       /* accum [1, width] */
    double scale_offset, epsilon;
};

/* Rotary positions, in place. At position p, features j and j + head_size / 2 of each head turn by
 * the angle rate p base^(-2 j / head_size): (u, v) becomes (u cos - v sin, v cos + u sin). The
 * backward is the same with the opposite rate. */
struct rotation {
    tensor x; /* compute [tokens, heads * head_size] */
    /* A token's position counts within its sequence; or, if this is not NULL, is lengths[t] - 1. */
    struct sequences sequences;
    const int32_t *lengths;
    int32_t head_size; /* Even. */
    double base, rate;
};

enum activation { ACTIVATION_RELU, ACTIVATION_GELU_TANH, ACTIVATION_GELU_ERF, ACTIVATION_SILU };

/* hidden = dropout(f(input)); gated, dropout(f(left half of input) * right half). All compute. */
struct hidden_layer {
    tensor hidden; /* [tokens, width]; may be `input` for ungated ReLU, in the backward too */
    tensor input;  /* [tokens, width], or [tokens, 2 width] when gated */
    enum activation activation;
    bool gated;
    struct mask mask;
    /* For fp16, and zeros otherwise. The input and the hidden vector are both stored divided by
     * 2^scale_exponent; their gradients are those of the true values. The forward sets `overflowed`
     * (accum [1, 1]) to 1 if a stored value of either is infinite, and else leaves it alone. */
    int32_t scale_exponent;
    tensor overflowed;
    struct cast cast; /* Of `hidden` in the forward, and of d_input in the backward. */
};

/* The top-1 routing of a Switch MoE layer. A slot is a row of the experts' inputs and outputs,
 * which are sorted by expert. */
struct routing {
    tensor probabilities; /* accum, dense [tokens, experts] */
    tensor lse;           /* accum, dense [tokens, 1]: Z, the logsumexp (LSE) of the logits */
    int32_t *choices;     /* [tokens]: the expert of the largest logit, the lowest among equals */
    const int32_t *slots; /* [tokens]: or -1, for a token that no expert serves */
    const int32_t *tokens_in_slots; /* [slots]: or -1, for a slot that only pads a matmul */
};

/* For a token with probabilities p, in a sequence whose n tokens choose expert e counts[e]
 * times, loss = balance_weight experts / n^2 sum(counts p) + z_weight Z^2. d_logits is the gradient
 * of loss_scale loss + d_gates[slot] p[choice]. A token with no slot lacks the second term. Both
 * results are 0 for a token whose sequence is negative. */
struct routing_grads {
    tensor d_logits;       /* compute [tokens, experts] */
    tensor losses;         /* accum, dense [tokens, 1] */
    tensor d_gates;        /* accum, dense [slots, 1] */
    const int32_t *rows;   /* [tokens]: each token's sequence */
    const int32_t *counts; /* [sequences, experts] */
    double balance_weight, z_weight, loss_scale;
};

/* A query sees the keys with -before <= key - query <= after. Neither is negative. */
struct window {
    bool is_limited; /* If not, it sees all. */
    int32_t before, after;
};

/* Further keys under the same softmax, which no mask or window hides: LongT5's global tokens, or
 * the encoder's keys in T5Gemma 2's decoder. */
struct side_keys {
    tensor k, v; /* compute [keys.tokens, key heads * head_size] */
    /* As many sequences as the queries have, or 0 for no side keys. Needs no token_indices: for
     * dropout, a sequence's side keys count from the index of its first query. */
    struct sequences keys;
    /* Has no rows, or the shape of the attention's own bias. Its distances count blocks of queries:
     * key - min(query / block_size, the sequence's last side key). */
    tensor bias;
    int32_t block_size;
};

/* For each sequence and head: out = dropout(softmax(capped(scale q k') + bias)) v. Queries that see
 * no keys give zeros, and keys that no query sees get zero gradients. The dropout mask is indexed
 * by the queries' and the keys' token_indices, and salted by the global head. */
struct attention {
    tensor out;     /* compute [queries.tokens, heads * head_size] */
    tensor lse;     /* accum, dense [heads, queries.tokens]: for the backward, in any encoding */
    tensor q, k, v; /* compute; k and v are [keys.tokens, key heads * head_size] */
    /* accum, dense [heads, 2 D + 1], read at D + clamp(key - query, -D, D). D is the maximum
     * distance, and positions count within a sequence. It has no rows if there is no bias. */
    tensor bias;
    struct sequences queries, keys; /* The same count. */
    int32_t heads, head_size, first_head;
    bool causal; /* Hides keys after the query, whatever the window. */
    struct dropout dropout;

    /* Zeros from here on give T5's attention; backend/attention.h resolves them. */
    double scale;      /* 0 for 1. */
    double cap;        /* capped(x) = cap tanh(x / cap); 0 for capped(x) = x. */
    int32_t key_heads; /* Divides `heads`: head h reads h / (heads / key_heads). 0 for `heads`. */
    struct window window;
    struct side_keys side;
};

struct attention_grads {
    tensor d_q, d_k, d_v; /* compute; overwritten */
    tensor d_bias;        /* like the bias; accumulates */
    tensor d_out;         /* compute */
    /* Like d_k, d_v and d_bias. */
    tensor d_side_k, d_side_v, d_side_bias;
};

/* Where the queries of a decoding step find their keys in a KV cache. Key j of query i is row
 * starts[i] + j, or block_table[starts[i] + j] when there is a block table. */
struct cache_lookup {
    const int32_t *starts, *lengths; /* [queries]; lengths are 1 to `longest` */
    const int32_t *block_table;      /* or NULL */
    int32_t longest;
};

struct cached_keys {
    tensor k, v; /* compute [cache rows, key_heads * head_size]; with no rows, there are no keys */
    struct cache_lookup lookup;
};

/* Runs of queries that have the same source keys: the beams of a row. Group g is the queries from
 * offsets[g] up to offsets[g + 1]. It may be empty, and every query is in one. */
struct query_groups {
    const int32_t *offsets; /* [count + 1]; NULL, with zeros, if each query is a group */
    int32_t count, largest;
};

/* Decoding, with no dropout. Each query has one softmax over the keys of its own past, those of
 * its source, or both. A score is t = scale q.k, then cap tanh(t / cap), then plus the bias. */
struct cached_attention {
    tensor out, q; /* compute [queries, heads * head_size] */
    /* The query stands at its last own key, so key j is at distance j - (lengths[i] - 1). */
    struct cached_keys own;
    /* compute [queries, key_heads * head_size], or with no rows. Each query's last own key and its
     * value, which the op writes to the cache. No other query may have that row of the cache. */
    tensor new_k, new_v;
    tensor bias;               /* Of own keys, as in `struct attention`; it may have no rows. */
    int32_t window;            /* A query sees only its last `window` own keys; 0 for all. */
    struct cached_keys source; /* With no block table. */
    struct query_groups groups;
    /* Head h reads key head h / (heads / key_heads), which divides exactly; 0 for `heads`. */
    int32_t heads, key_heads, head_size;
    double scale, cap; /* 0 for none. */
};

static inline int32_t cached_key_heads(const struct cached_attention *a) {
    return a->key_heads ? a->key_heads : a->heads;
}

/* Whether all heads read only one key head of the source, which is also the value. */
static inline bool cached_is_absorbed(const struct cached_attention *a) {
    const tensor k = a->source.k, v = a->source.v;
    return !a->own.k.rows && a->key_heads == 1 && k.data == v.data && k.stride == v.stride;
}

/* The first of a query's own keys that the window lets it see. Its lists must be in host memory. */
static inline int32_t cached_first_key(const struct cached_attention *a, int64_t query) {
    return a->window ? (int32_t)max_of(0, a->own.lookup.lengths[query] - a->window) : 0;
}

/* The row of the cache that holds a query's key. The lists must be in host memory. */
static inline int64_t cached_row(const struct cache_lookup *lookup, int64_t query, int64_t key) {
    const int64_t place = lookup->starts[query] + key;
    return lookup->block_table ? lookup->block_table[place] : place;
}

/* Of the n positions that count in a sequence: the first; each feature's largest, the first among
 * equals; the sum over n, or over the root of n; the mean weighted by position + 1; or the last.
 * With no position, all give zeros. */
enum pooling {
    POOLING_FIRST,
    POOLING_MAX,
    POOLING_MEAN,
    POOLING_MEAN_SQRT,
    POOLING_WEIGHTED,
    POOLING_LAST,
    POOLING_COUNT
};
struct pooled_sequences {
    tensor x;               /* compute [tokens, width] */
    const int32_t *offsets; /* [sequences]: the first token of each. */
    const int32_t *ranges;  /* [sequences, 2]: the first position that counts, and n. */
    enum pooling mode;
};

/* y = f(x + bias), for each row. To normalize is to divide by max(its length, the least). */
enum vector_function { VECTOR_IDENTITY, VECTOR_TANH, VECTOR_NORMALIZE };
#define VECTOR_LEAST_LENGTH 1e-12
struct vector_map {
    tensor x;    /* accum [vectors, width] */
    tensor bias; /* accum [1, width], or with no rows */
    enum vector_function function;
};

/* Ops that are issued again and again with the same arguments. It begins as zeros. */
struct graph {
    bool has_run;
    void *captured; /* The back end's, which frees it at its own end. */
};

/* What `summarize_logits` says of one token's logits on one tensor-parallel rank. */
enum {
    SUMMARY_MAX,     /* The largest logit; -infinity when the rank holds none. */
    SUMMARY_EXP_SUM, /* The sum of exp(logit - largest). */
    SUMMARY_LABEL,   /* The label's logit; 0 when another rank holds it, or there is no label. */
    SUMMARY_SUM,     /* The sum of the logits. */
    SUMMARY_COUNT
};

/* With Z = logsumexp over the whole vocabulary of V entries, p = softmax, and t the label's one-hot
 * vector times (1 - smoothing) plus smoothing / V:
 *     cross-entropy = Z - label's logit         objective = Z - sum(t logits) + z_loss Z^2
 *     d_logits = weight ((1 + 2 z_loss Z) p - t)
 * All three are 0 for a token whose label is negative. */
enum { LOSS_CROSS_ENTROPY, LOSS_OBJECTIVE, LOSS_COUNT };
struct token_loss {
    tensor losses; /* accum, dense [tokens, LOSS_COUNT] */
    /* compute; may share the logits' memory when the types agree. Columns past the logits' become
     * 0. It has no rows when only the losses are wanted. */
    tensor d_logits;
    tensor logits;    /* accum [tokens, this rank's entries] */
    tensor summaries; /* accum, dense [ranks * tokens, SUMMARY_COUNT], rank by rank */
    const int32_t *labels;
    int32_t first_id, vocab_size, ranks;
    double smoothing, z_loss, weight;
    double cap; /* If the logits have been through cap_logits, d_logits goes back through it. */
};

/* The best.cols largest logits of each row, largest first and the lowest id first among equals.
 * Entries for which no logit is left get -infinity and id -1. NaN is never chosen. */
struct top_k {
    tensor best, ids; /* accum, and int32: first_id + column */
    tensor summary;   /* What summarize_logits gives for all columns with no labels; or empty. */
    tensor logits;
    tensor floors; /* Only logits above the row's floor count. A column, or empty for -infinity. */
    int32_t first_id, choosable; /* Only so many columns are ranked. */
};

enum { MOST_FUSED_PICKS = 64 };

/* What `multiply`, `summarize_logits`, `take_logits` and `top_logits` give in turn, with no labels
 * or floors, and without storing the logits. */
struct logit_picking {
    tensor summary, taken, best, ids; /* `best` has 1 to MOST_FUSED_PICKS columns. */
    struct matmul head;               /* With a packed b, and no c. */
    double cap;                       /* Logits become cap tanh(logit / cap); 0 for none. */
    int32_t first_id;
    int32_t entries, choosable; /* The columns that are summarized, and those that are ranked. */
    const int32_t *taken_rows, *taken_ids; /* The rows ascend. */
};

/* One parameter's local shard, for the optimizers. All its tensors are dense, and accum but
 * for `value`. Those that an optimizer does not use are empty. */
struct update {
    tensor master;
    tensor value; /* compute: receives a copy of the new master; empty if it is the master */
    tensor grad;
    tensor m, v;
    /* Adafactor's factors, [1, rows] and [1, cols] of the whole parameter, used in place of `v`;
     * and this step's sums of squared gradients, of the same shapes. */
    tensor row, column, row_sums, column_sums;
    int64_t first_row, first_col; /* Where the shard lies in the whole parameter. */
    int64_t whole_count;          /* Elements of the whole parameter. */
    bool decays;
};

/* Every gradient is first multiplied by grad_scale: g = grad_scale * grad. A parameter that decays
 * is multiplied by 1 - learning_rate * weight_decay before its step is subtracted. */
struct update_rule {
    double grad_scale, learning_rate, weight_decay;
    double beta1, beta2;                      /* Adafactor has no beta1, and a beta2 that grows. */
    double epsilon, correction1, correction2; /* AdamW's; the corrections are 1 - beta^t. */
    bool scale_by_parameter;                  /* Adafactor's. */
};

#define ADAFACTOR_FLOOR 1e-30      /* Added to every squared gradient. */
#define ADAFACTOR_LEAST_SCALE 1e-3 /* The floor of a parameter's root mean square. */

/* The largest sizes that ops will be given. */
struct workload {
    int64_t tokens, sequences, longest; /* Of a micro-batch. MoE slots count as tokens. */
    int64_t heads, head_size, max_distance;
    bool has_side_keys; /* At most `longest` of them in a sequence. */
    int64_t width;      /* Of any activation but the logits. */
    int64_t vocab; /* Columns of the logits. No parameter has a side over both this and `width`. */
    int64_t packed_inner; /* Of a matmul with packed weights. */
    int64_t cached_head_size;
};

struct backend_ops {
    /* ---- Life and memory ---- */

    void (*destroy)(struct backend *);
    /* The bytes of backend->scratch that ops within `workload` need. Touches no device. */
    size_t (*scratch_bytes)(const struct backend *, const struct workload *workload);
    /* Memory aligned to 256 bytes, or NULL. `pinned` asks for host memory that copies fast. */
    void *(*allocate)(struct backend *, size_t bytes, bool pinned);
    void (*release)(struct backend *, void *memory, bool pinned);
    /* The host's side must be left alone until `finish`. */
    void (*upload)(struct backend *, void *to, const void *host, size_t bytes);
    void (*download)(struct backend *, void *host, const void *from, size_t bytes);
    status (*finish)(struct backend *);

    /* ---- Layers ---- */

    /* x is dense, of any type. */
    void (*zero)(struct backend *, tensor x);
    /* y = dropout(x). Each is compute or accum, and they may be one tensor. */
    void (*convert)(struct backend *, tensor y, tensor x, struct mask mask);
    /* y += dropout(x). Both are compute, or both accum. */
    void (*add)(struct backend *, tensor y, tensor x, struct mask mask);
    /* `transposed` makes it of x', in e4m3, for an x that is dense and aligned to 16 bytes, with
     * sides that are multiples of 16. */
    void (*cast)(struct backend *, const struct cast *, tensor x, bool transposed);
    void (*multiply)(struct backend *, const struct matmul *);
    /* Writes host rows (accum) into packed weights that began as zeros. Only a back end whose
     * `packed` type is panels has it. */
    void (*pack_weights)(struct backend *, tensor panels, int64_t first_row, tensor rows);
    /* y[t] = table[ids[t] - first_id], or zeros where the table has no such row. Both are compute,
     * or the table is packed. */
    void (*embed)(struct backend *, tensor y, tensor table, const int32_t *ids, int32_t first_id);
    /* Adds d_y (compute) into d_table (accum). `order` lists the tokens by id, then by position. */
    void (*embed_backward)(struct backend *, tensor d_table, tensor d_y, const int32_t *ids,
                           const int32_t *order, int32_t first_id);
    /* x[t] = factor x[t], or zeros where ids[t] is cleared_id. x is compute. */
    void (*scale_tokens)(struct backend *, tensor x, double factor, const int32_t *ids,
                         int32_t cleared_id);
    void (*residual_norm)(struct backend *, const struct residual_norm *);
    /* Reads only residual, inverse_rms, the scale and mask of the forward's arguments. */
    void (*residual_norm_backward)(struct backend *, const struct residual_norm_grads *,
                                   const struct residual_norm *);
    void (*rms_norm)(struct backend *, const struct rms_norm *);
    /* Turns d_x (compute) from the result's gradient into the input's. d_scale (accum) accumulates,
     * unless it has no rows. Of the forward's x it needs only the shape. */
    void (*rms_norm_backward)(struct backend *, tensor d_x, tensor d_scale,
                              const struct rms_norm *);
    void (*rotate)(struct backend *, const struct rotation *);
    void (*activate)(struct backend *, const struct hidden_layer *);
    /* Reads the forward's input, not its hidden. Ungated, d_input may be d_hidden. */
    void (*activate_backward)(struct backend *, tensor d_input, tensor d_hidden,
                              const struct hidden_layer *);
    /* Expands the position bias: bias[h, i] = table[buckets[i], h]. Both are accum and dense. */
    void (*spread_bias)(struct backend *, tensor bias, tensor table, const int32_t *buckets);
    /* Adds d_bias[h, i] into d_table[buckets[i], h]. */
    void (*spread_bias_backward)(struct backend *, tensor d_table, tensor d_bias,
                                 const int32_t *buckets);
    void (*attend)(struct backend *, const struct attention *);
    void (*attend_backward)(struct backend *, const struct attention_grads *,
                            const struct attention *);

    /* ---- MoE (Switch) layers ---- */

    /* y = x (1 + amplitude dropout_noise), with the mask's codes whatever its threshold. Both are
     * compute, and they may be one tensor. */
    void (*jitter)(struct backend *, tensor y, tensor x, struct mask mask, double amplitude);
    /* Turns the logits in `probabilities` into their softmax, and writes lse and choices. A
     * choice is an expert even when the logits are not finite. */
    void (*route)(struct backend *, const struct routing *);
    void (*route_backward)(struct backend *, const struct routing_grads *, const struct routing *);
    /* y[t] = p[t, choice] x[slot], or zeros with no slot. Both are compute, or both accum. */
    void (*combine)(struct backend *, tensor y, tensor x, const struct routing *);
    /* For a slot's token t, d_x[slot] = p[t, choice] d_y[t] and d_gates[slot] = d_y[t] . x[slot];
     * zeros for a slot with no token. d_x and d_y are compute, and x is as in the forward. */
    void (*combine_backward)(struct backend *, tensor d_x, tensor d_gates, tensor d_y, tensor x,
                             const struct routing *);

    /* ---- Embedders. All but the tokens' x are accum, with a row for each sequence ---- */

    void (*pool)(struct backend *, tensor y, const struct pooled_sequences *);
    /* Adds to d_x, which has a row for each token. */
    void (*pool_backward)(struct backend *, tensor d_x, tensor d_y,
                          const struct pooled_sequences *);
    void (*map_vectors)(struct backend *, tensor y, const struct vector_map *);
    /* Turns d from y's gradient into x's, and adds its rows to d_bias unless that has none. */
    void (*map_vectors_backward)(struct backend *, tensor d, tensor d_bias,
                                 const struct vector_map *);

    /* ---- Loss ---- */

    /* logits = cap tanh(logits / cap), in accum. */
    void (*cap_logits)(struct backend *, tensor logits, double cap);
    /* summary is accum, dense [tokens, SUMMARY_COUNT]. Column c of the logits (accum) is entry
     * first_id + c. `labels` may be NULL. */
    void (*summarize_logits)(struct backend *, tensor summary, tensor logits, const int32_t *labels,
                             int32_t first_id);
    void (*token_loss)(struct backend *, const struct token_loss *);
    /* totals[0, c] += the sum of column c of x. totals is fp64; x is accum, and a few columns. */
    void (*sum_columns)(struct backend *, tensor totals, tensor x);

    /* ---- Optimizers: each takes many tensors, so that a GPU needs few launches ---- */

    /* squares[0, i] = the sum of squares of tensors[i] (accum, dense). squares is fp64. */
    void (*sum_squares)(struct backend *, tensor squares, const tensor *tensors, int count);
    /* m = beta1 m + (1 - beta1) g;  v = beta2 v + (1 - beta2) g^2
     * master -= learning_rate (m / correction1) / (sqrt(v / correction2) + epsilon) */
    void (*adamw)(struct backend *, const struct update *, int count, const struct update_rule *);
    /* Like sum_squares of the gradients. For factored updates, the same pass writes the shard's
     * sums of grad^2 along each of its rows and columns into row_sums and column_sums, and leaves
     * other shards' entries alone. It comes before clipping, so grad_scale is not yet known. */
    void (*adafactor_sums)(struct backend *, tensor squares, const struct update *, int count);
    /* Factored, moves all of row towards grad_scale^2 row_sums / cols + floor by 1 - beta2, and
     * column likewise. Otherwise moves v towards g^2 + floor. Then squares[0, i] (fp64) = the
     * shard's sum of U^2:
     *     U = g / sqrt(v), or (g / sqrt(row / mean(row))) / sqrt(column), which cannot underflow */
    void (*adafactor_moments)(struct backend *, tensor squares, const struct update *, int count,
                              const struct update_rule *);
    /* master -= learning_rate a U / max(1, rms(U)), where a = max(least scale, rms(master)) under
     * scale_by_parameter and else 1. Rows 0 and 1 of `squares` (fp64) hold the whole parameters'
     * sums of U^2 and of master^2. Row 1 then becomes the shard's sum of the new master^2. */
    void (*adafactor_step)(struct backend *, const struct update *, int count,
                           const struct update_rule *, tensor squares);

    /* ---- Decoding ---- */

    /* Writes to the KV cache: cache[rows[t]] = x[t], for distinct rows. Both compute. */
    void (*scatter_rows)(struct backend *, tensor cache, tensor x, const int32_t *rows);
    /* One matmul for each head, of that head's share of the columns of c and a, and of the rows of
     * b. No size is 0 but the rows of c, and there is no transpose_a. If b is packed, it is fp32
     * and a head has whole panels of it. */
    void (*multiply_heads)(struct backend *, const struct matmul *, int32_t heads);
    /* Runs the ops that issue(context) calls. A back end may record them once and then replay that,
     * so for one graph they must always have the same arguments, and neither copy nor wait. Call it
     * directly and not through OP, which would count their time twice. */
    void (*replay)(struct backend *, struct graph *, void (*issue)(void *), void *context);
    void (*attend_cached)(struct backend *, const struct cached_attention *);
    /* For distinct pairs, taken[0, i] = logits[rows[i], ids[i] - first_id], which then becomes
     * -infinity; or 0 where the logits have no such column. Both accum. */
    void (*take_logits)(struct backend *, tensor taken, tensor logits, const int32_t *rows,
                        const int32_t *ids, int32_t first_id);
    void (*top_logits)(struct backend *, const struct top_k *);
    /* Only a back end that packs weights has it. */
    void (*pick_logits)(struct backend *, const struct logit_picking *);
};
