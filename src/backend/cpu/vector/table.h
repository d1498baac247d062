/* table.h: the op table of one instruction set. */
#pragma once
#include "backend/cpu/vector/absorbed.h"
#include "backend/cpu/vector/attention.h"
#include "backend/cpu/vector/head_products.h"
#include "backend/cpu/vector/heads.h"
#include "backend/cpu/vector/layers.h"
#include "backend/cpu/vector/loss.h"
#include "backend/cpu/vector/matmul.h"
#include "backend/cpu/vector/optimizers.h"
#include "backend/cpu/vector/picking.h"
#include "backend/cpu/vector/routing.h"

static size_t scratch_bytes(const struct backend *backend, const struct workload *w) {
    const int64_t needs[] = {
        layers_scratch(backend, w->width),
        matmul_scratch(backend, max_of(w->tokens, max_of(w->width, w->vocab))),
        attention_scratch(backend, w),
        decoding_scratch(backend, w->cached_head_size),
        absorbed_scratch(backend, w->cached_head_size),
        optimizer_scratch(backend),
        picking_scratch(backend, w->packed_inner, w->vocab),
    };
    int64_t floats = 0;
    for (size_t i = 0; i < COUNT_OF(needs); i++) floats = max_of(floats, needs[i]);
    return (size_t)floats * sizeof(float);
}

#define OWN(name) .name = name,
#define BORROWED(name) .name = reference_##name,
static const struct backend_ops ops = {.destroy = cpu_destroy,
                                       .scratch_bytes = scratch_bytes,
                                       .allocate = cpu_allocate,
                                       .release = reference_release,
                                       .upload = reference_upload,
                                       .download = reference_upload,
                                       .finish = cpu_finish,
                                       .pack_weights = pack_weights,
                                       .pick_logits = pick_logits,
                                       FOR_EACH_HEAVY_OP(OWN) FOR_EACH_LIGHT_OP(BORROWED)};
