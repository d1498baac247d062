#include "model/layers/fp8.h"

#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A scale is 2 to the power of its character less ZERO. The product of two still fits a float. */
enum { LEAST_EXPONENT = -30, MOST_EXPONENT = 60, ZERO = 'A', UNKNOWN = '!' };

/* How many times the last step's maximum must fit the format. Weights move little in one step, and
 * gradients much, but e5m2 has range to spare. */
static const double headroom[] = {[FP8_INPUT] = 2, [FP8_GRADIENT] = 16, [FP8_WEIGHT] = 1};

struct fp8_scales {
    const struct params *params;
    int *first_of_param; /* Of its three scales, or -1. Parameters have one order on every grid. */
    int count;
    tensor maxima, host_maxima;
    char exponents[FP8_MOST_SCALES + 1];
};

static bool is_projection(const struct param *param) {
    const enum part part = param->part;
    return param->expert == NO_EXPERT && part != PART_TABLE && part != PART_ROUTER &&
           param->usage == USED_AS_LINEAR;
}

struct fp8_scales *fp8_create(const struct params *params, const struct backend *backend) {
    if (backend->request.precision != PRECISION_FP8) return NULL;
    struct fp8_scales *scales = memory_new(1, sizeof *scales);
    scales->params = params;
    scales->first_of_param = memory_new((size_t)params->count, sizeof(int));
    for (int i = 0; i < params->count; i++) {
        const bool is_scaled = is_projection(&params->items[i]) && scales->count < FP8_MOST_SCALES;
        scales->first_of_param[i] = is_scaled ? scales->count : -1;
        if (is_scaled) scales->count += FP8_OPERANDS;
    }
    /* A dry run takes the way of every step but the first. */
    memset(scales->exponents, backend->counts ? ZERO : UNKNOWN, (size_t)scales->count);
    return scales;
}

void fp8_destroy(struct fp8_scales *scales) {
    if (scales) free(scales->first_of_param);
    free(scales);
}

void fp8_lay_out(struct fp8_scales *scales, struct arena *device, struct arena *pinned) {
    if (!scales) return;
    scales->maxima = arena_tensor(device, DTYPE_F32, 1, scales->count);
    scales->host_maxima = arena_tensor(pinned, DTYPE_F32, 1, scales->count);
}

void fp8_clear_maxima(struct fp8_scales *scales, struct backend *backend) {
    if (scales) OP(backend, zero, scales->maxima);
}

void fp8_fetch_maxima(struct fp8_scales *scales, struct backend *backend) {
    if (scales)
        OP(backend, download, scales->host_maxima.data, scales->maxima.data,
           tensor_bytes(scales->maxima));
}

static char exponent_for(double maximum, enum fp8_operand operand) {
    if (maximum == 0 || !isfinite(maximum)) return UNKNOWN;
    const double room = fp8_largest(operand == FP8_GRADIENT ? DTYPE_E5M2 : DTYPE_E4M3) /
                        (headroom[operand] * maximum);
    return (char)(ZERO + max_of(LEAST_EXPONENT, min_of(MOST_EXPONENT, ilogb(room))));
}

void fp8_rescale(struct fp8_scales *scales, const struct grid *grid) {
    if (!scales) return;
    float *maxima = scales->host_maxima.data;
    grid_host_all_reduce(grid, GRID_ALL, maxima, scales->count, MPI_FLOAT, MPI_MAX);
    for (int i = 0; i < scales->count; i++)
        scales->exponents[i] = exponent_for(maxima[i], (enum fp8_operand)(i % FP8_OPERANDS));
}

void fp8_store(const struct fp8_scales *scales, char text[FP8_MOST_SCALES + 1]) {
    memset(text, 0, FP8_MOST_SCALES + 1);
    if (scales) memcpy(text, scales->exponents, (size_t)scales->count);
}

void fp8_restore(struct fp8_scales *scales, const char *text) {
    if (scales && strlen(text) == (size_t)scales->count)
        memcpy(scales->exponents, text, (size_t)scales->count);
}

bool fp8_find_scale(struct cast *out, const struct fp8_scales *scales, const struct weight *weight,
                    enum fp8_operand operand) {
    const int first = scales ? scales->first_of_param[weight->params - scales->params->items] : -1;
    if (first < 0) return false;
    const int index = first + (int)operand, exponent = scales->exponents[index] - ZERO;
    out->maximum = tensor_cols(scales->maxima, index, 1);
    out->scale = exponent >= LEAST_EXPONENT && exponent <= MOST_EXPONENT ? ldexp(1, exponent) : 0;
    return true;
}
