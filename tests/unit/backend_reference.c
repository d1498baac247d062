/* Each backward of the reference against finite differences of its forward, in fp64, and the
 * statistics of the dropout function. */
#include "unit.h"

#include "backend/backend.h"
#include "base/arena.h"

#include <math.h>

enum { TOKENS = 7, WIDTH = 6, POOL_BYTES = 1 << 18 };

static const int32_t token_indices[TOKENS] = {40, 41, 42, 43, 44, 9, 10};

static struct backend *backend;
static struct arena pool;

static int open_backend(void **state) {
    (void)state;
    assert_ok(backend_create(&backend,
                             (struct backend_request){BACKEND_REFERENCE, PRECISION_FP64, 1, 0}));
    void *memory;
    assert_ok(backend_allocate(backend, &memory, POOL_BYTES, false, "the test"));
    pool = (struct arena){.memory = memory};
    return 0;
}

static int close_backend(void **state) {
    (void)state;
    backend_release(backend, pool.memory, false);
    backend_destroy(backend);
    return 0;
}

static tensor fresh(int64_t rows, int64_t cols) {
    const tensor x = arena_tensor(&pool, DTYPE_F64, rows, cols);
    assert_true(pool.used <= POOL_BYTES);
    return x;
}

static tensor zeros(int64_t rows, int64_t cols) {
    const tensor x = fresh(rows, cols);
    OP(backend, zero, x);
    return x;
}

static tensor noise(int64_t rows, int64_t cols) {
    const tensor x = fresh(rows, cols);
    double *values = x.data;
    for (int64_t i = 0; i < rows * cols; i++) values[i] = random_normal(pool.used, (uint64_t)i);
    return x;
}

static struct mask some_mask(void) {
    return (struct mask){dropout_at_rate(5, 0.3), token_indices, 11};
}

static double dot(tensor a, tensor b) {
    double sum = 0;
    for (int64_t r = 0; r < a.rows; r++)
        for (int64_t c = 0; c < a.cols; c++) sum += tensor_get(a, r, c) * tensor_get(b, r, c);
    return sum;
}

/* Asserts that `gradient` is that of `objective` with respect to x. */
static void assert_gradient(tensor gradient, tensor x, double (*objective)(const void *),
                            const void *context) {
    const double step = 1e-5;
    assert_true(dot(gradient, gradient) > 1e-3);
    for (int64_t r = 0; r < x.rows; r++)
        for (int64_t c = 0; c < x.cols; c++) {
            const double middle = tensor_get(x, r, c);
            tensor_set(x, r, c, middle + step);
            const double above = objective(context);
            tensor_set(x, r, c, middle - step);
            const double below = objective(context);
            tensor_set(x, r, c, middle);
            assert_true(fabs((above - below) / (2 * step) - tensor_get(gradient, r, c)) < 1e-7);
        }
}

/* An objective is the product of an op's output with this, which is then the output's gradient. */
static tensor upstream;

static double norm_objective(const void *context) {
    const struct residual_norm *n = context;
    OP(backend, residual_norm, n);
    return dot(n->normed, upstream) + dot(n->residual, upstream);
}

static void the_norm_has_the_gradients_of_its_forward(void **state) {
    (void)state;
    const struct residual_norm n = {.normed = fresh(TOKENS, WIDTH),
                                    .residual = fresh(TOKENS, WIDTH),
                                    .inverse_rms = fresh(TOKENS, 1),
                                    .previous = noise(TOKENS, WIDTH),
                                    .sublayer_out = noise(TOKENS, WIDTH),
                                    .scale = noise(1, WIDTH),
                                    .epsilon = 0.1,
                                    .mask = some_mask()};
    upstream = noise(TOKENS, WIDTH);
    const struct residual_norm_grads g = {fresh(TOKENS, WIDTH), fresh(TOKENS, WIDTH),
                                          zeros(1, WIDTH), .d_normed = upstream};
    tensor_convert(g.d_residual, upstream);
    norm_objective(&n);
    OP(backend, residual_norm_backward, &g, &n);
    assert_gradient(g.d_residual, n.previous, norm_objective, &n);
    assert_gradient(g.d_sublayer_out, n.sublayer_out, norm_objective, &n);
    assert_gradient(g.d_scale, n.scale, norm_objective, &n);
}

static double hidden_objective(const void *context) {
    const struct hidden_layer *h = context;
    OP(backend, activate, h);
    return dot(h->hidden, upstream);
}

static void every_activation_has_the_gradient_of_its_forward(void **state) {
    (void)state;
    upstream = noise(TOKENS, WIDTH);
    for (enum activation f = ACTIVATION_RELU; f <= ACTIVATION_SILU; f++)
        for (int64_t halves = 1; halves <= 2; halves++) {
            const struct hidden_layer h = {.hidden = fresh(TOKENS, WIDTH),
                                           .input = noise(TOKENS, halves * WIDTH),
                                           .activation = f,
                                           .gated = halves == 2,
                                           .mask = some_mask()};
            const tensor d_input = fresh(TOKENS, halves * WIDTH);
            OP(backend, activate_backward, d_input, upstream, &h);
            assert_gradient(d_input, h.input, hidden_objective, &h);
        }
}

static void activations_have_their_known_values_at_one(void **state) {
    (void)state;
    const double known[] = {1, 0.8411919906082768, 0.8413447460685429, 0.7310585786300049};
    for (enum activation f = ACTIVATION_RELU; f <= ACTIVATION_SILU; f++) {
        const struct hidden_layer h = {
            .hidden = fresh(1, 1), .input = fresh(1, 1), .activation = f};
        tensor_set(h.input, 0, 0, 1);
        OP(backend, activate, &h);
        assert_true(fabs(tensor_get(h.hidden, 0, 0) - known[f]) < 1e-15);
    }
}

static void shrinking_scales_what_is_stored_and_no_gradient(void **state) {
    (void)state;
    upstream = noise(TOKENS, WIDTH);
    for (int64_t halves = 1; halves <= 2; halves++) {
        struct hidden_layer h = {.hidden = fresh(TOKENS, WIDTH),
                                 .input = noise(TOKENS, halves * WIDTH),
                                 .activation = ACTIVATION_GELU_TANH,
                                 .gated = halves == 2};
        const tensor d_whole = fresh(TOKENS, h.input.cols), d_shrunk = fresh(TOKENS, h.input.cols);
        const double whole = hidden_objective(&h);
        OP(backend, activate_backward, d_whole, upstream, &h);
        h.scale_exponent = 3;
        for (int64_t i = 0; i < tensor_count(h.input); i++) ((double *)h.input.data)[i] /= 8;
        assert_true(8 * hidden_objective(&h) == whole);
        OP(backend, activate_backward, d_shrunk, upstream, &h);
        assert_memory_equal(d_shrunk.data, d_whole.data, tensor_bytes(d_whole));
    }
}

static const int32_t ids[TOKENS] = {4, 2, 9, 4, 3, 0, 4}, order[TOKENS] = {5, 1, 4, 0, 3, 6, 2};

static double embed_objective(const void *context) {
    const tensor *y_and_table = context;
    OP(backend, embed, y_and_table[0], y_and_table[1], ids, 2);
    return dot(y_and_table[0], upstream);
}

static void the_embedding_has_the_gradient_of_its_forward(void **state) {
    (void)state;
    const tensor y_and_table[] = {fresh(TOKENS, WIDTH), noise(4, WIDTH)}, d_table = zeros(4, WIDTH);
    upstream = noise(TOKENS, WIDTH);
    OP(backend, embed_backward, d_table, upstream, ids, order, 2);
    assert_gradient(d_table, y_and_table[1], embed_objective, y_and_table);
}

enum { HEADS = 2, DISTANCES = 5, BUCKETS = 3 };
static const int32_t buckets[DISTANCES] = {2, 1, 0, 1, 1};

struct biased_attention {
    struct attention op;
    tensor table;
};

static double attention_objective(const void *context) {
    const struct biased_attention *a = context;
    OP(backend, spread_bias, a->op.bias, a->table, buckets);
    OP(backend, attend, &a->op);
    return dot(a->op.out, upstream);
}

static struct biased_attention make_attention(bool cross, bool causal) {
    static const int32_t offsets[] = {0, 5, 5, 7}, key_offsets[] = {0, 3, 7, 7};
    static const int32_t key_token_indices[TOKENS] = {0, 1, 2, 70, 71, 72, 73};
    const struct sequences queries = {3, TOKENS, 5, offsets, offsets, token_indices};
    const struct sequences sources = {3, TOKENS, 4, key_offsets, key_offsets, key_token_indices};
    return (struct biased_attention){{.out = fresh(TOKENS, WIDTH),
                                      .lse = fresh(HEADS, TOKENS),
                                      .q = noise(TOKENS, WIDTH),
                                      .k = noise(TOKENS, WIDTH),
                                      .v = noise(TOKENS, WIDTH),
                                      .bias = fresh(cross ? 0 : HEADS, DISTANCES),
                                      .queries = queries,
                                      .keys = cross ? sources : queries,
                                      .heads = HEADS,
                                      .head_size = WIDTH / HEADS,
                                      .causal = causal,
                                      .dropout = some_mask().dropout},
                                     noise(BUCKETS, HEADS)};
}

static void attention_has_the_gradients_of_its_forward(void **state) {
    (void)state;
    upstream = noise(TOKENS, WIDTH);
    for (int kind = 0; kind < 3; kind++) {
        const struct biased_attention a = make_attention(kind == 2, kind == 1);
        const struct attention_grads g = {fresh(TOKENS, WIDTH), fresh(TOKENS, WIDTH),
                                          fresh(TOKENS, WIDTH), zeros(a.op.bias.rows, DISTANCES),
                                          .d_out = upstream};
        const tensor d_table = zeros(BUCKETS, HEADS);
        attention_objective(&a);
        OP(backend, attend_backward, &g, &a.op);
        OP(backend, spread_bias_backward, d_table, g.d_bias, buckets);
        assert_gradient(g.d_q, a.op.q, attention_objective, &a);
        assert_gradient(g.d_k, a.op.k, attention_objective, &a);
        assert_gradient(g.d_v, a.op.v, attention_objective, &a);
        if (a.op.bias.rows) assert_gradient(d_table, a.table, attention_objective, &a);
    }
}

static void attention_with_every_option_has_the_gradients_of_its_forward(void **state) {
    (void)state;
    enum { SIDE_KEYS = 5, KEY_WIDTH = WIDTH / HEADS };
    static const int32_t offsets[] = {0, 2, 4, SIDE_KEYS};
    upstream = noise(TOKENS, WIDTH);
    struct biased_attention a = make_attention(false, false);
    a.op.k = noise(TOKENS, KEY_WIDTH);
    a.op.v = noise(TOKENS, KEY_WIDTH);
    a.op.key_heads = 1;
    a.op.scale = 0.7;
    a.op.cap = 1.5;
    a.op.window = (struct window){true, 2, 1};
    a.op.side = (struct side_keys){noise(SIDE_KEYS, KEY_WIDTH),
                                   noise(SIDE_KEYS, KEY_WIDTH),
                                   {3, SIDE_KEYS, 2, offsets, offsets, NULL},
                                   noise(HEADS, DISTANCES),
                                   2};
    const struct attention_grads g = {.d_q = fresh(TOKENS, WIDTH),
                                      .d_k = fresh(TOKENS, KEY_WIDTH),
                                      .d_v = fresh(TOKENS, KEY_WIDTH),
                                      .d_bias = zeros(HEADS, DISTANCES),
                                      .d_out = upstream,
                                      .d_side_k = fresh(SIDE_KEYS, KEY_WIDTH),
                                      .d_side_v = fresh(SIDE_KEYS, KEY_WIDTH),
                                      .d_side_bias = zeros(HEADS, DISTANCES)};
    const tensor d_table = zeros(BUCKETS, HEADS);
    attention_objective(&a);
    OP(backend, attend_backward, &g, &a.op);
    OP(backend, spread_bias_backward, d_table, g.d_bias, buckets);
    assert_gradient(g.d_q, a.op.q, attention_objective, &a);
    assert_gradient(g.d_k, a.op.k, attention_objective, &a);
    assert_gradient(g.d_v, a.op.v, attention_objective, &a);
    assert_gradient(d_table, a.table, attention_objective, &a);
    assert_gradient(g.d_side_k, a.op.side.k, attention_objective, &a);
    assert_gradient(g.d_side_v, a.op.side.v, attention_objective, &a);
    assert_gradient(g.d_side_bias, a.op.side.bias, attention_objective, &a);
}

static void cached_attention_equals_causal_attention(void **state) {
    (void)state;
    static const int32_t starts[TOKENS] = {0, 0, 0, 0, 0, 5, 5};
    static const int32_t lengths[TOKENS] = {1, 2, 3, 4, 5, 1, 2};
    struct biased_attention a = make_attention(false, true);
    a.op.dropout.threshold = 0;
    upstream = noise(TOKENS, WIDTH);
    const double expected = attention_objective(&a);
    const struct cached_attention cached = {.out = fresh(TOKENS, WIDTH),
                                            .q = a.op.q,
                                            .own = {a.op.k, a.op.v, {starts, lengths, NULL, 5}},
                                            .bias = a.op.bias,
                                            .heads = HEADS,
                                            .head_size = a.op.head_size};
    OP(backend, attend_cached, &cached);
    assert_true(fabs(dot(cached.out, upstream) - expected) < 1e-13);
}

/* The loss of a rank that holds the last of two halves of `upstream` as its logits. */
static double loss_objective(const void *context) {
    const struct token_loss *l = context;
    for (int32_t rank = 0; rank < 2; rank++)
        OP(backend, summarize_logits, tensor_rows(l->summaries, (int64_t)rank * TOKENS, TOKENS),
           tensor_cols(upstream, (int64_t)rank * WIDTH, WIDTH), l->labels, rank * WIDTH);
    OP(backend, token_loss, l);
    double sum = 0;
    for (int t = 0; t < TOKENS; t++) sum += l->weight * tensor_get(l->losses, t, LOSS_OBJECTIVE);
    return sum;
}

static void the_loss_has_the_gradient_of_its_objective(void **state) {
    (void)state;
    static const int32_t labels[TOKENS] = {3, -1, 11, 6, 0, 8, 5};
    upstream = noise(TOKENS, 2 * WIDTH);
    struct token_loss l = {.losses = fresh(TOKENS, LOSS_COUNT),
                           .d_logits = fresh(TOKENS, WIDTH),
                           .logits = tensor_cols(upstream, WIDTH, WIDTH),
                           .summaries = fresh(2 * TOKENS, SUMMARY_COUNT),
                           .labels = labels,
                           .first_id = WIDTH,
                           .vocab_size = 2 * WIDTH,
                           .ranks = 2,
                           .smoothing = 0.2,
                           .z_loss = 0.05,
                           .weight = 0.7};
    loss_objective(&l);
    const tensor d_logits = l.d_logits;
    l.d_logits.rows = 0;
    assert_gradient(d_logits, l.logits, loss_objective, &l);
}

/* ---- Switch layers ---- */

enum { EXPERTS = 3, SLOTS = 6 };

struct switch_layer {
    tensor logits, x, y;
    struct routing routing;
    struct routing_grads grads;
};

static double switch_objective(const void *context) {
    const struct switch_layer *s = context;
    tensor_convert(s->routing.probabilities, s->logits);
    OP(backend, route, &s->routing);
    OP(backend, combine, s->y, s->x, &s->routing);
    double sum = dot(s->y, upstream);
    for (int t = 0; t < TOKENS; t++) {
        if (s->grads.rows[t] < 0) continue;
        double n = 0, crowding = 0;
        for (int e = 0; e < EXPERTS; e++) {
            const int32_t count = s->grads.counts[s->grads.rows[t] * EXPERTS + e];
            n += count;
            crowding += count * tensor_get(s->routing.probabilities, t, e);
        }
        const double z = tensor_get(s->routing.lse, t, 0);
        sum += s->grads.loss_scale *
               (s->grads.balance_weight * EXPERTS / (n * n) * crowding + s->grads.z_weight * z * z);
    }
    return sum;
}

static void a_switch_layer_has_the_gradients_of_its_gates_and_losses(void **state) {
    (void)state;
    static const int32_t slots[TOKENS] = {2, 0, -1, 5, 1, 4, -1};
    static const int32_t tokens_in_slots[SLOTS] = {1, 4, 0, -1, 5, 3};
    static const int32_t rows[TOKENS] = {0, 0, 0, 0, 1, 1, -1}, counts[] = {1, 3, 0, 1, 0, 1};
    int32_t choices[TOKENS];
    const struct switch_layer s = {
        noise(TOKENS, EXPERTS),
        noise(SLOTS, WIDTH),
        fresh(TOKENS, WIDTH),
        {fresh(TOKENS, EXPERTS), fresh(TOKENS, 1), choices, slots, tokens_in_slots},
        {fresh(TOKENS, EXPERTS), fresh(TOKENS, 1), fresh(SLOTS, 1), rows, counts, 0.8, 0.1, 0.7}};
    const tensor d_x = fresh(SLOTS, WIDTH);
    upstream = noise(TOKENS, WIDTH);
    double losses = (switch_objective(&s) - dot(s.y, upstream)) / s.grads.loss_scale;
    OP(backend, combine_backward, d_x, s.grads.d_gates, upstream, s.x, &s.routing);
    OP(backend, route_backward, &s.grads, &s.routing);
    for (int t = 0; t < TOKENS; t++) losses -= tensor_get(s.grads.losses, t, 0);
    assert_true(fabs(losses) < 1e-13);
    assert_gradient(d_x, s.x, switch_objective, &s);
    assert_gradient(s.grads.d_logits, s.logits, switch_objective, &s);
}

static void the_router_takes_a_softmax_and_the_first_of_equals(void **state) {
    (void)state;
    double logits[] = {0, log(2), log(2), NAN, NAN, NAN}, lse[2];
    int32_t choices[] = {-1, -1};
    const struct routing r = {.probabilities = tensor_of(logits, DTYPE_F64, 2, EXPERTS),
                              .lse = tensor_of(lse, DTYPE_F64, 2, 1),
                              .choices = choices};
    OP(backend, route, &r);
    assert_true(fabs(logits[0] - 0.2) + fabs(logits[2] - 0.4) + fabs(lse[0] - log(5)) < 1e-15);
    assert_int_equal(choices[0], 1);
    assert_int_equal(choices[1], 0);
}

static void adding_is_the_gradient_of_dropout(void **state) {
    (void)state;
    const tensor x = noise(TOKENS, WIDTH), y = fresh(TOKENS, WIDTH), d_x = fresh(TOKENS, WIDTH);
    upstream = noise(TOKENS, WIDTH);
    tensor_convert(d_x, x);
    OP(backend, convert, y, x, some_mask());
    OP(backend, add, d_x, upstream, some_mask());
    assert_true(fabs(dot(d_x, x) - dot(x, x) - dot(y, upstream)) < 1e-12);
}

static void jitter_is_uniform_within_its_amplitude(void **state) {
    (void)state;
    enum { FEATURES = 1024, COUNT = TOKENS * FEATURES };
    const tensor x = fresh(TOKENS, FEATURES);
    double *values = x.data, mean = 0, variance = 0;
    for (int i = 0; i < COUNT; i++) values[i] = 2;
    OP(backend, jitter, x, x, (struct mask){{.key = 5}, token_indices, 0}, 0.25);
    for (int i = 0; i < COUNT; i++) {
        const double unit = (values[i] / 2 - 1) / 0.25;
        assert_true(fabs(unit) <= 1);
        mean += unit / COUNT;
        variance += unit * unit / COUNT;
    }
    assert_true(fabs(mean) < 5 * sqrt(1.0 / 3 / COUNT));
    assert_true(fabs(variance - 1.0 / 3) < 5 * sqrt(4.0 / 45 / COUNT));
}

static void fresh_memory_holds_nan(void **state) {
    (void)state;
    const tensor x = fresh(1, 1);
    for (enum dtype type = DTYPE_F32; type <= DTYPE_F16; type++)
        assert_true(isnan(tensor_get(tensor_of(x.data, type, 1, 1), 0, 0)));
}

static uint16_t fp16_bits(double value) {
    uint16_t bits;
    tensor_set(tensor_of(&bits, DTYPE_F16, 1, 1), 0, 0, value);
    return bits;
}

static uint16_t fp16_converted(float value) {
    uint16_t bits;
    tensor_convert(tensor_of(&bits, DTYPE_F16, 1, 1), tensor_of(&value, DTYPE_F32, 1, 1));
    return bits;
}

static double fp16_value(uint16_t bits) {
    return tensor_get(tensor_of(&bits, DTYPE_F16, 1, 1), 0, 0);
}

static void fp16_rounds_to_the_nearest_even_across_its_range(void **state) {
    (void)state;
    enum { INFINITE = 0x7c00, SIGN = 0x8000 };
    assert_true(fp16_value(1) == 0x1p-24 && fp16_value(0x3c00) == 1);
    assert_true(fp16_value(INFINITE - 1) == 65504 && isnan(fp16_value(fp16_bits(NAN))));
    for (int bits = 0; bits < INFINITE; bits++) {
        const uint16_t low = (uint16_t)bits, high = (uint16_t)(bits + 1);
        const double tie = (fp16_value(low) + fmin(fp16_value(high), 65536)) / 2;
        assert_int_equal(fp16_bits(-fp16_value(low)), SIGN | low);
        assert_int_equal(fp16_bits(nextafter(tie, 0)), low);
        assert_int_equal(fp16_bits(tie), low % 2 ? high : low);
        assert_int_equal(fp16_bits(nextafter(tie, INFINITY)), high);
        assert_int_equal(fp16_converted(-nextafterf((float)tie, 0)), SIGN | low);
        assert_int_equal(fp16_converted((float)tie), low % 2 ? high : low);
        assert_int_equal(fp16_converted(nextafterf((float)tie, INFINITY)), high);
    }
}

static void tf32_is_refused(void **state) {
    (void)state;
    struct backend *other;
    const struct backend_request request = {BACKEND_REFERENCE, PRECISION_TF32, 1, 0};
    assert_fails(backend_create(&other, request), STATUS_BAD_INPUT, "needs a GPU");
}

/* ---- Dropout ---- */

enum { SIDE = 512 };

/* 1 where an element is dropped, less the rate, over its deviation: mean 0 and variance 1. */
static double drop_score(double rate, uint64_t key, uint32_t head, uint32_t row, uint32_t col) {
    const struct dropout dropout = dropout_at_rate(key, rate);
    const struct dropout_salts salts = dropout_salts_of(dropout, head);
    const bool kept = dropout_keeps(dropout.threshold, dropout_code(salts.row, row),
                                    dropout_code(salts.column, col));
    return (!kept - rate) / sqrt(rate * (1 - rate));
}

static void dropout_has_its_rate_and_no_correlations(void **state) {
    (void)state;
    enum { ALONE, NEXT_ROW, NEXT_COLUMN, NEXT_HEAD, NEXT_KEY, MIRROR, RECTANGLE, TESTS };
    const double rates[] = {0.1, 0.5};
    for (int i = 0; i < 2; i++) {
        const double p = rates[i];
        double sums[TESTS] = {0};
        for (uint32_t r = 0; r < SIDE; r++)
            for (uint32_t c = 0; c < SIDE; c++) {
                const double below = drop_score(p, 1, 0, r + 1, c);
                const double beside = drop_score(p, 1, 0, r, c + 1);
                const double others[TESTS] = {[ALONE] = 1,
                                              [NEXT_ROW] = below,
                                              [NEXT_COLUMN] = beside,
                                              [NEXT_HEAD] = drop_score(p, 1, 1, r, c),
                                              [NEXT_KEY] = drop_score(p, 2, 0, r, c),
                                              [MIRROR] = drop_score(p, 1, 0, c, r),
                                              [RECTANGLE] = below * beside *
                                                            drop_score(p, 1, 0, r + 1, c + 1)};
                for (int test = 0; test < TESTS; test++)
                    sums[test] += drop_score(p, 1, 0, r, c) * others[test];
            }
        for (int test = 0; test < TESTS; test++) assert_true(fabs(sums[test]) < 5 * SIDE);
    }
}

static void dropout_varies_between_rows_and_columns_as_chance_would(void **state) {
    (void)state;
    double row_variance = 0, column_variance = 0;
    for (uint32_t line = 0; line < SIDE; line++) {
        double row = 0, column = 0;
        for (uint32_t i = 0; i < SIDE; i++) {
            row += drop_score(0.1, 3, 0, line, i);
            column += drop_score(0.1, 3, 0, i, line);
        }
        row_variance += row * row / SIDE / SIDE;
        column_variance += column * column / SIDE / SIDE;
    }
    const double five_deviations = 5 * sqrt(2.0 / SIDE);
    assert_true(fabs(row_variance - 1) < five_deviations);
    assert_true(fabs(column_variance - 1) < five_deviations);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_norm_has_the_gradients_of_its_forward),
        cmocka_unit_test(every_activation_has_the_gradient_of_its_forward),
        cmocka_unit_test(activations_have_their_known_values_at_one),
        cmocka_unit_test(shrinking_scales_what_is_stored_and_no_gradient),
        cmocka_unit_test(the_embedding_has_the_gradient_of_its_forward),
        cmocka_unit_test(attention_has_the_gradients_of_its_forward),
        cmocka_unit_test(attention_with_every_option_has_the_gradients_of_its_forward),
        cmocka_unit_test(cached_attention_equals_causal_attention),
        cmocka_unit_test(the_loss_has_the_gradient_of_its_objective),
        cmocka_unit_test(a_switch_layer_has_the_gradients_of_its_gates_and_losses),
        cmocka_unit_test(the_router_takes_a_softmax_and_the_first_of_equals),
        cmocka_unit_test(adding_is_the_gradient_of_dropout),
        cmocka_unit_test(jitter_is_uniform_within_its_amplitude),
        cmocka_unit_test(fresh_memory_holds_nan),
        cmocka_unit_test(fp16_rounds_to_the_nearest_even_across_its_range),
        cmocka_unit_test(tf32_is_refused),
        cmocka_unit_test(dropout_has_its_rate_and_no_correlations),
        cmocka_unit_test(dropout_varies_between_rows_and_columns_as_chance_would),
    };
    return cmocka_run_group_tests(tests, open_backend, close_backend);
}
