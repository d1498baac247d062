/* heads.h: the ops that can treat each head by itself: RMSNorm in place, and rotary positions. */
#pragma once
#include "backend/cpu/vector/layers.h"

/* ---- RMSNorm ---- */

static void norm_groups(const void *context, struct part part) {
    const struct rms_norm *n = context;
    const int64_t width = n->scale.cols;
    const struct span scale = row_of(n->scale, 0);
    const float offset = (float)n->scale_offset;
    for (int64_t t = part.first; t < part.end; t++) {
        if (n->input.data) scale_span(row_of(n->input, t), 1, row_of(n->x, t));
        for (int64_t group = 0; group < n->x.cols / width; group++) {
            const struct span x = span_in(n->x, t, group * width, width);
            vec squares = {0};
            FOR_VECTORS(i, width) squares = multiply_add(load(x, i), load(x, i), squares);
            const float inverse_rms = 1 / sqrtf(sum_of(squares) / (float)width + (float)n->epsilon);
            if (n->inverse_rms.data) floats_of(n->inverse_rms, t)[group] = inverse_rms;
            FOR_VECTORS(i, width) store(x, i, load(x, i) * inverse_rms * (offset + load(scale, i)));
        }
    }
}

static void rms_norm(struct backend *backend, const struct rms_norm *n) {
    cpu_split(backend, n->x.rows, n->x.cols, norm_groups, n);
}

struct groups_backward {
    const struct rms_norm *op;
    tensor d_x;
    tensor scale_sums; /* A row for each part. */
};

static void norm_groups_backward(const void *context, struct part part) {
    const struct groups_backward *job = context;
    const struct rms_norm *n = job->op;
    const int64_t width = n->scale.cols;
    const struct span scale = row_of(n->scale, 0);
    const struct span d_scale = span_in(job->scale_sums, part.index, 0, width);
    const float offset = (float)n->scale_offset;
    clear_span(d_scale);
    for (int64_t t = part.first; t < part.end; t++)
        for (int64_t group = 0; group < job->d_x.cols / width; group++) {
            const struct span d = span_in(job->d_x, t, group * width, width);
            const struct span input = span_in(n->input, t, group * width, width);
            const float inverse_rms = floats_of(n->inverse_rms, t)[group];
            vec along = {0}; /* The part of the gradient that would only change the input's size. */
            FOR_VECTORS(i, width) {
                const vec product = load(d, i) * (load(input, i) * inverse_rms);
                store(d_scale, i, load(d_scale, i) + product);
                along = multiply_add(product, offset + load(scale, i), along);
            }
            const float projection = sum_of(along) / (float)width * inverse_rms;
            FOR_VECTORS(i, width) {
                const vec d_unit = load(d, i) * (offset + load(scale, i));
                store(d, i, (d_unit - load(input, i) * projection) * inverse_rms);
            }
        }
}

static void rms_norm_backward(struct backend *backend, tensor d_x, tensor d_scale,
                              const struct rms_norm *n) {
    const int64_t width = n->scale.cols;
    float *scratch = cpu_scratch(backend, layers_scratch(backend, width));
    const struct groups_backward job = {
        n, d_x, tensor_of(scratch, DTYPE_F32, cpu_most_parts(backend), whole_lines(width))};
    const int parts = cpu_split(backend, d_x.rows, d_x.cols, norm_groups_backward, &job);
    for (int part = 0; d_scale.rows && part < parts; part++)
        add_span(row_of(d_scale, 0), span_in(job.scale_sums, part, 0, width));
}

/* ---- Rotary positions ---- */

static int64_t position_of(const struct rotation *r, int64_t token) {
    if (r->lengths) return r->lengths[token] - 1;
    int32_t first = 0; /* The last sequence that starts no later than the token. */
    for (int32_t end = r->sequences.count; end - first > 1;) {
        const int32_t middle = (first + end) / 2;
        *(r->sequences.offsets[middle] <= token ? &first : &end) = middle;
    }
    return token - r->sequences.offsets[first];
}

/* Angles are found in double: at position 10,000 a float would be off by a thousandth. */
static void rotate_rows(const void *context, struct part part) {
    const struct rotation *r = context;
    const int32_t half = r->head_size / 2;
    const double ratio = pow(r->base, -1.0 / half);
    for (int64_t t = part.first; t < part.end; t++) {
        double turns = r->rate * (double)position_of(r, t) / (2 * M_PI);
        FOR_VECTORS(j, half) {
            vec cosine, sine;
            for (int lane = 0; lane < LANES; lane++, turns *= ratio) {
                const float angle = (float)(2 * M_PI * (turns - rint(turns)));
                cosine[lane] = cosf(angle);
                sine[lane] = sinf(angle);
            }
            for (int64_t first = 0; first < r->x.cols; first += r->head_size) {
                const struct span low = span_in(r->x, t, first, half),
                                  high = span_in(r->x, t, first + half, half);
                const vec u = load(low, j), v = load(high, j);
                store(low, j, u * cosine - v * sine);
                store(high, j, v * cosine + u * sine);
            }
        }
    }
}

static void rotate(struct backend *backend, const struct rotation *r) {
    cpu_split(backend, r->x.rows, r->x.cols, rotate_rows, r);
}
