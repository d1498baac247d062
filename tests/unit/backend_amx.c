/* The int8 product for AMX, on tile instructions that are emulated as Intel's manual defines them.
 */
#include "unit.h"

#include "backend/cpu/vector/prelude.h"
#include "base/random.h"

static uint8_t tiles[8][16][64];
static bool is_configured;

static void configure(const uint8_t *shapes) {
    for (int i = 0; i < 64; i++) {
        const bool is_width = i >= 16 && i < 32 && i % 2 == 0, is_height = i >= 48 && i < 56;
        assert_int_equal(shapes[i], i == 0 ? 1 : is_width ? 64 : is_height ? 16 : 0);
    }
    is_configured = true;
}

static void copy_rows(void *to, int64_t to_step, const void *from, int64_t from_step) {
    assert_true(is_configured);
    for (int64_t row = 0; row < 16; row++)
        memcpy((char *)to + row * to_step, (const char *)from + row * from_step, 64);
}

/* Signed bytes of a, times unsigned ones of b. */
static void add_products(int c, int a, int b) {
    int32_t sums[16][16];
    memcpy(sums, tiles[c], sizeof sums);
    for (int m = 0; m < 16; m++)
        for (int n = 0; n < 16; n++)
            for (int k = 0; k < 64; k++)
                sums[m][n] += (int8_t)tiles[a][m][k] * tiles[b][k / 4][4 * n + k % 4];
    memcpy(tiles[c], sums, sizeof sums);
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
#undef _tile_zero
#undef _tile_loadd
#undef _tile_stored
#undef _tile_dpbsud
#define _tile_loadconfig(shapes) configure((const uint8_t *)(shapes))
#define _tile_release() (is_configured = false)
#define _tile_zero(tile) memset(tiles[tile], 0, sizeof *tiles)
#define _tile_loadd(tile, from, step) copy_rows(tiles[tile], 64, from, step)
#define _tile_stored(tile, to, step) copy_rows(to, step, tiles[tile], 64)
#define _tile_dpbsud add_products
/* NOLINTEND(bugprone-reserved-identifier) */
#include "backend/cpu/vector/amx_product.h"

static void tiles_give_the_bits_of_vectors(void **state) {
    (void)state;
    enum { ROWS = 37 };
    static float records[48][INT8_RECORD_WORDS], block[1 + INT8_BLOCK_WORDS][PANEL_ROWS];
    static float sums[2][48 * PANEL_ROWS];
    for (size_t i = 0; i < sizeof records; i++)
        ((uint8_t *)records)[i] = (uint8_t)random_bits(1, i);
    for (size_t i = 0; i < sizeof block; i++) ((uint8_t *)block)[i] = (uint8_t)random_bits(2, i);
    for (uint64_t i = 0; i < PANEL_ROWS; i++) block[0][i] = (float)random_uniform(3, i);
    for (uint64_t r = 0; r < ROWS; r++) {
        const int32_t correction = (int32_t)(random_bits(4, r) % 4096);
        records[r][RECORD_SCALE] = (float)random_uniform(5, r);
        memcpy(&records[r][RECORD_CORRECTION], &correction, sizeof correction);
    }
    for (int accumulate = 0; accumulate < 2; accumulate++) {
        struct block_product p = {sums[0], *records,         *block,    *block,
                                  ROWS,    INT8_BLOCK_WORDS, accumulate};
        multiply_on_tiles(&p);
        p.sums = sums[1];
        cpu_multiply_int8_baseline(&p);
        assert_memory_equal(sums[0], sums[1], sizeof *sums);
    }
    assert_true(sums[0][ROWS * PANEL_ROWS - 1] != 0 && !is_configured);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(tiles_give_the_bits_of_vectors)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
