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

#ifdef __cplusplus
}
#endif
