#include "grid/binding.h"

#include "backend/gpus.h"
#include "base/log.h"
#include "grid/cores.h"
#include "grid/gpu_choice.h"

#include <stdlib.h>
#include <unistd.h>

enum { MOST_RANKS_LISTED = 64 };

static const enum precision precisions[] = {
    [CHOOSE_AUTO] = PRECISION_AUTO, [CHOOSE_FP32] = PRECISION_FP32, [CHOOSE_TF32] = PRECISION_TF32,
    [CHOOSE_BF16] = PRECISION_BF16, [CHOOSE_FP64] = PRECISION_FP64, [CHOOSE_FP16] = PRECISION_FP16,
};

static struct short_text host_name(void) {
    struct short_text host = {0};
    gethostname(host.text, sizeof host.text - 1);
    return host;
}

/* Falls back to the CPU only under "auto", and only when no rank has a GPU. */
static status choose_gpu_or_cpu(struct backend_request *request, bool *is_shared,
                                const struct grid *grid, const struct settings *settings) {
    struct gpu gpus[GPUS_MOST];
    int count = 0;
    const status listed = gpus_list(gpus, &count);
    int ranks_with_gpus = listed.code == STATUS_OK;
    grid_reduce(grid, GRID_ALL, &ranks_with_gpus, 1, MPI_INT, MPI_SUM);
    if (ranks_with_gpus == 0 && settings->run.device == DEVICE_AUTO) {
        log_info("Running on the CPU, because %s.", listed.message);
        request->kind = BACKEND_CPU;
        return OK;
    }
    TRY(grid_agree(grid, listed.code == STATUS_OK
                             ? OK
                             : settings_refuse(settings, "run.device",
                                               "rank %d on %s has no GPU: %s.\nGive every rank a "
                                               "GPU, or set run.device = \"cpu\".",
                                               grid_rank(grid, GRID_ALL), host_name().text,
                                               listed.message)));
    request->kind = BACKEND_CUDA;
    return gpu_choose(&request->gpu, is_shared, grid, settings, gpus, count);
}

static status choose_device(struct backend_request *request, bool *is_shared,
                            const struct grid *grid, const struct settings *settings) {
    const enum device_choice device = settings->run.device;
    if (device == DEVICE_AUTO && request->precision == PRECISION_FP64) {
        log_info("Running on the reference back end, the only one with fp64.");
        request->kind = BACKEND_REFERENCE;
        return OK;
    }
    if (device == DEVICE_AUTO || device == DEVICE_CUDA)
        return choose_gpu_or_cpu(request, is_shared, grid, settings);
    request->kind = device == DEVICE_CPU ? BACKEND_CPU : BACKEND_REFERENCE;
    return OK;
}

/* On unlike hardware, "auto" must still come out the same on every rank. */
static status create_alike(struct backend **out, const struct grid *grid,
                           struct backend_request request) {
    TRY(grid_agree(grid, backend_create(out, request)));
    int all_bf16 = (*out)->request.precision == PRECISION_BF16;
    const bool mine_bf16 = all_bf16;
    grid_reduce(grid, GRID_ALL, &all_bf16, 1, MPI_INT, MPI_LAND);
    status created = OK;
    if (mine_bf16 && !all_bf16) {
        backend_destroy(*out);
        *out = NULL;
        request.precision = PRECISION_FP32;
        created = backend_create(out, request);
    }
    TRY(grid_agree(grid, created));
    /* These two decide the sizes of collectives. */
    grid_reduce(grid, GRID_ALL, &(*out)->token_multiple, 1, MPI_INT32_T, MPI_MAX);
    grid_reduce(grid, GRID_ALL, &(*out)->loss_tokens, 1, MPI_INT32_T, MPI_MIN);
    return OK;
}

static void log_ranks(const struct grid *grid, const struct backend *backend) {
    const int ranks = grid_size(grid, GRID_ALL);
    log_info("Grid: %d data x %d model, on %s in %s.", grid_size(grid, GRID_DATA),
             grid_size(grid, GRID_MODEL), backend_kind_name(backend->request.kind),
             precision_name(backend->request.precision));
    struct buffer line = {0}, lines = {0};
    if (ranks <= MOST_RANKS_LISTED || backend->request.kind == BACKEND_CUDA ||
        grid_rank(grid, GRID_NODE) == 0)
        buffer_printf(&line, "\n  rank %d on %s: %s", grid_rank(grid, GRID_ALL), host_name().text,
                      backend->description);
    grid_collect(grid, GRID_ALL, &lines, line.bytes, line.size);
    if (lines.size) log_info("%s", lines.bytes + 1);
    buffer_free(&lines);
    buffer_free(&line);
}

status binding_open(struct backend **out, struct grid *grid, struct settings *settings) {
    const int share = cores_claim(grid);
    struct backend_request request = {
        .precision = precisions[settings->run.precision],
        .threads = settings->run.threads == SETTING_UNSET ? share : (int)settings->run.threads,
    };
    bool is_shared = false;
    TRY(choose_device(&request, &is_shared, grid, settings));
    const status created = create_alike(out, grid, request);
    if (created.code == STATUS_BAD_INPUT)
        return settings_refuse(settings, "run.precision", "%s", created.message);
    TRY(created);

    if (settings->run.device == DEVICE_AUTO)
        settings_note(settings, "run.device", "%s", backend_kind_name(request.kind));
    if (settings->run.precision == CHOOSE_AUTO)
        settings_note(settings, "run.precision", "%s", precision_name((*out)->request.precision));
    if (settings->run.threads == SETTING_UNSET)
        settings_note(settings, "run.threads", "%d", request.threads);
    log_ranks(grid, *out);
    if (settings->run.precision == CHOOSE_AUTO && request.kind == BACKEND_CUDA &&
        (*out)->request.precision == PRECISION_FP32)
        log_info(
            "Not every GPU here has bf16. run.precision = \"fp16\" makes their products faster.");
    return grid_connect(grid, *out, is_shared);
}

void binding_close(struct backend *backend, struct grid *grid) {
    grid_disconnect(grid);
    backend_destroy(backend);
}
