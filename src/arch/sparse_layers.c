#include "arch/sparse_layers.h"

#include "base/memory.h"

#include <stdlib.h>

static bool agrees(const struct architecture *a, enum stack stack, const bool *is_sparse) {
    for (int layer = 0; layer < architecture_layers(a, stack); layer++)
        if (architecture_is_sparse(a, stack, layer) != is_sparse[layer]) return false;
    return true;
}

static status fit_stack(struct architecture *a, enum stack stack, const bool *is_sparse) {
    if (agrees(a, stack, is_sparse)) return OK;
    const int32_t layers = architecture_layers(a, stack);
    /* One more than the layers is the count that makes none sparse. */
    for (a->sparse_layers[stack] = layers + 1; a->sparse_layers[stack] > 0;
         a->sparse_layers[stack]--)
        if (agrees(a, stack, is_sparse)) return OK;
    struct buffer list = {0};
    for (int layer = 0; layer < layers; layer++)
        if (is_sparse[layer]) buffer_printf(&list, "%s%d", list.size ? ", " : "", layer);
    const status refused =
        fail(STATUS_BAD_INPUT,
             "the %s has experts in layers %.200s of %d. As in transformers, they must be in all "
             "layers, or in layer 1 and at even steps from it, counting from 0.",
             stack == STACK_ENCODER ? "encoder" : "decoder", buffer_text(&list), layers);
    buffer_free(&list);
    return refused;
}

status sparse_layers_fit(struct architecture *architecture,
                         bool (*has_experts)(void *tensors, enum stack stack, int layer),
                         void *tensors) {
    for (enum stack stack = STACK_ENCODER; stack < STACK_COUNT && architecture->experts; stack++) {
        const int32_t layers = architecture_layers(architecture, stack);
        bool *is_sparse = memory_new((size_t)layers, sizeof *is_sparse);
        for (int layer = 0; layer < layers; layer++)
            is_sparse[layer] = has_experts(tensors, stack, layer);
        const status result = fit_stack(architecture, stack, is_sparse);
        free(is_sparse);
        TRY(result);
    }
    return OK;
}
