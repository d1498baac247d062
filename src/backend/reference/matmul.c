/* matmul.c: the matmul. It goes by tiles only so that each element is converted to double
 * once for many uses: every sum still runs along the inner side in order. */
#include "backend/reference/reference.h"

enum { TILE = 32 };

typedef double tile[TILE][TILE];

/* The tile of op(x) that starts at a row and a column, with zeros beyond the edges. */
static void load_tile(tile to, tensor x, bool transposed, int64_t first_row, int64_t first_col) {
    for (int64_t i = 0; i < TILE; i++)
        for (int64_t j = 0; j < TILE; j++) {
            const int64_t row = transposed ? first_col + j : first_row + i;
            const int64_t col = transposed ? first_row + i : first_col + j;
            to[i][j] = row < x.rows && col < x.cols ? tensor_get(x, row, col) : 0;
        }
}

static void multiply_tile(const struct matmul *p, int64_t inner, int64_t row, int64_t col) {
    const int64_t rows = min_of(TILE, p->c.rows - row), cols = min_of(TILE, p->c.cols - col);
    tile a, b, sums = {{0}};
    for (int64_t first = 0; first < inner; first += TILE) {
        load_tile(a, p->a, p->transpose_a, row, first);
        load_tile(b, p->b, p->transpose_b, first, col);
        for (int64_t i = 0; i < rows; i++)
            for (int k = 0; k < TILE; k++)
                for (int j = 0; j < TILE; j++) sums[i][j] += a[i][k] * b[k][j];
    }
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < cols; j++) {
            const double old = p->accumulate ? tensor_get(p->c, row + i, col + j) : 0;
            tensor_set(p->c, row + i, col + j, old + p->alpha * sums[i][j]);
        }
}

void reference_multiply(struct backend *backend, const struct matmul *p) {
    const int64_t inner = p->transpose_a ? p->a.rows : p->a.cols;
    REQUIRE(p->c.rows == (p->transpose_a ? p->a.cols : p->a.rows));
    REQUIRE(p->c.cols == (p->transpose_b ? p->b.rows : p->b.cols));
    REQUIRE(inner == (p->transpose_b ? p->b.cols : p->b.rows));
    REQUIRE(dtype_is_fp8(p->a.type)
                ? p->b.type == DTYPE_E4M3 && p->transpose_b && !p->transpose_a
                : p->a.type == backend->compute && p->b.type == backend->compute);
    REQUIRE(p->c.type == backend->accum || p->c.type == backend->compute);
    for (int64_t row = 0; row < p->c.rows; row += TILE)
        for (int64_t col = 0; col < p->c.cols; col += TILE) multiply_tile(p, inner, row, col);
}

void reference_multiply_heads(struct backend *backend, const struct matmul *p, int32_t heads) {
    REQUIRE(!p->transpose_a && p->c.cols >= heads && p->a.cols >= heads);
    for (int32_t head = 0; head < heads; head++) {
        const struct matmul part = matmul_of_head(p, heads, head);
        backend->ops->multiply(backend, &part);
    }
}
