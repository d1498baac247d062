/* tensor.h: a row-major view of a matrix in host or device memory. It owns nothing. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum dtype {
    DTYPE_F32,
    DTYPE_F64,
    DTYPE_BF16,
    DTYPE_F16,
    DTYPE_I32,
    DTYPE_E4M3, /* These two are fp8, named by their bits of exponent and of fraction. */
    DTYPE_E5M2,
    DTYPE_F32_PANELS, /* From here on, packed weights; see backend/panels.h. */
    DTYPE_BF16_PANELS,
    DTYPE_INT8_PANELS,
};

typedef struct {
    void *data;
    enum dtype type;
    int64_t rows, cols;
    int64_t stride; /* Elements from one row to the next. */
} tensor;

struct range {
    int64_t first, count;
};

/* A rectangle of a whole tensor. */
struct block {
    struct range rows, cols;
};

static inline int64_t min_of(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max_of(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t unit) { return divide_up(a, unit) * unit; }
/* Shard `part` of `total` among `parts`. Earlier shards take the remainder: 6 is 2, 2, 1, 1. */
struct range range_share(int64_t total, int64_t parts, int64_t part);

size_t dtype_size(enum dtype type);
const char *dtype_name(enum dtype type); /* "fp32", "bf16" and so on. */
static inline bool dtype_is_fp8(enum dtype type) {
    return type == DTYPE_E4M3 || type == DTYPE_E5M2;
}
static inline double fp8_largest(enum dtype type) { return type == DTYPE_E4M3 ? 448 : 57344; }

/* A view whose rows follow each other with no gap. */
tensor tensor_of(void *data, enum dtype type, int64_t rows, int64_t cols);
tensor tensor_rows(tensor whole, int64_t first, int64_t count);
tensor tensor_cols(tensor whole, int64_t first, int64_t count);
static inline int64_t tensor_count(tensor t) { return t.rows * t.cols; }
static inline bool tensor_is_empty(tensor t) { return t.rows == 0 || t.cols == 0; }
static inline bool tensor_is_dense(tensor t) { return t.rows <= 1 || t.stride == t.cols; }
/* The bytes of its elements, without gaps. */
size_t tensor_bytes(tensor t);

/* For host memory only. Values are rounded to nearest, ties to even; fp8 saturates. */
double tensor_get(tensor t, int64_t row, int64_t col);
void tensor_set(tensor t, int64_t row, int64_t col, double value);
bool tensor_is_finite(tensor t); /* Of fp32 or bf16. */
/* Copies between two host views of one shape, converting the type. */
void tensor_convert(tensor to, tensor from);
