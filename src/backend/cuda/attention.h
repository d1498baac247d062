/* attention.h: the cuda back end's attention ops, as ops.h describes them. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

#include "backend/backend.h"

void cuda_attend(struct backend *backend, const struct attention *attention);
void cuda_attend_backward(struct backend *backend, const struct attention_grads *grads,
                          const struct attention *attention);
void cuda_attend_cached(struct backend *backend, const struct cached_attention *attention);
/* The bytes of backend->scratch that these need within `workload`. Touches no device. */
size_t cuda_attention_scratch_bytes(const struct backend *backend, const struct workload *workload);

#ifdef __cplusplus
}
#endif
