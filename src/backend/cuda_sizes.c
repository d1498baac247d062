#include "backend/cuda_sizes.h"

enum {
    TOKEN_MULTIPLE = 128, /* cuBLAS spends 0.3 ms on each shape that it has not seen. */
    LOSS_TOKENS = 2048,
    FLOAT_BYTES = sizeof(float),
};

/* Each kernel's file says how it lays its scratch out, and requires that it fits. */
size_t cuda_scratch_bytes(const struct backend *backend, const struct workload *w) {
    (void)backend;
    const int64_t bias_parts = w->tokens / CUDA_LEAST_BLOCK_QUERIES + w->sequences;
    const int64_t attention = w->heads * (w->tokens * CUDA_QUERY_NOTE_BYTES +
                                          bias_parts * (2 * w->max_distance + 1) * FLOAT_BYTES);
    const int64_t embedding =
        divide_up(w->tokens, CUDA_EMBED_CHUNK) * round_up(w->width, 8) * FLOAT_BYTES;
    const int64_t norm = (min_of(w->tokens, CUDA_NORM_BLOCKS) * w->width + w->tokens) * FLOAT_BYTES;
    return (size_t)max_of(max_of(attention, embedding), max_of(norm, CUDA_OPTIMIZER_SCRATCH_BYTES));
}

static void destroy(struct backend *backend) { (void)backend; }

status cuda_describe(struct backend *backend) {
    static const struct backend_ops counting = {.destroy = destroy,
                                                .scratch_bytes = cuda_scratch_bytes};
    enum precision *precision = &backend->request.precision;
    if (*precision == PRECISION_FP64)
        return fail(STATUS_BAD_INPUT, "the cuda back end has no fp64.\nSet run.precision = "
                                      "\"fp32\", or run.device = \"reference\".");
    if (*precision == PRECISION_AUTO) *precision = PRECISION_BF16;
    backend->ops = &counting;
    backend->token_multiple = TOKEN_MULTIPLE;
    backend->loss_tokens = LOSS_TOKENS;
    return OK;
}
