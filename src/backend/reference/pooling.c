/* pooling.c: a vector for each sequence, and the functions of such vectors. */
#include "backend/reference/reference.h"

#include <math.h>

/* The positions that count in one feature of a sequence. */
static struct range positions_of(const struct pooled_sequences *p, int64_t row, int64_t col) {
    struct range range = {p->ranges[2 * row], p->ranges[2 * row + 1]};
    if (range.count == 0) return range;
    const int64_t end = range.first + range.count;
    const tensor x = tensor_rows(p->x, p->offsets[row], end);
    if (p->mode == POOLING_LAST) range.first = end - 1;
    for (int64_t i = range.first + 1; p->mode == POOLING_MAX && i < end; i++)
        if (tensor_get(x, i, col) > tensor_get(x, range.first, col)) range.first = i;
    if (p->mode == POOLING_FIRST || p->mode == POOLING_LAST || p->mode == POOLING_MAX)
        range.count = 1;
    return range;
}

static double weight_of(enum pooling mode, struct range range, int64_t position) {
    const double count = (double)range.count;
    if (mode == POOLING_WEIGHTED)
        return (double)(position + 1) / (count * ((double)range.first + (count + 1) / 2));
    return 1 / (mode == POOLING_MEAN_SQRT ? sqrt(count) : count);
}

void reference_pool(struct backend *backend, tensor y, const struct pooled_sequences *p) {
    (void)backend;
    for (int64_t row = 0; row < y.rows; row++)
        for (int64_t c = 0; c < y.cols; c++) {
            const struct range range = positions_of(p, row, c);
            double sum = 0;
            for (int64_t i = range.first; i < range.first + range.count; i++)
                sum += weight_of(p->mode, range, i) * tensor_get(p->x, p->offsets[row] + i, c);
            tensor_set(y, row, c, sum);
        }
}

void reference_pool_backward(struct backend *backend, tensor d_x, tensor d_y,
                             const struct pooled_sequences *p) {
    (void)backend;
    for (int64_t row = 0; row < d_y.rows; row++)
        for (int64_t c = 0; c < d_y.cols; c++) {
            const struct range range = positions_of(p, row, c);
            for (int64_t i = range.first; i < range.first + range.count; i++)
                add_to(d_x, p->offsets[row] + i, c,
                       weight_of(p->mode, range, i) * tensor_get(d_y, row, c));
        }
}

static double input_of(const struct vector_map *map, int64_t row, int64_t col) {
    return tensor_get(map->x, row, col) + (map->bias.rows ? tensor_get(map->bias, 0, col) : 0);
}

static double length_of(const struct vector_map *map, int64_t row) {
    double squares = 0;
    for (int64_t c = 0; c < map->x.cols; c++) squares += square(input_of(map, row, c));
    return sqrt(squares);
}

void reference_map_vectors(struct backend *backend, tensor y, const struct vector_map *map) {
    (void)backend;
    for (int64_t row = 0; row < y.rows; row++) {
        const double divisor =
            map->function == VECTOR_NORMALIZE ? fmax(length_of(map, row), VECTOR_LEAST_LENGTH) : 1;
        for (int64_t c = 0; c < y.cols; c++) {
            const double u = input_of(map, row, c);
            tensor_set(y, row, c, map->function == VECTOR_TANH ? tanh(u) : u / divisor);
        }
    }
}

void reference_map_vectors_backward(struct backend *backend, tensor d, tensor d_bias,
                                    const struct vector_map *map) {
    (void)backend;
    for (int64_t row = 0; row < d.rows; row++) {
        const bool normalizes = map->function == VECTOR_NORMALIZE;
        const double length = normalizes ? length_of(map, row) : 1;
        double along = 0; /* The part of d that lies along the input, over the input. */
        for (int64_t c = 0; normalizes && length >= VECTOR_LEAST_LENGTH && c < d.cols; c++)
            along += tensor_get(d, row, c) * input_of(map, row, c) / square(length);
        for (int64_t c = 0; c < d.cols; c++) {
            const double u = input_of(map, row, c), d_y = tensor_get(d, row, c);
            tensor_set(d, row, c,
                       map->function == VECTOR_TANH
                           ? d_y * (1 - square(tanh(u)))
                           : (d_y - along * u) / fmax(length, VECTOR_LEAST_LENGTH));
        }
    }
    for (int64_t c = 0; d_bias.rows && c < d.cols; c++) {
        double sum = 0;
        for (int64_t row = 0; row < d.rows; row++) sum += tensor_get(d, row, c);
        add_to(d_bias, 0, c, sum);
    }
}
