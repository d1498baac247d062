#include "run/chosen.h"

#include "base/log.h"
#include "base/memory.h"
#include "store/shelf.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { HASHED_AT_ONCE = 1 << 20 }; /* Values. */

static status find_checkpoint(char **path, struct chosen *out, const struct grid *grid,
                              const char *output, bool wants_last) {
    bool is_best = false;
    TRY(wants_last ? shelf_newest(grid, path, output) : shelf_best(grid, path, &is_best, output));
    out->which = is_best ? "best" : "last";
    return OK;
}

static status open_checkpoint(struct chosen *out, const struct grid *grid, const char *path) {
    struct checkpoint_header header = {0};
    const status opened = source_open_checkpoint(&out->source, &header, grid, path);
    out->step = header.progress.step;
    checkpoint_header_free(&header);
    TRY(opened);
    log_info("Using the run's %s weights, of step %" PRId64 ": %s.", out->which, out->step, path);
    return OK;
}

status chosen_open(struct chosen *out, const struct grid *grid, const struct settings *settings,
                   const char *asked) {
    *out = (struct chosen){0};
    const bool names_a_model = settings_on_command_line(settings, "model.from");
    const char *which = asked ? asked : names_a_model ? "initial" : "best";
    const bool wants_initial = strcmp(which, "initial") == 0,
               wants_last = strcmp(which, "last") == 0;
    if (!wants_initial && !wants_last && strcmp(which, "best") != 0)
        return fail(STATUS_BAD_INPUT, "--weights is best, last or initial, not \"%s\".", which);

    char *path = NULL;
    if (!wants_initial) TRY(find_checkpoint(&path, out, grid, settings->run.output, wants_last));
    if (path) {
        const status opened = open_checkpoint(out, grid, path);
        free(path);
        return opened;
    }
    if (asked && !wants_initial)
        return settings_refuse(settings, "run.output",
                               "%s has no checkpoint, so no %s weights. Train first, or use "
                               "--weights initial.",
                               settings->run.output, asked);
    out->which = "initial";
    TRY(source_open_settings(&out->source, grid, settings, (struct source_options){0}));
    log_info("Using the initial weights, %s%s.", out->source.description,
             wants_initial ? "" : ", because the run has no checkpoint");
    return OK;
}

static status hash_param(uint64_t *hash, struct weights *weights, const struct param *param) {
    const int64_t rows_at_once = divide_up(HASHED_AT_ONCE, param->cols);
    float *values = memory_new((size_t)(rows_at_once * param->cols), sizeof *values);
    status read = OK;
    for (int64_t row = 0; row < param->rows && read.code == STATUS_OK; row += rows_at_once) {
        const struct block block = {{row, min_of(rows_at_once, param->rows - row)},
                                    {0, param->cols}};
        const tensor host = tensor_of(values, DTYPE_F32, block.rows.count, param->cols);
        read = weights->read(weights, host, param, block);
        *hash = XXH3_64bits_withSeed(values, tensor_bytes(host), *hash);
    }
    free(values);
    return read;
}

status chosen_fingerprint(uint64_t *out, const struct chosen *chosen, const struct grid *grid) {
    struct params *params = params_whole(&chosen->source.architecture, NULL);
    status read = OK;
    *out = 0;
    for (int i = grid_rank(grid, GRID_ALL); i < params->count && read.code == STATUS_OK;
         i += grid_size(grid, GRID_ALL)) {
        uint64_t hash = (uint64_t)i;
        read = hash_param(&hash, chosen->source.weights, &params->items[i]);
        *out ^= hash;
    }
    params_destroy(params);
    TRY(grid_agree_patiently(grid, read));
    grid_reduce(grid, GRID_ALL, out, 1, MPI_UINT64_T, MPI_BXOR);
    *out ^= tokenizer_fingerprint(chosen->source.tokenizer);
    return OK;
}
