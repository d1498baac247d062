#include "backend/cuda_sizes.h"

#include "backend/attention.h"

enum {
    TOKEN_MULTIPLE = 128, /* cuBLAS spends 0.3 ms on each shape that it has not seen. */
    LOSS_TOKENS = 2048,
    FLOAT_BYTES = sizeof(float),
};

/* Each kernel's file says how it lays its scratch out, and requires that it fits. */
size_t cuda_scratch_bytes(const struct backend *backend, const struct workload *w) {
    (void)backend;
    const int64_t bias_parts =
        (1 + w->has_side_keys) * (w->tokens / CUDA_LEAST_BLOCK_QUERIES + w->sequences);
    const int64_t attention = w->heads * (w->tokens * CUDA_QUERY_NOTE_BYTES +
                                          bias_parts * (2 * w->max_distance + 1) * FLOAT_BYTES);
    const int64_t embedding =
        divide_up(w->tokens, CUDA_EMBED_CHUNK) * round_up(w->width, 8) * FLOAT_BYTES;
    const int64_t norm = (min_of(w->tokens, CUDA_NORM_BLOCKS) * w->width + w->tokens) * FLOAT_BYTES;
    return (size_t)max_of(max_of(attention, embedding), max_of(norm, CUDA_OPTIMIZER_SCRATCH_BYTES));
}

enum cuda_attention_family cuda_attention_family_of(const struct attention *a, enum dtype compute) {
    const bool is_wide = a->head_size == 128 || a->head_size == 256;
    if (a->head_size == 64 ? compute == DTYPE_F32 : compute != DTYPE_BF16 || !is_wide)
        return CUDA_PORTABLE;
    const int64_t max_distance = a->bias.cols / 2;
    if (a->bias.rows && (max_distance < 1 || max_distance > CUDA_FUSED_REACH)) return CUDA_PORTABLE;
    if (attention_is_plain(a)) return CUDA_FUSED;
    if (!a->bias.rows) return CUDA_GENERAL;
    const bool has_whole_warps =
        !a->side.bias.rows || a->side.block_size % CUDA_GENERAL_WARP_ROWS == 0;
    return !is_wide && attention_scale(a) == 1 && a->cap == 0 && has_whole_warps ? CUDA_GENERAL
                                                                                 : CUDA_PORTABLE;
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
