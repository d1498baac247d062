/* masks.cuh: dropout over [tokens, features], recomputed wherever it is needed. */
#pragma once
#include "backend/cuda/packs.cuh"

struct row_mask {
    uint32_t threshold, code, column_salt, first_feature;
    float scale;

    template <int N> DEVICE pack<N> apply(const pack<N> &x, int64_t column) const {
        if (threshold == 0) return x;
        return pack<N>::of([&](int i) {
            const uint32_t feature = first_feature + (uint32_t)column + (uint32_t)i;
            const bool kept = dropout_keeps(threshold, code, dropout_code(column_salt, feature));
            return kept ? x.at[i] * scale : 0.0f;
        });
    }
};

struct token_mask {
    const int32_t *places;
    struct dropout_salts salts;
    uint32_t threshold, first_feature;
    float scale;

    token_mask(const struct mask &mask)
        : places(mask.places), salts(dropout_salts_of(mask.dropout, 0)),
          threshold(mask.dropout.threshold), first_feature((uint32_t)mask.first_feature),
          scale((float)mask.dropout.scale) {}

    DEVICE row_mask row(int64_t token) const {
        const uint32_t code = threshold ? dropout_code(salts.row, (uint32_t)places[token]) : 0;
        return {threshold, code, salts.column, first_feature, scale};
    }
};
