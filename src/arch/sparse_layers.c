#include "arch/sparse_layers.h"

#include "base/auto.h"

#include <stdlib.h>
#include <string.h>

/* Replaces `blocks` with those of the stack's MoE layers that pass the filter, if there is one. */
static void list_moe_blocks(struct buffer *blocks, const struct architecture *a, enum stack stack,
                            bool (*filter)(void *, const struct layer_spec *), void *tensors) {
    const struct layer_list list = a->family->list_layers(a);
    buffer_clear(blocks);
    for (const struct layer_spec *layer = list.items; layer < list.items + list.count; layer++)
        if (layer->kind == LAYER_MOE && layer->stack == stack &&
            (!filter || filter(tensors, layer)))
            buffer_printf(blocks, "%s%d", blocks->size ? ", " : "", layer->block);
    free(list.items);
}

static status fit_stack(struct architecture *a, enum stack stack, const char *wanted,
                        struct buffer *listed) {
    const int32_t layers = architecture_layers(a, stack);
    /* One more than the layers is the count that makes none sparse. */
    for (int32_t next = layers + 1; next >= 0; a->sparse_layers[stack] = next--) {
        list_moe_blocks(listed, a, stack, NULL, NULL);
        if (strcmp(buffer_text(listed), wanted) == 0) return OK;
    }
    return fail(
        STATUS_BAD_INPUT,
        "the %s has experts in layers %.200s of %d. As in transformers, they must be in all "
        "layers, or in layer 1 and at even steps from it, counting from 0.",
        stack_name(stack), wanted, layers);
}

status sparse_layers_fit(struct architecture *architecture,
                         bool (*has_experts)(void *tensors, const struct layer_spec *moe),
                         void *tensors) {
    AUTO(buffer_free) struct buffer wanted = {0}, listed = {0};
    for (enum stack stack = 0; stack < STACK_COUNT; stack++) {
        struct architecture all_sparse = *architecture;
        all_sparse.sparse_layers[stack] = architecture_layers(architecture, stack);
        list_moe_blocks(&wanted, &all_sparse, stack, has_experts, tensors);
        TRY(fit_stack(architecture, stack, buffer_text(&wanted), &listed));
    }
    return OK;
}
