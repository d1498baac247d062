/* layers.h: the ops that treat each token by itself, each in one pass over memory. */
#pragma once
#include "backend/cpu/vector/panels.h"

/* The codes of a mask's columns, then each part's sums for the norm's scale. */
static int64_t layers_scratch(const struct backend *backend, int64_t width) {
    return (1 + cpu_most_parts(backend)) * whole_lines(width);
}

/* ---- Dropout ---- */

struct coded_mask {
    const int32_t *token_indices;
    const uint32_t *column_codes;
    uint32_t row_salt, threshold;
    float scale;
};

struct row_mask {
    const uint32_t *column_codes;
    uint32_t code, threshold;
    float scale;
};

static struct coded_mask codes_of(const struct backend *backend, struct mask mask, int64_t width) {
    const struct dropout_salts salts = dropout_salts_of(mask.dropout, 0);
    const int64_t count = whole_lines(width);
    uint32_t *codes = (uint32_t *)cpu_scratch(backend, count);
    for (int64_t i = 0; i < count; i++)
        codes[i] = dropout_code(salts.column, (uint32_t)(mask.first_feature + i));
    return (struct coded_mask){mask.token_indices, codes, salts.row, mask.dropout.threshold,
                               (float)mask.dropout.scale};
}

static struct coded_mask code_mask(const struct backend *backend, struct mask mask, int64_t width) {
    return mask.dropout.threshold ? codes_of(backend, mask, width) : (struct coded_mask){0};
}

INLINE struct row_mask mask_of_token(const struct coded_mask *mask, int64_t token) {
    const uint32_t place = mask->token_indices ? (uint32_t)mask->token_indices[token] : 0;
    return (struct row_mask){mask->column_codes, dropout_code(mask->row_salt, place),
                             mask->threshold, mask->scale};
}

INLINE vec drop(struct row_mask mask, int64_t i, vec x) {
    if (!mask.threshold) return x;
    const vec_bool keeps = dropout_keeps_lanes(mask.column_codes + i, mask.code, mask.threshold);
    return x * keep_where(keeps, splat(mask.scale));
}

/* ---- Copies ---- */

static void zero_bytes(const void *context, struct part part) {
    const tensor *x = context;
    memset((char *)x->data + part.first, 0, (size_t)(part.end - part.first));
}

static void zero(struct backend *backend, tensor x) {
    cpu_split(backend, (int64_t)tensor_bytes(x), 1, zero_bytes, &x);
}

struct conversion {
    tensor y, x;
    struct coded_mask mask;
    float amplitude; /* Of a jitter. */
};

static void convert_rows(const void *context, struct part part) {
    const struct conversion *c = context;
    for (int64_t t = part.first; t < part.end; t++) {
        const struct span y = row_of(c->y, t), x = row_of(c->x, t);
        const struct row_mask mask = mask_of_token(&c->mask, t);
        FOR_VECTORS(i, y.count) store(y, i, drop(mask, i, load(x, i)));
    }
}

static void convert(struct backend *backend, tensor y, tensor x, struct mask mask) {
    const struct conversion conversion = {y, x, code_mask(backend, mask, y.cols), 0};
    cpu_split(backend, y.rows, y.cols, convert_rows, &conversion);
}

static void add_rows(const void *context, struct part part) {
    const struct conversion *c = context;
    for (int64_t t = part.first; t < part.end; t++) {
        const struct span y = row_of(c->y, t), x = row_of(c->x, t);
        const struct row_mask mask = mask_of_token(&c->mask, t);
        FOR_VECTORS(i, y.count) store(y, i, load(y, i) + drop(mask, i, load(x, i)));
    }
}

static void add(struct backend *backend, tensor y, tensor x, struct mask mask) {
    const struct conversion conversion = {y, x, code_mask(backend, mask, y.cols), 0};
    cpu_split(backend, y.rows, y.cols, add_rows, &conversion);
}

static void jitter_rows(const void *context, struct part part) {
    const struct conversion *c = context;
    const float amplitude = c->amplitude;
    for (int64_t t = part.first; t < part.end; t++) {
        const struct span y = row_of(c->y, t), x = row_of(c->x, t);
        const struct row_mask mask = mask_of_token(&c->mask, t);
        FOR_VECTORS(i, y.count) {
            const vec noise = dropout_noise_lanes(mask.column_codes + i, mask.code);
            store(y, i, load(x, i) * (1 + amplitude * noise));
        }
    }
}

static void jitter(struct backend *backend, tensor y, tensor x, struct mask mask,
                   double amplitude) {
    const struct conversion conversion = {y, x, codes_of(backend, mask, y.cols), (float)amplitude};
    cpu_split(backend, y.rows, y.cols, jitter_rows, &conversion);
}

/* ---- Embedding ---- */

struct lookup {
    tensor tokens, table;
    const int32_t *ids, *order;
    int64_t first_id;
};

static void embed_rows(const void *context, struct part part) {
    const struct lookup *l = context;
    for (int64_t t = part.first; t < part.end; t++) {
        const int64_t row = l->ids[t] - l->first_id;
        if (row < 0 || row >= l->table.rows)
            clear_span(row_of(l->tokens, t));
        else if (dtype_is_panels(l->table.type))
            unpack_row(l->tokens, t, l->table, row);
        else
            scale_span(row_of(l->tokens, t), 1, row_of(l->table, row));
    }
}

static void embed(struct backend *backend, tensor y, tensor table, const int32_t *ids,
                  int32_t first_id) {
    const struct lookup lookup = {y, table, ids, NULL, first_id};
    cpu_split(backend, y.rows, y.cols, embed_rows, &lookup);
}

/* Moves an index of `order` on to where an id begins, so that one thread adds all of an id. */
static int64_t start_of_id(const struct lookup *l, int64_t i) {
    while (i > 0 && i < l->tokens.rows && l->ids[l->order[i]] == l->ids[l->order[i - 1]]) i++;
    return i;
}

static void embed_rows_backward(const void *context, struct part part) {
    const struct lookup *l = context;
    const int64_t end = start_of_id(l, part.end);
    for (int64_t i = start_of_id(l, part.first); i < end; i++) {
        const int64_t token = l->order[i], row = l->ids[token] - l->first_id;
        if (row >= 0 && row < l->table.rows)
            add_span(row_of(l->table, row), row_of(l->tokens, token));
    }
}

static void embed_backward(struct backend *backend, tensor d_table, tensor d_y, const int32_t *ids,
                           const int32_t *order, int32_t first_id) {
    const struct lookup lookup = {d_y, d_table, ids, order, first_id};
    cpu_split(backend, d_y.rows, d_y.cols, embed_rows_backward, &lookup);
}

struct scaling {
    tensor x;
    float factor;
    const int32_t *ids;
    int32_t cleared_id;
};

static void scale_rows(const void *context, struct part part) {
    const struct scaling *s = context;
    for (int64_t t = part.first; t < part.end; t++) {
        if (s->ids[t] == s->cleared_id)
            clear_span(row_of(s->x, t));
        else
            scale_span(row_of(s->x, t), s->factor, row_of(s->x, t));
    }
}

static void scale_tokens(struct backend *backend, tensor x, double factor, const int32_t *ids,
                         int32_t cleared_id) {
    const struct scaling scaling = {x, (float)factor, ids, cleared_id};
    cpu_split(backend, x.rows, x.cols, scale_rows, &scaling);
}

/* ---- Residual and RMSNorm ---- */

struct norm_job {
    const struct residual_norm *op;
    struct coded_mask mask;
    const struct residual_norm_grads *grads;
    float *scale_sums;
};

static void norm_rows(const void *context, struct part part) {
    const struct norm_job *job = context;
    const struct residual_norm *n = job->op;
    const int64_t width = n->residual.cols;
    const bool has_previous = n->previous.rows > 0, has_sublayer_out = n->sublayer_out.rows > 0;
    const struct span scale = floats_at(n->scale.data, width);
    const float offset = (float)n->scale_offset;
    for (int64_t t = part.first; t < part.end; t++) {
        const struct span residual = floats_at(floats_of(n->residual, t), width);
        const struct span previous = floats_at(floats_of(n->previous, has_previous ? t : 0), width);
        const struct span sublayer_out = row_of(n->sublayer_out, has_sublayer_out ? t : 0);
        const struct span normed = row_of(n->normed, t);
        const struct row_mask mask = mask_of_token(&job->mask, t);
        vec squares = {0};
        FOR_VECTORS(i, width) {
            vec x = has_previous ? load(previous, i) : splat(0);
            if (has_sublayer_out) x += drop(mask, i, load(sublayer_out, i));
            store(residual, i, x);
            squares = multiply_add(x, x, squares);
        }
        const float inverse_rms = 1 / sqrtf(sum_of(squares) / (float)width + (float)n->epsilon);
        *floats_of(n->inverse_rms, t) = inverse_rms;
        FOR_VECTORS(i, width) {
            store(normed, i, load(residual, i) * inverse_rms * (offset + load(scale, i)));
        }
    }
}

static void residual_norm(struct backend *backend, const struct residual_norm *n) {
    const struct norm_job job = {.op = n, .mask = code_mask(backend, n->mask, n->residual.cols)};
    cpu_split(backend, n->residual.rows, n->residual.cols, norm_rows, &job);
}

static struct span scale_sums_of(const struct norm_job *job, int part) {
    const int64_t width = job->op->residual.cols;
    return floats_at(job->scale_sums + part * whole_lines(width), width);
}

static void norm_rows_backward(const void *context, struct part part) {
    const struct norm_job *job = context;
    const struct residual_norm *n = job->op;
    const int64_t width = n->residual.cols;
    const struct span scale = floats_at(n->scale.data, width);
    const float offset = (float)n->scale_offset;
    const struct span d_scale = scale_sums_of(job, part.index);
    clear_span(d_scale);
    for (int64_t t = part.first; t < part.end; t++) {
        const struct span residual = floats_at(floats_of(n->residual, t), width);
        const struct span d_residual = floats_at(floats_of(job->grads->d_residual, t), width);
        const struct span d_normed = row_of(job->grads->d_normed, t);
        const struct span d_sublayer_out = row_of(job->grads->d_sublayer_out, t);
        const struct row_mask mask = mask_of_token(&job->mask, t);
        const float inverse_rms = *floats_of(n->inverse_rms, t);
        vec along = {0}; /* The part of the gradient that would only change the residual's size. */
        FOR_VECTORS(i, width) {
            const vec product = load(d_normed, i) * (load(residual, i) * inverse_rms);
            store(d_scale, i, load(d_scale, i) + product);
            along = multiply_add(product, offset + load(scale, i), along);
        }
        const float projection = sum_of(along) / (float)width * inverse_rms;
        FOR_VECTORS(i, width) {
            const vec across =
                load(d_normed, i) * (offset + load(scale, i)) - load(residual, i) * projection;
            const vec d = multiply_add(across, splat(inverse_rms), load(d_residual, i));
            store(d_residual, i, d);
            store(d_sublayer_out, i, drop(mask, i, d));
        }
    }
}

static void residual_norm_backward(struct backend *backend, const struct residual_norm_grads *g,
                                   const struct residual_norm *n) {
    const int64_t width = n->residual.cols;
    float *scratch = cpu_scratch(backend, layers_scratch(backend, width));
    const struct norm_job job = {n, code_mask(backend, n->mask, width), g,
                                 scratch + whole_lines(width)};
    const int parts = cpu_split(backend, n->residual.rows, width, norm_rows_backward, &job);
    for (int part = 0; part < parts; part++)
        add_span(row_of(g->d_scale, 0), scale_sums_of(&job, part));
}

/* ---- Activation ---- */

struct curve {
    vec value, slope;
};

/* x times the sigmoid of u, where du is the slope of u. */
INLINE struct curve sigmoid_gate(vec x, vec u, vec du) {
    const vec gate = 1 / (1 + exponential(-larger(splat(-87), u)));
    return (struct curve){x * gate, multiply_add(x * gate, (1 - gate) * du, gate)};
}

/* x times the normal distribution function, by Abramowitz and Stegun's 26.2.17 (good to 7.5e-8). */
INLINE struct curve normal_gate(vec x) {
    const vec density = (float)(M_2_SQRTPI * M_SQRT1_2 / 2) * exponential(-0.5f * x * x);
    const vec t = 1 / (1 + 0.2316419f * larger(x, -x));
    vec sum = multiply_add(splat(1.330274429f), t, splat(-1.821255978f));
    sum = multiply_add(sum, t, splat(1.781477937f));
    sum = multiply_add(sum, t, splat(-0.356563782f));
    sum = multiply_add(sum, t, splat(0.319381530f));
    const vec tail = density * sum * t, gate = choose(x < 0, tail, 1 - tail);
    return (struct curve){x * gate, multiply_add(x, density, gate)};
}

INLINE struct curve curve_at(enum activation activation, vec x) {
    /* (1 + tanh(u)) / 2 is the sigmoid of 2 u. */
    const float linear = (float)(2 * M_2_SQRTPI * M_SQRT1_2), cubic = linear * 0.044715f;
    switch (activation) {
    case ACTIVATION_RELU: return (struct curve){larger(splat(0), x), keep_where(x > 0, splat(1))};
    case ACTIVATION_GELU_TANH:
        return sigmoid_gate(x, x * multiply_add(x * x, splat(cubic), splat(linear)),
                            multiply_add(x * x, splat(3 * cubic), splat(linear)));
    case ACTIVATION_GELU_ERF: return normal_gate(x);
    default: return sigmoid_gate(x, x, splat(1));
    }
}

struct activation_job {
    const struct hidden_layer *op;
    struct coded_mask mask;
    tensor d_input, d_hidden;
};

static void activate_rows(const void *context, struct part part) {
    const struct activation_job *job = context;
    const struct hidden_layer h = *job->op;
    const int64_t width = h.hidden.cols;
    for (int64_t t = part.first; t < part.end; t++) {
        const struct span hidden = row_of(h.hidden, t), left = span_in(h.input, t, 0, width);
        const struct span right = span_in(h.input, t, h.gated ? width : 0, width);
        const struct row_mask mask = mask_of_token(&job->mask, t);
        FOR_VECTORS(i, width) {
            const vec value = curve_at(h.activation, load(left, i)).value;
            store(hidden, i, drop(mask, i, h.gated ? value * load(right, i) : value));
        }
    }
}

static void activate(struct backend *backend, const struct hidden_layer *h) {
    const struct activation_job job = {.op = h,
                                       .mask = code_mask(backend, h->mask, h->hidden.cols)};
    cpu_split(backend, h->hidden.rows, h->hidden.cols, activate_rows, &job);
}

static void activate_rows_backward(const void *context, struct part part) {
    const struct activation_job *job = context;
    const struct hidden_layer h = *job->op;
    const int64_t width = job->d_hidden.cols, second = h.gated ? width : 0;
    for (int64_t t = part.first; t < part.end; t++) {
        const struct span left = span_in(h.input, t, 0, width);
        const struct span right = span_in(h.input, t, second, width);
        const struct span d_left = span_in(job->d_input, t, 0, width);
        const struct span d_right = span_in(job->d_input, t, second, width);
        const struct span d_hidden = row_of(job->d_hidden, t);
        const struct row_mask mask = mask_of_token(&job->mask, t);
        FOR_VECTORS(i, width) {
            const struct curve f = curve_at(h.activation, load(left, i));
            const vec d = drop(mask, i, load(d_hidden, i));
            store(d_left, i, h.gated ? d * f.slope * load(right, i) : d * f.slope);
            if (h.gated) store(d_right, i, d * f.value);
        }
    }
}

static void activate_backward(struct backend *backend, tensor d_input, tensor d_hidden,
                              const struct hidden_layer *h) {
    const struct activation_job job = {h, code_mask(backend, h->mask, d_hidden.cols), d_input,
                                       d_hidden};
    cpu_split(backend, d_hidden.rows, d_hidden.cols, activate_rows_backward, &job);
}
