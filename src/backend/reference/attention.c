/* attention.c: the position bias and attention, one query at a time. For plainness each head works
 * on copies in double that come from the heap: the oracle is not held to a memory plan. */
#include "backend/reference/reference.h"

#include "backend/attention.h"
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

static struct range tokens_of(const struct sequences *s, int32_t row) {
    const struct range tokens = {s->offsets[row], s->offsets[row + 1] - s->offsets[row]};
    REQUIRE(s->host_offsets[row + 1] == s->offsets[row + 1] && tokens.count <= s->longest);
    return tokens;
}

static tensor part_of(tensor x, struct range tokens, int64_t head, int64_t head_size) {
    return tensor_cols(tensor_rows(x, tokens.first, tokens.count), head * head_size, head_size);
}

/* One key head of a sequence's own keys, or of its side keys. */
struct key_set {
    bool is_side;
    struct range tokens;
    tensor k, v, d_k, d_v;
    tensor bias, d_bias;
};

enum { OWN_KEYS, SIDE_KEYS, KEY_SETS };

/* One head of one sequence. */
struct head {
    const struct attention *a;
    int32_t index;
    struct range queries;
    tensor q;
    struct key_set sets[KEY_SETS];
};

static tensor at_queries(const struct head *h, tensor x) {
    return part_of(x, h->queries, h->index, h->a->head_size);
}

static tensor at_keys(const struct head *h, const struct key_set *s, tensor x) {
    if (s->tokens.count == 0) return tensor_of(NULL, DTYPE_F64, 0, h->a->head_size);
    return part_of(x, s->tokens, h->index / attention_group(h->a), h->a->head_size);
}

static struct range visible_keys(const struct head *h, const struct key_set *s, int64_t query) {
    if (s->is_side) return (struct range){0, s->tokens.count};
    return window_keys(attention_reach(h->a), (struct range){query, 1}, s->tokens.count);
}

/* One query and a key that it sees. */
struct pair {
    const struct key_set *set;
    int64_t key, distance;
    double score, slope; /* The slope is the score's derivative by q k'. */
    double keep;
};

static double keep_factor(const struct head *h, const struct key_set *s, int64_t query,
                          int64_t key) {
    const struct attention *a = h->a;
    if (!a->dropout.threshold) return 1;
    const int32_t *rows = a->queries.token_indices + h->queries.first;
    struct dropout_salts salts = dropout_salts_of(a->dropout, (uint32_t)(a->first_head + h->index));
    if (s->is_side) salts.column = dropout_side_salt(salts);
    return dropout_factor(a->dropout, salts, rows[query],
                          s->is_side ? rows[0] + key
                                     : a->keys.token_indices[s->tokens.first + key]);
}

static struct pair pair_of(const struct head *h, const struct key_set *s, int64_t query,
                           int64_t key) {
    const struct attention *a = h->a;
    struct pair p = {s, key, key - query, .slope = attention_scale(a)};
    p.score = p.slope * dot_rows(h->q, query, s->k, key);
    if (a->cap != 0) {
        const double bent = tanh(p.score / a->cap);
        p.score = a->cap * bent;
        p.slope *= 1 - square(bent);
    }
    if (s->is_side && s->bias.rows)
        p.distance = key - side_position(&a->side, query, s->tokens.count);
    p.score += bias_at(s->bias, h->index, p.distance);
    p.keep = keep_factor(h, s, query, key);
    return p;
}

/* Lists a query's pairs, and returns their number. */
static int64_t list_pairs(struct pair *pairs, const struct head *h, int64_t query) {
    int64_t count = 0;
    for (const struct key_set *s = h->sets; s < h->sets + KEY_SETS; s++) {
        const struct range keys = visible_keys(h, s, query);
        for (int64_t j = 0; j < keys.count; j++)
            pairs[count++] = pair_of(h, s, query, keys.first + j);
    }
    return count;
}

static size_t key_count(const struct head *h) {
    return (size_t)(h->sets[OWN_KEYS].tokens.count + h->sets[SIDE_KEYS].tokens.count);
}

static void attend_head(const struct head *h) {
    const tensor out = new_matrix(h->q.rows, h->q.cols);
    struct pair *pairs = memory_new(key_count(h), sizeof *pairs);
    double *scores = memory_new(key_count(h), sizeof *scores);
    for (int64_t i = 0; i < h->queries.count; i++) {
        const int64_t count = list_pairs(pairs, h, i);
        for (int64_t j = 0; j < count; j++) scores[j] = pairs[j].score;
        const double lse = log_sum_exp(scores, count);
        tensor_set(h->a->lse, h->index, h->queries.first + i, lse);
        for (const struct pair *p = pairs; p < pairs + count; p++)
            add_row(out, i, p->keep * exp(p->score - lse), p->set->v, p->key);
    }
    free(scores);
    free(pairs);
    store_and_free(at_queries(h, h->a->out), out);
}

static void attend_head_backward(const struct head *h, const struct attention_grads *g) {
    const tensor out = copy_of(at_queries(h, h->a->out)), d_out = copy_of(at_queries(h, g->d_out));
    const tensor d_q = new_matrix(h->q.rows, h->q.cols);
    struct pair *pairs = memory_new(key_count(h), sizeof *pairs);
    for (int64_t i = 0; i < h->queries.count; i++) {
        const double lse = tensor_get(h->a->lse, h->index, h->queries.first + i);
        const double mean_d_p = dot_rows(d_out, i, out, i); /* The sum of p d_p over the keys. */
        const int64_t count = list_pairs(pairs, h, i);
        for (const struct pair *p = pairs; p < pairs + count; p++) {
            const struct key_set *s = p->set;
            const double weight = exp(p->score - lse);
            const double d_score = weight * (p->keep * dot_rows(d_out, i, s->v, p->key) - mean_d_p);
            add_row(s->d_v, p->key, p->keep * weight, d_out, i);
            add_row(d_q, i, p->slope * d_score, s->k, p->key);
            add_row(s->d_k, p->key, p->slope * d_score, h->q, i);
            if (s->bias.rows)
                add_to(s->d_bias, h->index, bias_column(s->bias, p->distance), d_score);
        }
    }
    store_and_free(at_queries(h, g->d_q), d_q);
    free(pairs);
    free(out.data);
    free(d_out.data);
}

static void load_keys(const struct head *h, struct key_set *s, tensor k, tensor v) {
    s->k = copy_of(at_keys(h, s, k));
    s->v = copy_of(at_keys(h, s, v));
    s->d_k = new_matrix(s->k.rows, s->k.cols);
    s->d_v = new_matrix(s->v.rows, s->v.cols);
}

/* Runs the heads that share a key head, from h.index on: forward if there are no gradients. */
static void attend_group(struct head h, const struct attention_grads *g) {
    const struct attention *a = h.a;
    load_keys(&h, &h.sets[OWN_KEYS], a->k, a->v);
    load_keys(&h, &h.sets[SIDE_KEYS], a->side.k, a->side.v);
    for (struct head each = h; each.index < h.index + attention_group(a); each.index++) {
        each.q = copy_of(at_queries(&each, a->q));
        if (g)
            attend_head_backward(&each, g);
        else
            attend_head(&each);
        free(each.q.data);
    }
    for (const struct key_set *s = h.sets; s < h.sets + KEY_SETS; s++) {
        if (g) tensor_convert(at_keys(&h, s, s->is_side ? g->d_side_k : g->d_k), s->d_k);
        if (g) tensor_convert(at_keys(&h, s, s->is_side ? g->d_side_v : g->d_v), s->d_v);
        free(s->k.data);
        free(s->v.data);
        free(s->d_k.data);
        free(s->d_v.data);
    }
}

static void attend_all(const struct attention *a, const struct attention_grads *g, tensor d_bias,
                       tensor d_side_bias) {
    const bool has_side_keys = attention_has_side_keys(a);
    REQUIRE(a->queries.count == a->keys.count);
    REQUIRE(!has_side_keys || a->side.keys.count == a->keys.count);
    REQUIRE(!a->side.bias.rows || a->side.bias.cols == a->bias.cols);
    REQUIRE(!a->key_heads || a->heads % a->key_heads == 0);
    struct head h = {.a = a,
                     .sets = {{.bias = a->bias, .d_bias = d_bias},
                              {.is_side = true, .bias = a->side.bias, .d_bias = d_side_bias}}};
    for (int32_t row = 0; row < a->queries.count; row++) {
        h.queries = tokens_of(&a->queries, row);
        h.sets[OWN_KEYS].tokens = tokens_of(&a->keys, row);
        if (has_side_keys) h.sets[SIDE_KEYS].tokens = tokens_of(&a->side.keys, row);
        for (h.index = 0; h.index < a->heads; h.index += attention_group(a)) attend_group(h, g);
    }
}

void reference_attend(struct backend *backend, const struct attention *a) {
    (void)backend;
    attend_all(a, NULL, (tensor){0}, (tensor){0});
}

void reference_attend_backward(struct backend *backend, const struct attention_grads *g,
                               const struct attention *a) {
    (void)backend;
    const tensor d_bias = copy_of(g->d_bias), d_side_bias = copy_of(g->d_side_bias);
    attend_all(a, g, d_bias, d_side_bias);
    store_and_free(g->d_bias, d_bias);
    store_and_free(g->d_side_bias, d_side_bias);
}

/* ---- Decoding ---- */

void reference_store_new_keys(const struct cached_attention *a) {
    for (int64_t query = 0; query < a->new_k.rows; query++) {
        const int64_t row = cached_row(&a->own.lookup, query, a->own.lookup.lengths[query] - 1);
        tensor_convert(tensor_rows(a->own.k, row, 1), tensor_rows(a->new_k, query, 1));
        tensor_convert(tensor_rows(a->own.v, row, 1), tensor_rows(a->new_v, query, 1));
    }
}

static int64_t cached_length(const struct cached_keys *keys, int64_t query) {
    if (keys->k.rows == 0) return 0;
    REQUIRE(keys->lookup.lengths[query] >= 1 &&
            keys->lookup.lengths[query] <= keys->lookup.longest);
    return keys->lookup.lengths[query];
}

static void attend_cached_head(const struct cached_attention *a, int64_t query, int32_t head) {
    const struct range token = {query, 1};
    const int32_t key_head = head / (a->heads / cached_key_heads(a));
    const int64_t past = cached_length(&a->own, query),
                  first = past ? cached_first_key(a, query) : 0;
    const int64_t own = past - first, count = own + cached_length(&a->source, query);
    const tensor q = copy_of(part_of(a->q, token, head, a->head_size));
    const tensor k = new_matrix(count, a->head_size), v = new_matrix(count, a->head_size);
    const tensor out = new_matrix(1, a->head_size);
    double *scores = memory_new((size_t)count, sizeof *scores);
    for (int64_t j = 0; j < count; j++) {
        const struct cached_keys *keys = j < own ? &a->own : &a->source;
        const struct range row = {cached_row(&keys->lookup, query, j < own ? first + j : j - own),
                                  1};
        tensor_convert(tensor_rows(k, j, 1), part_of(keys->k, row, key_head, a->head_size));
        tensor_convert(tensor_rows(v, j, 1), part_of(keys->v, row, key_head, a->head_size));
        scores[j] = (a->scale != 0 ? a->scale : 1) * dot_rows(q, 0, k, j);
        if (a->cap != 0) scores[j] = a->cap * tanh(scores[j] / a->cap);
        if (j < own) scores[j] += bias_at(a->bias, head, j - (own - 1));
    }
    const double lse = log_sum_exp(scores, count);
    for (int64_t j = 0; j < count; j++) add_row(out, 0, exp(scores[j] - lse), v, j);
    store_and_free(part_of(a->out, token, head, a->head_size), out);
    free(scores);
    free(q.data);
    free(k.data);
    free(v.data);
}

/* The groups change no result here, but other back ends rely on them. */
static void check_groups(const struct cached_attention *a) {
    const int32_t *offsets = a->groups.offsets;
    const struct cache_lookup *source = &a->source.lookup;
    if (!offsets || a->source.k.rows == 0) return;
    REQUIRE(offsets[0] == 0 && offsets[a->groups.count] == a->q.rows);
    for (int32_t g = 0; g < a->groups.count; g++) {
        REQUIRE(offsets[g] <= offsets[g + 1] && offsets[g + 1] - offsets[g] <= a->groups.largest);
        for (int32_t i = offsets[g] + 1; i < offsets[g + 1]; i++)
            REQUIRE(source->starts[i] == source->starts[i - 1] &&
                    source->lengths[i] == source->lengths[i - 1]);
    }
}

void reference_attend_cached(struct backend *backend, const struct cached_attention *a) {
    (void)backend;
    REQUIRE(!a->source.lookup.block_table);
    check_groups(a);
    reference_store_new_keys(a);
    for (int64_t query = 0; query < a->q.rows; query++)
        for (int32_t head = 0; head < a->heads; head++) attend_cached_head(a, query, head);
}
