/* dropout.h: the one mask function of every back end and every dropout site.
 *
 * Each row and each column of a masked matrix gets a hashed odd code from its global index, and an
 * element is kept when the product of its two codes is large. That is one multiply and one compare
 * per element, in either orientation. Rows are global token indices in the batch. Columns are
 * features or, in attention, the keys' global token indices. */
#pragma once
#include "base/random.h"

#include <stdbool.h>

struct dropout {
    uint64_t key;       /* Differs by seed, step and site. */
    uint32_t threshold; /* 0 keeps everything. */
    double scale;       /* Multiplies what is kept. */
};

struct dropout_salts {
    uint32_t row, column;
};

PORTABLE struct dropout dropout_at_rate(uint64_t key, double rate) {
    const struct dropout dropout = {key, (uint32_t)(rate * 4294967296.0), 1 / (1 - rate)};
    return dropout;
}

/* `head` counts over the whole model, and is 0 outside attention. */
PORTABLE struct dropout_salts dropout_salts_of(struct dropout dropout, uint32_t head) {
    const uint64_t bits = random_bits(dropout.key, head);
    const struct dropout_salts salts = {(uint32_t)bits, (uint32_t)(bits >> 32)};
    return salts;
}

/* In place of the columns' salt, for attention's side keys. */
PORTABLE uint32_t dropout_side_salt(struct dropout_salts salts) {
    return salts.column ^ 0x5bd1e995u;
}

PORTABLE uint32_t dropout_code(uint32_t salt, uint32_t index) {
    uint32_t x = salt + index * 0x9e3779b9u;
    x = (x ^ (x >> 16)) * 0x7feb352du;
    x = (x ^ (x >> 15)) * 0x846ca68bu;
    return (x ^ (x >> 16)) | 1u;
}

PORTABLE bool dropout_keeps(uint32_t threshold, uint32_t row_code, uint32_t column_code) {
    return row_code * column_code >= threshold;
}

/* The same product as a number in [-1, 1), exact in fp32. */
PORTABLE float dropout_noise(uint32_t row_code, uint32_t column_code) {
    return (float)(row_code * column_code >> 8) / (1 << 23) - 1;
}
