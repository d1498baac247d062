#include "weights/transform/fingerprint.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/stop.h"
#include "model/parameters.h"

#include <xxhash.h>

enum { HASHED_AT_ONCE = 1 << 20 }; /* Values. */

status fingerprint_tensor(uint64_t *hash, struct weight_reader *weights,
                          const struct param *param) {
    const int64_t rows_at_once = min_of(divide_up(HASHED_AT_ONCE, param->cols), param->rows);
    AUTO_FREE float *values = memory_new((size_t)(rows_at_once * param->cols), sizeof *values);
    for (int64_t row = 0; row < param->rows; row += rows_at_once) {
        const struct block block = {{row, min_of(rows_at_once, param->rows - row)},
                                    {0, param->cols}};
        const tensor host = tensor_of(values, DTYPE_F32, block.rows.count, param->cols);
        TRY(stop_check());
        TRY(weights->read(weights, host, param, block));
        *hash = XXH3_64bits_withSeed(values, tensor_bytes(host), *hash);
    }
    return OK;
}

status fingerprint_model(uint64_t *out, const struct grid *grid, struct weight_reader *weights,
                         const struct architecture *architecture, const struct tuning *tuning) {
    AUTO_PARAMS struct params *params = params_whole(architecture, tuning);
    status read = OK;
    *out = 0;
    for (int i = grid_rank(grid, GRID_ALL); i < params->count && read.code == STATUS_OK;
         i += grid_size(grid, GRID_ALL)) {
        uint64_t hash = (uint64_t)i;
        read = fingerprint_tensor(&hash, weights, &params->items[i]);
        *out ^= hash;
    }
    TRY(grid_agree_patiently(grid, read));
    grid_host_all_reduce(grid, GRID_ALL, out, 1, MPI_UINT64_T, MPI_BXOR);
    return OK;
}
