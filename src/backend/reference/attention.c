/* attention.c: the position bias and attention, one query at a time. For plainness each head works
 * on copies in double that come from the heap: the oracle is not held to a memory plan. */
#include "backend/reference/reference.h"

#include "base/memory.h"

#include <math.h>
#include <stdlib.h>

void reference_spread_bias(struct backend *backend, tensor bias, tensor table,
                           const int32_t *buckets) {
    (void)backend;
    for (int64_t h = 0; h < bias.rows; h++)
        for (int64_t i = 0; i < bias.cols; i++)
            tensor_set(bias, h, i, tensor_get(table, buckets[i], h));
}

void reference_spread_bias_backward(struct backend *backend, tensor d_table, tensor d_bias,
                                    const int32_t *buckets) {
    (void)backend;
    for (int64_t h = 0; h < d_bias.rows; h++)
        for (int64_t i = 0; i < d_bias.cols; i++)
            add_to(d_table, buckets[i], h, tensor_get(d_bias, h, i));
}

static int64_t bias_column(tensor bias, int64_t distance) {
    const int64_t max_distance = bias.cols / 2;
    return max_distance + max_of(-max_distance, min_of(distance, max_distance));
}

static double bias_at(tensor bias, int32_t head, int64_t distance) {
    return bias.rows ? tensor_get(bias, head, bias_column(bias, distance)) : 0;
}

/* ---- Dense matrices of doubles ---- */

static tensor new_matrix(int64_t rows, int64_t cols) {
    return tensor_of(memory_new((size_t)(rows * cols), sizeof(double)), DTYPE_F64, rows, cols);
}

static tensor copy_of(tensor x) {
    const tensor copy = new_matrix(x.rows, x.cols);
    tensor_convert(copy, x);
    return copy;
}

static void store_and_free(tensor to, tensor matrix) {
    tensor_convert(to, matrix);
    free(matrix.data);
}

static double *row_of(tensor matrix, int64_t row) {
    return (double *)matrix.data + row * matrix.cols;
}

static double dot_rows(tensor a, int64_t i, tensor b, int64_t j) {
    double sum = 0;
    for (int64_t c = 0; c < a.cols; c++) sum += row_of(a, i)[c] * row_of(b, j)[c];
    return sum;
}

/* a[i] += factor b[j] */
static void add_row(tensor a, int64_t i, double factor, tensor b, int64_t j) {
    for (int64_t c = 0; c < a.cols; c++) row_of(a, i)[c] += factor * row_of(b, j)[c];
}

static double log_sum_exp(const double *x, int64_t count) {
    double largest = -INFINITY, sum = 0;
    for (int64_t j = 0; j < count; j++) largest = fmax(largest, x[j]);
    for (int64_t j = 0; j < count; j++) sum += exp(x[j] - largest);
    return largest + log(sum);
}

/* ---- Training ---- */

/* One head of one sequence. */
struct head {
    const struct attention *a;
    int32_t index;
    struct range queries, keys;
    tensor q, k, v;
};

static struct range tokens_of(const struct sequences *s, int32_t row) {
    const struct range tokens = {s->offsets[row], s->offsets[row + 1] - s->offsets[row]};
    REQUIRE(s->host_offsets[row + 1] == s->offsets[row + 1] && tokens.count <= s->longest);
    return tokens;
}

static tensor part_of(tensor x, struct range tokens, int64_t head, int64_t head_size) {
    return tensor_cols(tensor_rows(x, tokens.first, tokens.count), head * head_size, head_size);
}

static tensor at_queries(const struct head *h, tensor x) {
    return part_of(x, h->queries, h->index, h->a->head_size);
}

static tensor at_keys(const struct head *h, tensor x) {
    return part_of(x, h->keys, h->index, h->a->head_size);
}

static struct head load_head(const struct attention *a, int32_t row, int32_t index) {
    struct head h = {.a = a,
                     .index = index,
                     .queries = tokens_of(&a->queries, row),
                     .keys = tokens_of(&a->keys, row)};
    h.q = copy_of(at_queries(&h, a->q));
    h.k = copy_of(at_keys(&h, a->k));
    h.v = copy_of(at_keys(&h, a->v));
    return h;
}

static void free_head(struct head *h) {
    free(h->q.data);
    free(h->k.data);
    free(h->v.data);
}

static int64_t visible_keys(const struct head *h, int64_t query) {
    return h->a->causal ? min_of(query + 1, h->keys.count) : h->keys.count;
}

static double score_of(const struct head *h, int64_t query, int64_t key) {
    return dot_rows(h->q, query, h->k, key) + bias_at(h->a->bias, h->index, key - query);
}

static double keep_factor(const struct head *h, int64_t query, int64_t key) {
    const struct attention *a = h->a;
    if (!a->dropout.threshold) return 1;
    const uint32_t global_head = (uint32_t)(a->first_head + h->index);
    return dropout_factor(a->dropout, dropout_salts_of(a->dropout, global_head),
                          a->queries.token_indices[h->queries.first + query],
                          a->keys.token_indices[h->keys.first + key]);
}

static void attend_head(const struct head *h) {
    const tensor out = new_matrix(h->q.rows, h->q.cols);
    double *scores = memory_new((size_t)h->keys.count, sizeof *scores);
    for (int64_t i = 0; i < h->queries.count; i++) {
        const int64_t keys = visible_keys(h, i);
        for (int64_t j = 0; j < keys; j++) scores[j] = score_of(h, i, j);
        const double lse = log_sum_exp(scores, keys);
        tensor_set(h->a->lse, h->index, h->queries.first + i, lse);
        for (int64_t j = 0; j < keys; j++)
            add_row(out, i, keep_factor(h, i, j) * exp(scores[j] - lse), h->v, j);
    }
    free(scores);
    store_and_free(at_queries(h, h->a->out), out);
}

static void attend_head_backward(const struct head *h, const struct attention_grads *g,
                                 tensor d_bias) {
    const tensor out = copy_of(at_queries(h, h->a->out)), d_out = copy_of(at_queries(h, g->d_out));
    const tensor d_q = new_matrix(h->q.rows, h->q.cols), d_k = new_matrix(h->k.rows, h->k.cols);
    const tensor d_v = new_matrix(h->v.rows, h->v.cols);
    for (int64_t i = 0; i < h->queries.count; i++) {
        const double lse = tensor_get(h->a->lse, h->index, h->queries.first + i);
        const double mean_d_p = dot_rows(d_out, i, out, i); /* The sum of p d_p over the keys. */
        for (int64_t j = 0; j < visible_keys(h, i); j++) {
            const double p = exp(score_of(h, i, j) - lse), keep = keep_factor(h, i, j);
            const double d_score = p * (keep * dot_rows(d_out, i, h->v, j) - mean_d_p);
            add_row(d_v, j, keep * p, d_out, i);
            add_row(d_q, i, d_score, h->k, j);
            add_row(d_k, j, d_score, h->q, i);
            if (d_bias.rows) add_to(d_bias, h->index, bias_column(d_bias, j - i), d_score);
        }
    }
    store_and_free(at_queries(h, g->d_q), d_q);
    store_and_free(at_keys(h, g->d_k), d_k);
    store_and_free(at_keys(h, g->d_v), d_v);
    free(out.data);
    free(d_out.data);
}

void reference_attend(struct backend *backend, const struct attention *a) {
    (void)backend;
    REQUIRE(a->queries.count == a->keys.count);
    for (int32_t row = 0; row < a->queries.count; row++)
        for (int32_t index = 0; index < a->heads; index++) {
            struct head head = load_head(a, row, index);
            attend_head(&head);
            free_head(&head);
        }
}

void reference_attend_backward(struct backend *backend, const struct attention_grads *g,
                               const struct attention *a) {
    (void)backend;
    const tensor d_bias = copy_of(g->d_bias);
    for (int32_t row = 0; row < a->queries.count; row++)
        for (int32_t index = 0; index < a->heads; index++) {
            struct head head = load_head(a, row, index);
            attend_head_backward(&head, g, d_bias);
            free_head(&head);
        }
    store_and_free(g->d_bias, d_bias);
}

/* ---- Decoding ---- */

/* Copies one head of the rows of the KV cache that a query attends to. */
static tensor gather(const struct cached_attention *a, tensor cache, int64_t query, int32_t head) {
    const tensor rows = new_matrix(a->lengths[query], a->head_size);
    for (int64_t j = 0; j < rows.rows; j++) {
        const int64_t place = a->starts[query] + j;
        const struct range row = {a->block_table ? a->block_table[place] : place, 1};
        tensor_convert(tensor_rows(rows, j, 1), part_of(cache, row, head, a->head_size));
    }
    return rows;
}

static void attend_cached_head(const struct cached_attention *a, int64_t query, int32_t head) {
    const struct range token = {query, 1};
    const tensor q = copy_of(part_of(a->q, token, head, a->head_size));
    const tensor k = gather(a, a->k, query, head), v = gather(a, a->v, query, head);
    const tensor out = new_matrix(1, a->head_size);
    double *scores = memory_new((size_t)k.rows, sizeof *scores);
    for (int64_t j = 0; j < k.rows; j++)
        scores[j] = dot_rows(q, 0, k, j) + bias_at(a->bias, head, j - (k.rows - 1));
    const double lse = log_sum_exp(scores, k.rows);
    for (int64_t j = 0; j < k.rows; j++) add_row(out, 0, exp(scores[j] - lse), v, j);
    store_and_free(part_of(a->out, token, head, a->head_size), out);
    free(scores);
    free(q.data);
    free(k.data);
    free(v.data);
}

void reference_attend_cached(struct backend *backend, const struct cached_attention *a) {
    (void)backend;
    for (int64_t query = 0; query < a->q.rows; query++) {
        REQUIRE(a->lengths[query] >= 1 && a->lengths[query] <= a->longest);
        for (int32_t head = 0; head < a->heads; head++) attend_cached_head(a, query, head);
    }
}
