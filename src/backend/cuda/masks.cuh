/* masks.cuh: dropout over [tokens, features], recomputed wherever it is needed. */
#pragma once
#include "backend/cuda/spans.cuh"

struct row_mask {
    uint32_t threshold, code, column_salt, first_feature;
    float scale;

    DEVICE uint32_t column_code(int64_t column) const {
        return dropout_code(column_salt, first_feature + (uint32_t)column);
    }
    template <int N> DEVICE pack<N> noise(pack_size<N>, int64_t column) const {
        return pack<N>::of([&](int i) { return dropout_noise(code, column_code(column + i)); });
    }
    template <int N> DEVICE pack<N> apply(const pack<N> &x, int64_t column) const {
        if (threshold == 0) return x;
        return pack<N>::of([&](int i) {
            return dropout_keeps(threshold, code, column_code(column + i)) ? x.at[i] * scale : 0.0f;
        });
    }
};

struct token_mask {
    const int32_t *token_indices;
    struct dropout_salts salts;
    uint32_t threshold, first_feature;
    float scale;

    token_mask(const struct mask &mask)
        : token_indices(mask.token_indices), salts(dropout_salts_of(mask.dropout, 0)),
          threshold(mask.dropout.threshold), first_feature((uint32_t)mask.first_feature),
          scale((float)mask.dropout.scale) {}

    DEVICE row_mask row_at(int32_t place) const {
        return {threshold, dropout_code(salts.row, (uint32_t)place), salts.column, first_feature,
                scale};
    }
    /* Without dropout there need be no token indices. */
    DEVICE row_mask row(int64_t token) const {
        return row_at(threshold ? token_indices[token] : 0);
    }
};
