#include "base/tensor.h"

#include "base/bf16.h"
#include "base/status.h"

#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    size_t size;
} dtypes[] = {
    [DTYPE_F32] = {"fp32", 4},
    [DTYPE_F64] = {"fp64", 8},
    [DTYPE_BF16] = {"bf16", 2},
    [DTYPE_F16] = {"fp16", 2},
    [DTYPE_I32] = {"int32", 4},
    [DTYPE_E4M3] = {"e4m3", 1},
    [DTYPE_E5M2] = {"e5m2", 1},
    [DTYPE_F32_PANELS] = {"packed fp32", 4},
    [DTYPE_BF16_PANELS] = {"packed bf16", 4},
    [DTYPE_INT8_PANELS] = {"packed int8", 4},
};

size_t dtype_size(enum dtype type) { return dtypes[type].size; }

const char *dtype_name(enum dtype type) { return dtypes[type].name; }

struct range range_share(int64_t total, int64_t parts, int64_t part) {
    const int64_t each = total / parts, extra = total % parts;
    return (struct range){part * each + min_of(part, extra), each + (part < extra)};
}

tensor tensor_of(void *data, enum dtype type, int64_t rows, int64_t cols) {
    return (tensor){.data = data, .type = type, .rows = rows, .cols = cols, .stride = cols};
}

/* A view that is only being counted has no memory, and neither have its parts. */
static void *address_of(tensor t, int64_t row, int64_t col) {
    return t.data ? (char *)t.data + (size_t)(row * t.stride + col) * dtype_size(t.type) : NULL;
}

tensor tensor_rows(tensor whole, int64_t first, int64_t count) {
    REQUIRE(first >= 0 && count >= 0 && first + count <= whole.rows);
    whole.data = address_of(whole, first, 0);
    whole.rows = count;
    return whole;
}

tensor tensor_cols(tensor whole, int64_t first, int64_t count) {
    REQUIRE(first >= 0 && count >= 0 && first + count <= whole.cols);
    REQUIRE(whole.type < DTYPE_F32_PANELS);
    whole.data = address_of(whole, 0, first);
    whole.cols = count;
    return whole;
}

size_t tensor_bytes(tensor t) { return (size_t)tensor_count(t) * dtype_size(t.type); }

static double f16_value(uint16_t bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const double size = exponent == 31 ? (fraction ? (double)NAN : (double)INFINITY)
                        : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                       : ldexp(fraction, -24);
    return bits >> 15 ? -size : size;
}

/* The same with masks in place of branches, so that a loop of these is vectorized. */
static inline float f16_float(uint16_t bits) {
    enum { EXPONENT = 0x7c00, REBIAS = (127 - 15) << 23 };
    const int32_t size = bits & 0x7fff;
    const float subnormal = (float)size * 0x1p-24f;
    uint32_t wide;
    memcpy(&wide, &subnormal, sizeof wide);
    const uint32_t is_normal = -(uint32_t)((size & EXPONENT) != 0);
    const uint32_t normal = (uint32_t)((size << 13) + REBIAS + (size >= EXPONENT) * REBIAS);
    wide = (normal & is_normal) | (wide & ~is_normal) | (uint32_t)(bits & 0x8000) << 16;
    float value;
    memcpy(&value, &wide, sizeof value);
    return value;
}

static uint16_t f16_bits(double value) {
    enum { LEAST_EXPONENT = -14, INFINITE = 0x7c00, NOT_A_NUMBER = 0x7e00 };
    if (isnan(value)) return NOT_A_NUMBER;
    const int sign = signbit(value) ? 0x8000 : 0;
    const double size = fabs(value);
    if (size >= 65520) return (uint16_t)(sign | INFINITE);
    const int exponent = ilogb(fmax(size, ldexp(1, LEAST_EXPONENT)));
    /* The leading one, or a carry from the rounding, moves into the exponent's bits. */
    const int steps = (int)rint(ldexp(size, 10 - exponent));
    return (uint16_t)(sign | (((exponent - LEAST_EXPONENT) << 10) + steps));
}

/* Rounds fp32 to fp16, many times faster than through a double. */
static uint16_t f16_bits_of_float(float value) {
    const float size = fabsf(value);
    if (!(size < 65520)) return f16_bits(value);
    /* The last place of 0.5 is a subnormal's, so adding it does the rounding. */
    const bool is_subnormal = size < 0x1p-14f;
    const float aligned = is_subnormal ? size + 0.5f : size * 0x1p-112f;
    uint32_t bits;
    memcpy(&bits, &aligned, sizeof bits);
    if (!is_subnormal) bits = (bits + 0xfff + (bits >> 13 & 1)) >> 13;
    return (uint16_t)((signbit(value) ? 0x8000 : 0) | bits);
}

/* e5m2 is the upper byte of fp16. e4m3 has no infinity, and only one NaN of each sign. */
static double fp8_value(uint8_t bits, enum dtype type) {
    if (type == DTYPE_E5M2) return f16_value((uint16_t)(bits << 8));
    if ((bits & 0x7f) == 0x7f) return NAN;
    return 256 * f16_value((uint16_t)((bits & 0x80) << 8 | (bits & 0x7f) << 7));
}

static uint8_t fp8_bits(double value, enum dtype type) {
    if (isnan(value)) return 0x7f;
    const int fraction_bits = type == DTYPE_E4M3 ? 3 : 2, least = type == DTYPE_E4M3 ? -6 : -14;
    const double size = fmin(fabs(value), fp8_largest(type));
    const int exponent = ilogb(fmax(size, ldexp(1, least)));
    const int steps = (int)rint(ldexp(size, fraction_bits - exponent));
    return (uint8_t)((signbit(value) ? 0x80 : 0) | (((exponent - least) << fraction_bits) + steps));
}

double tensor_get(tensor t, int64_t row, int64_t col) {
    const int64_t i = row * t.stride + col;
    switch (t.type) {
    case DTYPE_F32: return ((const float *)t.data)[i];
    case DTYPE_F64: return ((const double *)t.data)[i];
    case DTYPE_BF16: return bf16_value(((const uint16_t *)t.data)[i]);
    case DTYPE_F16: return f16_value(((const uint16_t *)t.data)[i]);
    case DTYPE_E4M3:
    case DTYPE_E5M2: return fp8_value(((const uint8_t *)t.data)[i], t.type);
    default: return ((const int32_t *)t.data)[i];
    }
}

void tensor_set(tensor t, int64_t row, int64_t col, double value) {
    const int64_t i = row * t.stride + col;
    switch (t.type) {
    case DTYPE_F32: ((float *)t.data)[i] = (float)value; break;
    case DTYPE_F64: ((double *)t.data)[i] = value; break;
    case DTYPE_BF16: ((uint16_t *)t.data)[i] = bf16_bits((float)value); break;
    case DTYPE_F16: ((uint16_t *)t.data)[i] = f16_bits(value); break;
    case DTYPE_E4M3:
    case DTYPE_E5M2: ((uint8_t *)t.data)[i] = fp8_bits(value, t.type); break;
    default: ((int32_t *)t.data)[i] = (int32_t)value;
    }
}

/* The conversions that whole models go through have fast loops. */
static void convert_row(tensor to, tensor from) {
    if (to.type == from.type) {
        memmove(to.data, from.data, tensor_bytes(to));
    } else if (to.type == DTYPE_F32 && from.type == DTYPE_BF16) {
        for (int64_t i = 0; i < to.cols; i++)
            ((float *)to.data)[i] = bf16_value(((const uint16_t *)from.data)[i]);
    } else if (to.type == DTYPE_BF16 && from.type == DTYPE_F32) {
        for (int64_t i = 0; i < to.cols; i++)
            ((uint16_t *)to.data)[i] = bf16_bits(((const float *)from.data)[i]);
    } else if (to.type == DTYPE_F16 && from.type == DTYPE_F32) {
        for (int64_t i = 0; i < to.cols; i++)
            ((uint16_t *)to.data)[i] = f16_bits_of_float(((const float *)from.data)[i]);
    } else if (to.type == DTYPE_F32 && from.type == DTYPE_F16) {
        for (int64_t i = 0; i < to.cols; i++)
            ((float *)to.data)[i] = f16_float(((const uint16_t *)from.data)[i]);
    } else if (to.type == DTYPE_BF16 && from.type == DTYPE_F16) {
        for (int64_t i = 0; i < to.cols; i++)
            ((uint16_t *)to.data)[i] = bf16_bits(f16_float(((const uint16_t *)from.data)[i]));
    } else {
        for (int64_t i = 0; i < to.cols; i++) tensor_set(to, 0, i, tensor_get(from, 0, i));
    }
}

void tensor_convert(tensor to, tensor from) {
    REQUIRE(to.rows == from.rows && to.cols == from.cols);
    if (tensor_is_empty(to)) return;
    for (int64_t row = 0; row < to.rows; row++)
        convert_row(tensor_rows(to, row, 1), tensor_rows(from, row, 1));
}

bool tensor_is_finite(tensor t) {
    REQUIRE(tensor_is_dense(t) && (t.type == DTYPE_F32 || t.type == DTYPE_BF16));
    int is_finite = true;
    for (int64_t i = 0; i < tensor_count(t); i++)
        is_finite &= 0 != isfinite(t.type == DTYPE_F32 ? ((const float *)t.data)[i]
                                                       : bf16_value(((const uint16_t *)t.data)[i]));
    return is_finite;
}
