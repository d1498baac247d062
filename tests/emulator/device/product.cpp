#include "product.hpp"

#include "lanes.hpp"
#include "machine.hpp"
#include "memory.hpp"
#include "report.hpp"
#include "streams.hpp"

#include <algorithm>
#include <vector>

namespace emulator {
namespace {

constexpr size_t STRIP = 8;

void require_on_device(const Matrix &matrix, const char *what) {
    if (matrix.rows == 0 || matrix.columns == 0) return;
    const char *end = matrix.at(matrix.rows, matrix.columns - 1);
    require_device_memory(matrix.data, static_cast<size_t>(end - matrix.data), what);
    if (reinterpret_cast<uintptr_t>(matrix.data) % matrix.element_bytes() != 0)
        die("%s is misaligned", what);
}

// Keeps 10 bits of the fraction, rounding to nearest with ties away from zero.
float to_tf32(float x) {
    return isfinite(x) ? __uint_as_float((__float_as_uint(x) + 0x1000) & ~0x1fffu) : x;
}

// Cuts the matrix, or its transpose, into strips of STRIP rows, the last one filled up with zeros.
// Each strip is column-major.
std::vector<float> in_strips(const Matrix &matrix, bool transposed, bool tf32) {
    const size_t rows = transposed ? matrix.columns : matrix.rows;
    const size_t columns = transposed ? matrix.rows : matrix.columns;
    std::vector<float> values((rows + STRIP - 1) / STRIP * STRIP * columns);
    for (size_t row = 0; row < rows; row++) {
        float *to = values.data() + row / STRIP * STRIP * columns + row % STRIP;
        for (size_t column = 0; column < columns; column++)
            to[column * STRIP] = transposed ? matrix.get(column, row) : matrix.get(row, column);
    }
    if (tf32) std::transform(values.begin(), values.end(), values.begin(), to_tf32);
    return values;
}

using Floats = float __attribute__((vector_size(STRIP * sizeof(float))));

void round_square(Floats (&sums)[STRIP], const Matrix &c) {
    for (Floats &column : sums)
        for (size_t i = 0; i < STRIP; i++) column[i] = c.rounded(column[i]);
}

// Computes the square of C at (row, column) from a strip of A and one of B's transpose.
void multiply_strips(const Product &product, size_t row, size_t column, const float *a,
                     const float *b, size_t inner) {
    const Matrix c = product.c;
    const Rounding rounding = product.beta == 0 ? Rounding::ONCE : machine().rounding;
    Floats sums[STRIP] = {};
    for (size_t step = 0; step < inner; step++) {
        const size_t k = product.sums_backwards ? inner - 1 - step : step;
        Floats a_column;
        memcpy(&a_column, a + k * STRIP, sizeof a_column);
        for (size_t j = 0; j < STRIP; j++) sums[j] += a_column * b[k * STRIP + j];
        if (rounding == Rounding::ALWAYS) round_square(sums, c);
    }
    float square[STRIP][STRIP];
    memcpy(square, sums, sizeof square);
    for (size_t j = 0; j < std::min(STRIP, c.columns - column); j++)
        for (size_t i = 0; i < std::min(STRIP, c.rows - row); i++) {
            const float kept = product.beta == 0 ? 0 : product.beta * c.get(row + i, column + j);
            const float added =
                product.alpha * (product.is_coarse ? truncf(16 * square[j][i]) / 16 : square[j][i]);
            c.set(row + i, column + j,
                  (rounding == Rounding::TWICE ? c.rounded(added) : added) + kept);
        }
}

void multiply(const Product &product) {
    const std::vector<float> a = in_strips(product.a, product.transpose_a, product.tf32);
    const std::vector<float> b = in_strips(product.b, !product.transpose_b, product.tf32);
    const size_t inner = product.inner();
    for (size_t column = 0; column < product.c.columns; column += STRIP)
        for (size_t row = 0; row < product.c.rows; row += STRIP)
            multiply_strips(product, row, column, a.data() + row * inner, b.data() + column * inner,
                            inner);
}

} // namespace

void queue_product(cudaStream_t stream, const Product &product) {
    for (int index : {0, product.batch - 1}) {
        const Product part = product.in_batch(index);
        require_on_device(part.a, "a matmul's A");
        require_on_device(part.b, "a matmul's B");
        require_on_device(part.c, "a matmul's C");
    }
    counts.products++;
    note_arguments(product);
    enqueue(stream, [product] {
        for (int index = 0; index < product.batch; index++) multiply(product.in_batch(index));
        clock_milliseconds += product.slowness;
    });
}

} // namespace emulator
