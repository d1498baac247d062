/* attention_bias_gradient.cuh: sums of dS along its diagonals, at one addition per element.
 *
 * The 8 x 8 blocks of a fragment are all spread over the lanes alike, so a warp can add up those on
 * each block diagonal in its registers. That folds its tile into a strip of 8 rows, in which an
 * original diagonal is a slanted line. The strip goes to shared memory, and each lane adds some of
 * those lines to the warp's totals. A tile beyond the bias's maximum distance needs only its grand
 * total. */
#pragma once
#include "backend/cuda/attention_fused.cuh"

/* One warp's place in shared memory. */
template <class Tiling> struct alignas(16) diagonal_totals {
    static constexpr int MARGIN = 8; /* Zeros before each row of the strip; others follow it. */
    static constexpr int PITCH = MARGIN + Tiling::DIAGONALS;
    float totals[2 * Tiling::SPAN]; /* Over key - query, from -SPAN. */
    float strip[8 * PITCH];
};

/* A warp's work on one tile. A barrier must come between one tile and the next. */
template <class Tiling> class diagonal_fold {
  public:
    DEVICE diagonal_fold(diagonal_totals<Tiling> &warp, int offset)
        : totals(warp.totals + (Tiling::SPAN + offset - Tiling::WARP_ROWS + lane_index())),
          lines(warp.strip + lane_index()),
          pairs(reinterpret_cast<float2 *>(warp.strip +
                                           (quad() * PITCH + MARGIN + 2 * place_in_quad()))),
          within_max_distance(offset > Tiling::FAR_BEFORE && offset < Tiling::FAR_AFTER) {}

    /* Takes the tile's chunks from left to right. `first` must be known when compiling. */
    DEVICE void add(const typename Tiling::scores &d_scores, int first) {
        UNROLL for (int n = 0; n < Tiling::CHUNK / 8; n++) {
            const int column = first / 8 + n;
            UNROLL for (int row = 0; row < BLOCK_ROWS; row++) {
                float2 &sum = folded[column - row + BLOCK_ROWS - 1];
                const float2 pair = {d_scores.at(row, 2 * n), d_scores.at(row, 2 * n + 1)};
                sum = row == 0 || column == 0 ? pair : float2{sum.x + pair.x, sum.y + pair.y};
            }
            retire(column); /* That diagonal has just reached the last row. */
        }
    }

    DEVICE void finish() {
        UNROLL for (int i = BLOCK_COLUMNS; i < BLOCK_DIAGONALS; i++) retire(i);
        if (!within_max_distance) {
            *totals += grand_total;
            return;
        }
        __syncwarp();
        /* With no store among them, the loads can overlap. */
        float updated[Tiling::DIAGONALS / 32];
        UNROLL for (int i = 0; i < Tiling::DIAGONALS; i += 32) {
            updated[i / 32] = totals[i] + (half_line(i, 0) + half_line(i, 4));
        }
        UNROLL for (int i = 0; i < Tiling::DIAGONALS; i += 32) totals[i] = updated[i / 32];
    }

  private:
    static constexpr int MARGIN = diagonal_totals<Tiling>::MARGIN;
    static constexpr int PITCH = diagonal_totals<Tiling>::PITCH;
    static constexpr int BLOCK_ROWS = Tiling::WARP_ROWS / 8, BLOCK_COLUMNS = Tiling::COLUMNS / 8;
    static constexpr int BLOCK_DIAGONALS = BLOCK_ROWS + BLOCK_COLUMNS - 1;

    /* This lane's first total, the top of its first line, and its first place in the strip. */
    float *totals;
    const float *lines;
    float2 *pairs;
    bool within_max_distance;
    float grand_total = 0;
    float2 folded[BLOCK_DIAGONALS];

    /* Only one of the two will be used, but a branch costs more than the other. */
    DEVICE void retire(int diagonal) {
        pairs[4 * diagonal] = folded[diagonal];
        grand_total += folded[diagonal].x + folded[diagonal].y;
    }
    DEVICE float half_line(int line, int first_row) const {
        constexpr int SLANT = PITCH + 1;
        const float *top = lines + line + first_row * SLANT;
        return (top[0] + top[SLANT]) + (top[2 * SLANT] + top[3 * SLANT]);
    }
};

/* In place of a fold, where the warp's queries have one position, as for side keys: the tile's
 * columns are its distances. This spoils the strip's margins. */
template <class Tiling>
DEVICE void add_columns(diagonal_totals<Tiling> &warp, int offset,
                        const typename Tiling::scores &d_scores) {
    static_assert(Tiling::WARP_ROWS == 16 && Tiling::CHUNK % 32 == 0);
    constexpr int PITCH = diagonal_totals<Tiling>::PITCH;
    float2 *pairs = reinterpret_cast<float2 *>(warp.strip + quad() * PITCH) + place_in_quad();
    UNROLL for (int j = 0; j < Tiling::scores::LANE_COLUMNS; j += 2) {
        pairs[2 * j] = {d_scores.at(0, j) + d_scores.at(1, j),
                        d_scores.at(0, j + 1) + d_scores.at(1, j + 1)};
    }
    __syncwarp();
    UNROLL for (int first = 0; first < Tiling::CHUNK; first += 32) {
        const int column = first + lane_index();
        float sum = 0;
        UNROLL for (int row = 0; row < 8; row++) sum += warp.strip[row * PITCH + column];
        warp.totals[Tiling::SPAN + offset + column] += sum;
    }
}

/* The whole block's sums. */
template <class Tiling> struct bias_gradient {
    diagonal_totals<Tiling> warps[Tiling::WARPS];

    DEVICE void clear() {
        constexpr int COUNT = sizeof(bias_gradient) / sizeof(float4);
        float4 *all = reinterpret_cast<float4 *>(warps);
        for (int i = thread_index(); i < COUNT; i += Tiling::THREADS) all[i] = {0, 0, 0, 0};
    }

    /* Warps 0 and 1 gather all that lies at or beyond the two ends. max_distance is at least 1. */
    DEVICE void write(float *part, int max_distance, int warp) const {
        __syncthreads();
        NO_UNROLL for (int i = 1 + thread_index(); i < 2 * max_distance; i += Tiling::THREADS) {
            part[i] = total_at(i - max_distance);
        }
        if (warp > 1) return;
        const int first = warp == 0 ? -Tiling::SPAN : max_distance,
                  end = warp == 0 ? 1 - max_distance : Tiling::SPAN;
        float sum = 0;
        NO_UNROLL for (int distance = first + lane_index(); distance < end; distance += 32) {
            sum += total_at(distance);
        }
        sum = sum_over_lanes<WARP>(sum);
        if (lane_index() == 0) part[warp * 2 * max_distance] = sum;
    }

  private:
    DEVICE float total_at(int distance) const {
        float sum = 0;
        UNROLL for (int w = 0; w < Tiling::WARPS; w++) {
            sum += warps[w].totals[Tiling::SPAN + distance];
        }
        return sum;
    }
};
