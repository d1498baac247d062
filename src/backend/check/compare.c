/* compare.c: the tolerances, and the comparison of what two trials left in memory.
 *
 * A unit is the largest relative error of one rounding. An element may be off by two units of its
 * own type, which is one step of it, plus what its accuracy allows for the arithmetic. Every case
 * keeps its terms near 1, so a tensor is never judged against less than LEAST_SIZE, even if all of
 * them cancel. */
#include "backend/check/trial.h"

#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    STORED_UNITS = 2,
    ACCUM_UNITS = 128, /* Sums of up to thousands of terms in any order, and a fast exp. */
    OFFSET_UNITS = 8,  /* Each rounding of an exponent x changes exp(x) by up to x units. */
    NARROW_UNITS = 4,  /* Two matmuls in a row, each of two rounded operands. */
};

#define LEAST_SIZE 0.25
#define TF32_UNIT 0x1p-10 /* Tensor cores may cut their operands instead of rounding them. */

static double unit_of(enum dtype type) {
    static const double units[] = {
        [DTYPE_BF16] = 0x1p-8, [DTYPE_F16] = 0x1p-11, [DTYPE_F32] = 0x1p-24, [DTYPE_F64] = 0x1p-53};
    return units[type];
}

/* Below the normal numbers of fp16, its steps stop shrinking. */
static double rounding_error(enum dtype type, double value) {
    return unit_of(type) * fmax(fabs(value), type == DTYPE_F16 ? 0x1p-14 : 0);
}

/* A GPU may round a product p to c's type and then add it to c in memory. With a unit u,
 *     |round(c + round(p)) - (c + p)| <= u |c + p| + (1 + u) u |p|.
 * Every output is allowed the first term. This is the second, which matters where c cancels p. */
static double addend_error(const struct trial *t, const struct operand *o, int64_t row, int64_t col,
                           double expected) {
    if (o->accuracy != ADDED) return 0;
    const double addend = expected - tensor_get(t->operands[o->original].host, row, col);
    return (1 + unit_of(o->type)) * rounding_error(o->type, addend);
}

static double arithmetic_error(const struct trial *t, enum accuracy accuracy) {
    const double accum = (ACCUM_UNITS + OFFSET_UNITS * fabs(t->shape->offset)) * unit_of(t->accum);
    const double narrow = t->precision == PRECISION_TF32 ? TF32_UNIT : unit_of(t->compute);
    return accuracy == NARROW ? accum + NARROW_UNITS * narrow : accum;
}

static double size_of(tensor x) {
    double size = LEAST_SIZE;
    for (int64_t row = 0; row < x.rows; row++)
        for (int64_t col = 0; col < x.cols; col++)
            if (isfinite(tensor_get(x, row, col))) size = fmax(size, fabs(tensor_get(x, row, col)));
    return size;
}

/* The error as a fraction of its tolerance. NaN is expected where nothing is to be written. */
static double error_of(const struct trial *t, const struct operand *o, int64_t row, int64_t col,
                       double expected, double size) {
    const double found = tensor_get(o->host, row, col);
    if (o->accuracy == EXACT || isinf(found)) expected = trial_round(expected, o->type);
    if (found == expected || (isnan(found) && isnan(expected))) return 0;
    if (o->accuracy == EXACT || o->accuracy == REPEATED) return INFINITY;
    if (!isfinite(found) || !isfinite(expected)) return INFINITY;
    if (o->accuracy == RELATIVE) size = fabs(expected);
    return fabs(found - expected) /
           (STORED_UNITS * rounding_error(o->type, expected) +
            addend_error(t, o, row, col, expected) + arithmetic_error(t, o->accuracy) * size);
}

static status compare_values(const struct trial *t, const struct operand *o, tensor expected,
                             double *worst) {
    if (o->accuracy == UNCHANGED || o->accuracy == UNSPECIFIED) return OK;
    const double size = size_of(expected);
    double largest = 0;
    int64_t at_row = 0, at_col = 0;
    for (int64_t row = 0; row < expected.rows; row++)
        for (int64_t col = 0; col < expected.cols; col++) {
            const double error = error_of(t, o, row, col, tensor_get(expected, row, col), size);
            if (error > largest) largest = error, at_row = row, at_col = col;
        }
    *worst = fmax(*worst, largest);
    if (largest <= 1) return OK;
    return fail(STATUS_DEVICE, "%s[%lld, %lld] is %.9g instead of %.9g", o->name, (long long)at_row,
                (long long)at_col, tensor_get(o->host, at_row, at_col),
                tensor_get(expected, at_row, at_col));
}

/* Takes an output's elements from `now` into the host's copy. No other byte may have changed. */
static status accept_contents(const struct operand *o, char *now) {
    tensor written = o->host;
    written.data = now + ((char *)o->host.data - o->host_memory);
    if (o->accuracy != UNCHANGED) tensor_convert(o->host, written);
    if (memcmp(now, o->host_memory, o->bytes) == 0) return OK;
    return fail(STATUS_DEVICE, "it wrote %s %s",
                o->accuracy == UNCHANGED ? "in or near" : "outside", o->name);
}

static status fetch_results(struct trial *t) {
    if (!trial_ready(t)) return t->failure;
    size_t bytes = 0;
    for (size_t i = 0; i < t->count; i++) bytes += t->operands[i].bytes;
    char *const contents = memory_new(bytes, 1), *at = contents;
    for (size_t i = 0; i < t->count; at += t->operands[i++].bytes)
        t->backend->ops->download(t->backend, at, t->operands[i].device_memory,
                                  t->operands[i].bytes);
    status result = backend_finish(t->backend);
    at = contents;
    for (size_t i = 0; i < t->count && result.code == STATUS_OK; at += t->operands[i++].bytes)
        result = accept_contents(&t->operands[i], at);
    free(contents);
    return result;
}

status trial_compare(struct trial *tested, struct trial *oracle, double *error) {
    *error = INFINITY;
    TRY(fetch_results(oracle));
    TRY(fetch_results(tested));
    REQUIRE(tested->count == oracle->count);
    *error = 0;
    for (size_t i = 0; i < tested->count; i++) {
        const struct operand *o = &tested->operands[i];
        const struct operand *expected =
            o->accuracy == REPEATED ? &tested->operands[o->original] : &oracle->operands[i];
        TRY(compare_values(tested, o, expected->host, error));
    }
    return OK;
}
