/* layers.c: the ops that treat each token by itself. */
#include "backend/reference/reference.h"

#include <math.h>
#include <string.h>

static double mask_factor(struct mask mask, int64_t token, int64_t feature) {
    if (!mask.dropout.threshold) return 1;
    return dropout_factor(mask.dropout, dropout_salts_of(mask.dropout, 0),
                          mask.token_indices[token], mask.first_feature + feature);
}

void reference_zero(struct backend *backend, tensor x) {
    (void)backend;
    REQUIRE(tensor_is_dense(x));
    if (!tensor_is_empty(x)) memset(x.data, 0, tensor_bytes(x));
}

void reference_convert(struct backend *backend, tensor y, tensor x, struct mask mask) {
    (void)backend;
    REQUIRE(y.rows == x.rows && y.cols == x.cols);
    for (int64_t t = 0; t < y.rows; t++)
        for (int64_t c = 0; c < y.cols; c++)
            tensor_set(y, t, c, mask_factor(mask, t, c) * tensor_get(x, t, c));
}

void reference_add(struct backend *backend, tensor y, tensor x, struct mask mask) {
    (void)backend;
    REQUIRE(y.rows == x.rows && y.cols == x.cols && y.type == x.type);
    for (int64_t t = 0; t < y.rows; t++)
        for (int64_t c = 0; c < y.cols; c++)
            add_to(y, t, c, mask_factor(mask, t, c) * tensor_get(x, t, c));
}

void reference_cast(struct backend *backend, const struct cast *cast, tensor x, bool transposed) {
    (void)backend;
    if (tensor_is_empty(cast->values)) return;
    REQUIRE(cast->values.rows == (transposed ? x.cols : x.rows));
    REQUIRE(tensor_count(cast->values) == tensor_count(x));
    double maximum = tensor_get(cast->maximum, 0, 0);
    for (int64_t r = 0; r < x.rows; r++)
        for (int64_t c = 0; c < x.cols; c++) {
            const double value = tensor_get(x, r, c);
            tensor_set(cast->values, transposed ? c : r, transposed ? r : c, cast->scale * value);
            maximum = fmax(maximum, fabs(value));
        }
    tensor_set(cast->maximum, 0, 0, maximum);
}

void reference_jitter(struct backend *backend, tensor y, tensor x, struct mask mask,
                      double amplitude) {
    REQUIRE(y.rows == x.rows && y.cols == x.cols);
    REQUIRE(y.type == backend->compute && x.type == backend->compute);
    const struct dropout_salts salts = dropout_salts_of(mask.dropout, 0);
    for (int64_t t = 0; t < y.rows; t++)
        for (int64_t c = 0; c < y.cols; c++) {
            const double noise =
                dropout_noise(dropout_code(salts.row, (uint32_t)mask.token_indices[t]),
                              dropout_code(salts.column, (uint32_t)(mask.first_feature + c)));
            tensor_set(y, t, c, tensor_get(x, t, c) * (1 + amplitude * noise));
        }
}

void reference_scatter_rows(struct backend *backend, tensor cache, tensor x, const int32_t *rows) {
    (void)backend;
    for (int64_t t = 0; t < x.rows; t++)
        tensor_convert(tensor_rows(cache, rows[t], 1), tensor_rows(x, t, 1));
}

/* ---- Embedding ---- */

void reference_embed(struct backend *backend, tensor y, tensor table, const int32_t *ids,
                     int32_t first_id) {
    (void)backend;
    for (int64_t t = 0; t < y.rows; t++) {
        const int64_t row = (int64_t)ids[t] - first_id;
        const bool held = row >= 0 && row < table.rows;
        for (int64_t c = 0; c < y.cols; c++)
            tensor_set(y, t, c, held ? tensor_get(table, row, c) : 0);
    }
}

void reference_embed_backward(struct backend *backend, tensor d_table, tensor d_y,
                              const int32_t *ids, const int32_t *order, int32_t first_id) {
    (void)backend;
    for (int64_t first = 0, end = 0; first < d_y.rows; first = end) {
        const int32_t id = ids[order[first]];
        while (end < d_y.rows && ids[order[end]] == id) end++;
        REQUIRE(end == d_y.rows || ids[order[end]] > id);
        const int64_t row = (int64_t)id - first_id;
        if (row < 0 || row >= d_table.rows) continue;
        for (int64_t c = 0; c < d_y.cols; c++) {
            double sum = 0;
            for (int64_t i = first; i < end; i++) sum += tensor_get(d_y, order[i], c);
            add_to(d_table, row, c, sum);
        }
    }
}

void reference_scale_tokens(struct backend *backend, tensor x, double factor, const int32_t *ids,
                            int32_t cleared_id) {
    (void)backend;
    for (int64_t t = 0; t < x.rows; t++)
        for (int64_t c = 0; c < x.cols; c++)
            tensor_set(x, t, c, ids[t] == cleared_id ? 0 : factor * tensor_get(x, t, c));
}

/* ---- Residual and RMSNorm ---- */

static double gain_of(const struct residual_norm *n, int64_t feature) {
    return n->scale_offset + tensor_get(n->scale, 0, feature);
}

void reference_residual_norm(struct backend *backend, const struct residual_norm *n) {
    const int64_t width = n->residual.cols;
    for (int64_t t = 0; t < n->residual.rows; t++) {
        double squares = 0;
        for (int64_t c = 0; c < width; c++) {
            double sum = n->previous.rows ? tensor_get(n->previous, t, c) : 0;
            if (n->sublayer_out.rows)
                sum += mask_factor(n->mask, t, c) * tensor_get(n->sublayer_out, t, c);
            tensor_set(n->residual, t, c, sum);
            squares += square(tensor_get(n->residual, t, c));
        }
        const double inverse_rms = 1 / sqrt(squares / (double)width + n->epsilon);
        tensor_set(n->inverse_rms, t, 0, inverse_rms);
        for (int64_t c = 0; c < width; c++)
            tensor_set(n->normed, t, c,
                       gain_of(n, c) * tensor_get(n->residual, t, c) * inverse_rms);
    }
    reference_cast(backend, &n->normed_cast, n->normed, false);
}

/* The residual at a root mean square of 1. */
static double unit_residual(const struct residual_norm *n, int64_t token, int64_t feature) {
    return tensor_get(n->residual, token, feature) * tensor_get(n->inverse_rms, token, 0);
}

void reference_residual_norm_backward(struct backend *backend, const struct residual_norm_grads *g,
                                      const struct residual_norm *n) {
    const int64_t tokens = n->residual.rows, width = n->residual.cols;
    for (int64_t c = 0; c < width; c++) { /* First, as d_sublayer_out may overwrite d_normed. */
        double sum = 0;
        for (int64_t t = 0; t < tokens; t++)
            sum += tensor_get(g->d_normed, t, c) * unit_residual(n, t, c);
        add_to(g->d_scale, 0, c, sum);
    }
    for (int64_t t = 0; t < tokens; t++) {
        double along = 0; /* The part of the gradient that would only change the residual's size. */
        for (int64_t c = 0; c < width; c++)
            along += tensor_get(g->d_normed, t, c) * gain_of(n, c) * unit_residual(n, t, c);
        for (int64_t c = 0; c < width; c++) {
            const double d_unit = tensor_get(g->d_normed, t, c) * gain_of(n, c);
            const double across = d_unit - unit_residual(n, t, c) * along / (double)width;
            add_to(g->d_residual, t, c, across * tensor_get(n->inverse_rms, t, 0));
            tensor_set(g->d_sublayer_out, t, c,
                       mask_factor(n->mask, t, c) * tensor_get(g->d_residual, t, c));
        }
    }
    reference_cast(backend, &g->d_sublayer_out_cast, g->d_sublayer_out, false);
}

/* ---- Activation ---- */

struct curve {
    double value, slope;
};

static struct curve curve_at(enum activation activation, double x) {
    const double root_2_over_pi = M_2_SQRTPI * M_SQRT1_2, cubic = 0.044715;
    double gate, d_gate; /* Every activation is x times a gate. */
    switch (activation) {
    case ACTIVATION_RELU: return (struct curve){x < 0 ? 0 : x, x > 0};
    case ACTIVATION_GELU_TANH: {
        const double t = tanh(root_2_over_pi * (x + cubic * x * x * x));
        gate = (1 + t) / 2;
        d_gate = (1 - t * t) / 2 * root_2_over_pi * (1 + 3 * cubic * x * x);
        break;
    }
    case ACTIVATION_GELU_ERF:
        gate = (1 + erf(x * M_SQRT1_2)) / 2;
        d_gate = root_2_over_pi / 2 * exp(-x * x / 2);
        break;
    default: gate = 1 / (1 + exp(-x)); d_gate = gate * (1 - gate);
    }
    return (struct curve){x * gate, gate + x * d_gate};
}

static double true_input(const struct hidden_layer *h, int64_t token, int64_t column) {
    return ldexp(tensor_get(h->input, token, column), h->scale_exponent);
}

static void note_overflow(const struct hidden_layer *h, tensor stored) {
    if (tensor_is_empty(h->overflowed)) return;
    for (int64_t t = 0; t < stored.rows; t++)
        for (int64_t c = 0; c < stored.cols; c++)
            if (isinf(tensor_get(stored, t, c))) tensor_set(h->overflowed, 0, 0, 1);
}

void reference_activate(struct backend *backend, const struct hidden_layer *h) {
    const int64_t width = h->hidden.cols;
    REQUIRE(h->input.cols == (h->gated ? 2 : 1) * width);
    note_overflow(h, h->input);
    for (int64_t t = 0; t < h->hidden.rows; t++)
        for (int64_t c = 0; c < width; c++) {
            const struct curve f = curve_at(h->activation, true_input(h, t, c));
            const double right = h->gated ? true_input(h, t, width + c) : 1;
            const double hidden = mask_factor(h->mask, t, c) * f.value * right;
            tensor_set(h->hidden, t, c, ldexp(hidden, -h->scale_exponent));
        }
    note_overflow(h, h->hidden);
    reference_cast(backend, &h->cast, h->hidden, false);
}

void reference_activate_backward(struct backend *backend, tensor d_input, tensor d_hidden,
                                 const struct hidden_layer *h) {
    const int64_t width = d_hidden.cols;
    for (int64_t t = 0; t < d_hidden.rows; t++)
        for (int64_t c = 0; c < width; c++) {
            const struct curve f = curve_at(h->activation, true_input(h, t, c));
            const double right = h->gated ? true_input(h, t, width + c) : 1;
            const double d = mask_factor(h->mask, t, c) * tensor_get(d_hidden, t, c);
            tensor_set(d_input, t, c, d * f.slope * right);
            if (h->gated) tensor_set(d_input, t, width + c, d * f.value);
        }
    reference_cast(backend, &h->cast, d_input, false);
}
