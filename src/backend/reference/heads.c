/* heads.c: the ops that can treat each head by itself: RMSNorm in place, and rotary positions. */
#include "backend/reference/reference.h"

#include <math.h>

static tensor group_of(tensor x, int64_t token, int64_t group, int64_t width) {
    return tensor_cols(tensor_rows(x, token, 1), group * width, width);
}

static double gain_of(const struct rms_norm *n, int64_t feature) {
    return n->scale_offset + tensor_get(n->scale, 0, feature);
}

void reference_rms_norm(struct backend *backend, const struct rms_norm *n) {
    (void)backend;
    const int64_t width = n->scale.cols;
    if (n->input.data) tensor_convert(n->input, n->x);
    for (int64_t t = 0; t < n->x.rows; t++)
        for (int64_t group = 0; group < n->x.cols / width; group++) {
            const tensor x = group_of(n->x, t, group, width);
            double squares = 0;
            for (int64_t c = 0; c < width; c++) squares += square(tensor_get(x, 0, c));
            const double inverse_rms = 1 / sqrt(squares / (double)width + n->epsilon);
            if (n->inverse_rms.data) tensor_set(n->inverse_rms, t, group, inverse_rms);
            for (int64_t c = 0; c < width; c++)
                tensor_set(x, 0, c, gain_of(n, c) * tensor_get(x, 0, c) * inverse_rms);
        }
}

static void group_backward(tensor d, tensor input, double inverse_rms, const struct rms_norm *n) {
    double along = 0; /* The part of the gradient that would only change the input's size. */
    for (int64_t c = 0; c < d.cols; c++)
        along += tensor_get(d, 0, c) * gain_of(n, c) * tensor_get(input, 0, c) * inverse_rms;
    for (int64_t c = 0; c < d.cols; c++) {
        const double unit = tensor_get(input, 0, c) * inverse_rms;
        const double across = tensor_get(d, 0, c) * gain_of(n, c) - unit * along / (double)d.cols;
        tensor_set(d, 0, c, across * inverse_rms);
    }
}

void reference_rms_norm_backward(struct backend *backend, tensor d_x, tensor d_scale,
                                 const struct rms_norm *n) {
    (void)backend;
    const int64_t width = n->scale.cols;
    for (int64_t c = 0; d_scale.rows && c < width; c++) {
        double sum = 0;
        for (int64_t t = 0; t < d_x.rows; t++)
            for (int64_t at = c; at < d_x.cols; at += width)
                sum += tensor_get(d_x, t, at) * tensor_get(n->input, t, at) *
                       tensor_get(n->inverse_rms, t, at / width);
        add_to(d_scale, 0, c, sum);
    }
    for (int64_t t = 0; t < d_x.rows; t++)
        for (int64_t group = 0; group < d_x.cols / width; group++)
            group_backward(group_of(d_x, t, group, width), group_of(n->input, t, group, width),
                           tensor_get(n->inverse_rms, t, group), n);
}

void reference_rotate(struct backend *backend, const struct rotation *r) {
    (void)backend;
    const int32_t half = r->head_size / 2, *offset = r->sequences.offsets;
    for (int64_t t = 0; t < r->x.rows; t++) {
        while (!r->lengths && offset[1] <= t) offset++;
        const double position = (double)(r->lengths ? r->lengths[t] - 1 : t - *offset);
        for (int32_t j = 0; j < half; j++) {
            const double angle = r->rate * position * pow(r->base, -(double)j / half);
            for (int64_t c = j; c < r->x.cols; c += r->head_size) {
                const double u = tensor_get(r->x, t, c), v = tensor_get(r->x, t, c + half);
                tensor_set(r->x, t, c, u * cos(angle) - v * sin(angle));
                tensor_set(r->x, t, c + half, v * cos(angle) + u * sin(angle));
            }
        }
    }
}
