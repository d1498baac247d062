/* reference.c: the oracle's memory and its op table. */
#include "backend/reference/reference.h"

#include "base/arena.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LOSS_TOKENS = 16, /* Few, so that even tiny runs make their logits in several chunks. */
    NAN_BYTE = 0xff,  /* Repeated, it is NaN in every floating-point type. */
};

static void destroy(struct backend *backend) { (void)backend; }

static size_t scratch_bytes(const struct backend *backend, const struct workload *workload) {
    (void)backend, (void)workload;
    return 0;
}

/* Fresh memory holds NaN, so that reading what was never written shows. */
static void *allocate(struct backend *backend, size_t bytes, bool pinned) {
    (void)backend, (void)pinned;
    void *memory;
    if (posix_memalign(&memory, ARENA_ALIGNMENT, bytes) != 0) return NULL;
    return memset(memory, NAN_BYTE, bytes);
}

static void release(struct backend *backend, void *memory, bool pinned) {
    (void)backend, (void)pinned;
    free(memory);
}

void reference_upload(struct backend *backend, void *to, const void *from, size_t bytes) {
    (void)backend;
    if (bytes) memcpy(to, from, bytes);
}

status reference_finish(struct backend *backend) {
    (void)backend;
    return OK;
}

static const struct backend_ops ops = {
    .destroy = destroy,
    .scratch_bytes = scratch_bytes,
    .allocate = allocate,
    .release = release,
    .upload = reference_upload,
    .download = reference_upload,
    .finish = reference_finish,
    .zero = reference_zero,
    .convert = reference_convert,
    .add = reference_add,
    .multiply = reference_multiply,
    .embed = reference_embed,
    .embed_backward = reference_embed_backward,
    .residual_norm = reference_residual_norm,
    .residual_norm_backward = reference_residual_norm_backward,
    .activate = reference_activate,
    .activate_backward = reference_activate_backward,
    .spread_bias = reference_spread_bias,
    .spread_bias_backward = reference_spread_bias_backward,
    .attend = reference_attend,
    .attend_backward = reference_attend_backward,
    .jitter = reference_jitter,
    .route = reference_route,
    .route_backward = reference_route_backward,
    .combine = reference_combine,
    .combine_backward = reference_combine_backward,
    .summarize_logits = reference_summarize_logits,
    .token_loss = reference_token_loss,
    .sum_columns = reference_sum_columns,
    .sum_squares = reference_sum_squares,
    .adamw = reference_adamw,
    .adafactor_sums = reference_adafactor_sums,
    .adafactor_moments = reference_adafactor_moments,
    .adafactor_step = reference_adafactor_step,
    .scatter_rows = reference_scatter_rows,
    .attend_cached = reference_attend_cached,
    .take_logits = reference_take_logits,
    .top_logits = reference_top_logits,
};

status reference_open(struct backend *backend) {
    enum precision *precision = &backend->request.precision;
    if (*precision == PRECISION_TF32)
        return fail(STATUS_BAD_INPUT, "run.precision = \"tf32\" needs a GPU.\n"
                                      "Set it to \"fp64\", \"fp32\" or \"bf16\".");
    if (*precision == PRECISION_AUTO) *precision = PRECISION_FP32;
    backend->ops = &ops;
    backend->token_multiple = 1;
    backend->loss_tokens = LOSS_TOKENS;
    snprintf(backend->description, sizeof backend->description, "plain C on one CPU thread");
    return OK;
}
