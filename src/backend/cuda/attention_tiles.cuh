/* attention_tiles.cuh: 16-bit tiles in shared memory, fp32 fragments in registers, and the
 * tensor-core matmuls between them. */
#pragma once
#include "backend/cuda/attention_job.cuh"

#include <type_traits>

template <class T> constexpr bool IS_BF16 = std::is_same_v<T, bf16>;

DEVICE int quad() { return (int)(threadIdx.x % 32 / 4); }
DEVICE int place_in_quad() { return (int)(threadIdx.x % 4); }

/* A matrix spread over a warp in the layout of mma's C. A lane's element (i, j) is in row
 * quad() + row_step(i) and column 2 place_in_quad() + column_step(j). Every index must be known
 * when compiling, or the fragment leaves the registers. */
template <int ROWS, int COLUMNS> struct fragment {
    static constexpr int LANE_ROWS = ROWS / 8, LANE_COLUMNS = COLUMNS / 4;
    float blocks[ROWS / 16][COLUMNS / 8][4];

    DEVICE float &at(int i, int j) { return blocks[i / 2][j / 2][i % 2 * 2 + j % 2]; }
    DEVICE float at(int i, int j) const { return blocks[i / 2][j / 2][i % 2 * 2 + j % 2]; }
    /* Columns j and j + 1, for an even j, rounded to T. */
    template <class T> DEVICE uint32_t pair(int i, int j) const {
        return IS_BF16<T> ? pack_bf16(at(i, j), at(i, j + 1)) : pack_fp16(at(i, j), at(i, j + 1));
    }

    /* Calls visit(element, i, j) for each of the lane's elements, block by block. */
    template <class Visitor> DEVICE void each(Visitor visit) {
        UNROLL for (int j = 0; j < LANE_COLUMNS; j += 2) {
            UNROLL for (int i = 0; i < LANE_ROWS; i++) {
                visit(at(i, j), i, j);
                visit(at(i, j + 1), i, j + 1);
            }
        }
    }
};

DEVICE int row_step(int i) { return 8 * i; }
DEVICE int column_step(int j) { return j / 2 * 8 + j % 2; }

/* Tokens of WIDTH features in shared memory. A row is made of lines of 128 bytes, and a line of
 * eight cells. Cell c of row r is kept in place c ^ (r % 8) of its line, so that the eight rows
 * which an ldmatrix reads together lie in different banks. */
template <class T, int WIDTH> struct shared_tile {
    static constexpr int CELL_BYTES = 16, LINE_BYTES = 128, LINES = WIDTH / 64;
    static constexpr int ROW_BYTES = LINES * LINE_BYTES;
    char *data;

    /* Both keep the permutation: `row` is a multiple of 8, and `feature` of 64. */
    DEVICE shared_tile from_row(int row) const { return {data + row * ROW_BYTES}; }
    DEVICE shared_tile from_feature(int feature) const { return {data + feature * 2}; }

    /* Cell lane_cell + step of a row, where the two share no bit and lane_cell is below 8. With the
     * lane's part apart from the constant `step`, addresses differ by constants and need few
     * registers. */
    DEVICE char *cell(int row, int lane_cell, int step = 0) const {
        const int lane_offset = row * ROW_BYTES + CELL_BYTES * (lane_cell ^ (row & 7));
        return data + (lane_offset ^ CELL_BYTES * (step % 8)) + LINE_BYTES * (step / 8);
    }

    /* Each of these reads the 16 x 16 block of rows 16 m and features 16 n onwards. */
    DEVICE void read_as_left(uint32_t (&a)[4], int m, int n) const {
        ldmatrix(a, from_row(16 * m).cell(lane_index() % 16, lane_index() / 16, 2 * n));
    }
    /* As two right operands whose inner dimension is the features: one for each 8 rows. */
    DEVICE void read_for_dots(uint32_t (&b)[4], int m, int n) const {
        ldmatrix(b, from_row(16 * m).cell(lane_index() / 16 * 8 + lane_index() % 8,
                                          lane_index() / 8 % 2, 2 * n));
    }
    /* As two right operands whose inner dimension is the rows: one for each 8 features. */
    DEVICE void read_for_weighting(uint32_t (&b)[4], int m, int n) const {
        ldmatrix_trans(b, from_row(16 * m).cell(lane_index() % 16, lane_index() / 16, 2 * n));
    }

    /* Calls copy(target, source, whether the token exists, index) for each cell that this thread
     * moves of the ROWS tokens from `first` on. */
    template <int ROWS, int THREADS, class Copy>
    DEVICE void each_cell(const token_rows<const T> &tokens, int first, Copy copy) const {
        constexpr int ROWS_AT_ONCE = THREADS / 8;
        static_assert(ROWS_AT_ONCE % 8 == 0 && ROWS % ROWS_AT_ONCE == 0);
        const int row = (int)(threadIdx.x / 8), own_cell = (int)(threadIdx.x % 8);
        const int left = tokens.count - first - row;
        const uint32_t stride = (uint32_t)tokens.stride;
        /* The lane's part has 32 bits, and is cheap enough to work out again for every tile. */
        const uint32_t lane_offset = (uint32_t)row * stride + 8 * (uint32_t)own_cell;
        const T *source = tokens.data + (uint64_t)(uint32_t)first * stride + lane_offset;
        char *target = cell(row, own_cell);
        UNROLL for (int r = 0; r < ROWS; r += ROWS_AT_ONCE, source += ROWS_AT_ONCE * stride) {
            UNROLL for (int line = 0; line < LINES; line++) {
                copy(target + r * ROW_BYTES + line * LINE_BYTES, source + 64 * line, r < left,
                     r / ROWS_AT_ONCE * LINES + line);
            }
        }
    }

    /* A warp writes `results` to the tokens from `first` on. They go by way of this tile, which no
     * other warp may be using, so that each store to global memory is a whole cell. */
    template <int ROWS, int FEATURES>
    DEVICE void write_through(const token_rows<T> &tokens, int first,
                              const fragment<ROWS, FEATURES> &results) const {
        __syncwarp();
        UNROLL for (int i = 0; i < ROWS / 8; i++) {
            UNROLL for (int c = 0; c < FEATURES / 8; c++) {
                char *pairs = from_row(row_step(i)).cell(quad(), 0, c);
                reinterpret_cast<uint32_t *>(pairs)[place_in_quad()] =
                    results.template pair<T>(i, 2 * c);
            }
        }
        __syncwarp();
        const int row = lane_index() / 8, own_cell = lane_index() % 8,
                  left = tokens.count - first - row;
        /* Stepping a pointer to T would make nvcc split these stores into four. */
        uint4 *target = reinterpret_cast<uint4 *>(tokens.row(first + row)) + own_cell;
        const int cells_apart = (int)tokens.stride / 8;
        UNROLL for (int line = 0; line < FEATURES / 64; line++) {
            uint4 cells[ROWS / 4];
            UNROLL for (int r = 0; r < ROWS; r += 4) {
                cells[r / 4] = *reinterpret_cast<uint4 *>(cell(row + r, own_cell, 8 * line));
            }
            UNROLL for (int r = 0; r < ROWS; r += 4) {
                if (r < left) target[r * cells_apart + 8 * line] = cells[r / 4];
            }
        }
    }
};

/* Adds one left operand's products with the two right operands in `b` to columns 16 n onwards. */
template <class T, int ROWS, int COLUMNS>
DEVICE void add_block(fragment<ROWS, COLUMNS> &sums, int m, int n, const uint32_t (&a)[4],
                      const uint32_t (&b)[4]) {
    if constexpr (IS_BF16<T>) {
        mma(sums.blocks[m][2 * n], a, b[0], b[1]);
        mma(sums.blocks[m][2 * n + 1], a, b[2], b[3]);
    } else {
        mma_fp16(sums.blocks[m][2 * n], a, b[0], b[1]);
        mma_fp16(sums.blocks[m][2 * n + 1], a, b[2], b[3]);
    }
}

/* The ROWS tokens that a warp owns, as left operands. RESIDENT ones are read once and then take up
 * registers; others are read again for each product. */
template <class T, int ROWS, int WIDTH, bool RESIDENT = false> class own_tokens {
  public:
    DEVICE explicit own_tokens(shared_tile<T, WIDTH> rows) : tile(rows) {
        UNROLL for (int k = 0; k < (RESIDENT ? WIDTH / 16 : 0); k++) read(k);
    }

    /* dots += these tokens times the first COLUMNS of `others`, transposed. */
    template <int COLUMNS>
    DEVICE void add_dots(fragment<ROWS, COLUMNS> &dots, shared_tile<T, WIDTH> others) {
        UNROLL for (int k = 0; k < WIDTH / 16; k++) {
            if (!RESIDENT) read(k);
            UNROLL for (int n = 0; n < COLUMNS / 16; n++) {
                uint32_t b[4];
                others.read_for_dots(b, n, k);
                UNROLL for (int m = 0; m < ROWS / 16; m++)
                    add_block<T>(dots, m, n, operands[k][m], b);
            }
        }
    }

  private:
    shared_tile<T, WIDTH> tile;
    uint32_t operands[WIDTH / 16][ROWS / 16][4];

    DEVICE void read(int k) {
        UNROLL for (int m = 0; m < ROWS / 16; m++) tile.read_as_left(operands[k][m], m, k);
    }
};

/* sums += weights, rounded to T, times the first COLUMNS tokens of `others`. Two blocks of a
 * fragment side by side are laid out like one left operand, so the weights stay in registers. */
template <class T, int ROWS, int FEATURES, int COLUMNS, int WIDTH>
DEVICE void add_weighted(fragment<ROWS, FEATURES> &sums, const fragment<ROWS, COLUMNS> &weights,
                         shared_tile<T, WIDTH> others) {
    uint32_t operands[COLUMNS / 16][ROWS / 16][4];
    UNROLL for (int m = 0; m < ROWS / 16; m++) {
        UNROLL for (int k = 0; k < COLUMNS / 16; k++) {
            UNROLL for (int part = 0; part < 4; part++) {
                operands[k][m][part] =
                    weights.template pair<T>(2 * m + part % 2, 4 * k + part / 2 * 2);
            }
        }
    }
    UNROLL for (int k = 0; k < COLUMNS / 16; k++) {
        UNROLL for (int n = 0; n < FEATURES / 16; n++) {
            uint32_t b[4];
            others.read_for_weighting(b, k, n);
            UNROLL for (int m = 0; m < ROWS / 16; m++) add_block<T>(sums, m, n, operands[k][m], b);
        }
    }
}
