/* kernels.h: the cuda back end's ops but for attention, as ops.h describes them. */
#pragma once
#include "backend/cuda/context.h"

#ifdef __cplusplus
extern "C" {
#endif

/* product.c */
void cuda_multiply(struct backend *, const struct product *);

/* elements.cu */
void cuda_convert(struct backend *, tensor y, tensor x, struct mask mask);
void cuda_add(struct backend *, tensor y, tensor x, struct mask mask);
void cuda_jitter(struct backend *, tensor y, tensor x, struct mask mask, double amplitude);
void cuda_activate(struct backend *, const struct hidden_layer *);
void cuda_activate_backward(struct backend *, tensor d_input, tensor d_hidden,
                            const struct hidden_layer *);

/* lookups.cu */
void cuda_embed(struct backend *, tensor y, tensor table, const int32_t *ids, int32_t first_id);
void cuda_embed_backward(struct backend *, tensor d_table, tensor d_y, const int32_t *ids,
                         const int32_t *order, int32_t first_id);
void cuda_spread_bias(struct backend *, tensor bias, tensor table, const int32_t *buckets);
void cuda_spread_bias_backward(struct backend *, tensor d_table, tensor d_bias,
                               const int32_t *buckets);
void cuda_scatter_rows(struct backend *, tensor cache, tensor x, const int32_t *rows);

/* norm.cu */
void cuda_residual_norm(struct backend *, const struct residual_norm *);
void cuda_residual_norm_backward(struct backend *, const struct residual_norm_grads *,
                                 const struct residual_norm *);

/* routing.cu */
void cuda_route(struct backend *, const struct routing *);
void cuda_route_backward(struct backend *, const struct routing_grads *, const struct routing *);
void cuda_combine(struct backend *, tensor y, tensor x, const struct routing *);
void cuda_combine_backward(struct backend *, tensor d_x, tensor d_gates, tensor d_y, tensor x,
                           const struct routing *);

/* columns.cu: the totals may also be fp32. */
void cuda_sum_columns(struct backend *, tensor totals, tensor x);

/* loss.cu */
void cuda_summarize_logits(struct backend *, tensor summary, tensor logits, const int32_t *labels,
                           int32_t first_id);
void cuda_token_loss(struct backend *, const struct token_loss *);

/* choice.cu */
void cuda_take_logits(struct backend *, tensor taken, tensor logits, const int32_t *rows,
                      const int32_t *ids, int32_t first_id);
void cuda_top_logits(struct backend *, tensor best, tensor ids, tensor logits, int32_t first_id);

/* squares.cu */
void cuda_sum_squares(struct backend *, tensor squares, const tensor *tensors, int count);

/* adamw.cu */
void cuda_adamw(struct backend *, const struct update *, int count, const struct update_rule *);

/* adafactor.cu */
void cuda_adafactor_sums(struct backend *, const struct update *, int count,
                         const struct update_rule *);
void cuda_adafactor_moments(struct backend *, tensor squares, const struct update *, int count,
                            const struct update_rule *);
void cuda_adafactor_step(struct backend *, const struct update *, int count,
                         const struct update_rule *, tensor squares);

/* probe.cu: the compute capability that the code which this GPU would run was written for. */
cudaError_t cuda_kernels_capability(int *capability);

#ifdef __cplusplus
}
#endif
