/* amx_product.h: an int8 block product on AMX's tiles. A panel's lines are the layout that AMX
 * wants, and the result has the bits of VNNI's. The tile instructions come from the includer. */
#pragma once
#include "backend/cpu/vector/block_product.h"

enum { AMX_SIDE = 16 }; /* A tile has so many rows, of so many words. */

/* Tiles 0 to 3 sum a quarter of the panel each, 4 and 5 are the records' halves, and 6 and 7 the
 * block's. Their numbers must be literals. */
#define MULTIPLY_QUARTER(tile)                                                     \
    _tile_zero(tile);                                                              \
    _tile_loadd(6, lines + (int64_t)(tile)*AMX_SIDE, line_bytes);                  \
    _tile_dpbsud(tile, 4, 6);                                                      \
    _tile_loadd(7, lines + (int64_t)AMX_SIDE * (PANEL_ROWS + (tile)), line_bytes); \
    _tile_dpbsud(tile, 5, 7);                                                      \
    _tile_stored(tile, sums + (int64_t)(tile)*AMX_SIDE, line_bytes)

/* Reads records up to the next multiple of AMX_SIDE rows. */
static void multiply_on_tiles(const struct block_product *p) {
    _Alignas(64) static const struct {
        uint8_t palette, reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    const int64_t line_bytes = 4 * (int64_t)PANEL_ROWS,
                  record_bytes = 4 * (int64_t)INT8_RECORD_WORDS;
    const float *lines = p->block + PANEL_ROWS;
    _Alignas(64) float sums[AMX_SIDE * PANEL_ROWS];
    _tile_loadconfig(&shapes);
    for (int64_t first = 0; first < p->rows; first += AMX_SIDE) {
        const float *record = p->records + first * INT8_RECORD_WORDS;
        _tile_loadd(4, record, record_bytes);
        _tile_loadd(5, record + AMX_SIDE, record_bytes);
        MULTIPLY_QUARTER(0);
        MULTIPLY_QUARTER(1);
        MULTIPLY_QUARTER(2);
        MULTIPLY_QUARTER(3);
        for (int64_t r = 0; r < min_of(AMX_SIDE, p->rows - first);
             r++, record += INT8_RECORD_WORDS) {
            float *totals = p->sums + (first + r) * PANEL_ROWS;
            FOR_VECTORS(i, PANEL_ROWS) {
                const vec_bool sum =
                    load_words(sums + r * PANEL_ROWS + i) + splat_word(record + RECORD_CORRECTION);
                store_floats(totals + i,
                             multiply_add(__builtin_convertvector(sum, vec),
                                          record[RECORD_SCALE] * load_floats(p->block + i),
                                          p->accumulate ? load_floats(totals + i) : splat(0)));
            }
        }
    }
    _tile_release();
}
