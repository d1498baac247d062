/* overflow.c: keeps the feed-forwards' hidden vectors within fp16's range.
 *
 * The layers after one that overflows see NaN, not infinity, so a pass shrinks only the first. */
#include "model/layers.h"

#include <string.h>

enum { SHRINK_STEP = 3, MOST_SHRINK = 9 * SHRINK_STEP }; /* So that one digit records it. */

void overflow_clear(const struct pass *pass) {
    if (pass->model->backend->compute == DTYPE_F16)
        OP(pass->model->backend, zero, pass->stack->overflows.device);
}

bool overflow_shrink(const struct pass *pass) {
    const struct model *model = pass->model;
    const struct mirrored overflows = pass->stack->overflows;
    if (model->backend->compute != DTYPE_F16) return false;
    grid_all_reduce(model->grid, GRID_TP, overflows.device);
    if (model->rule || dp_is_fully_sharded(model->params))
        grid_all_reduce(model->grid, GRID_DP, overflows.device);
    OP(model->backend, download, overflows.host.data, overflows.device.data,
       tensor_bytes(overflows.device));
    if (!grid_synchronize(model->grid)) return false;

    for (int i = 0; i < pass->stack->count; i++) {
        int32_t *scale_exponent = &pass->stack->sublayers[i].scale_exponent;
        if (tensor_get(overflows.host, 0, i) == 0) continue;
        if (*scale_exponent == MOST_SHRINK) return false;
        *scale_exponent += SHRINK_STEP;
        return true;
    }
    return false;
}

void model_get_shrinks(const struct model *model, char text[MODEL_SHRINKS_SIZE]) {
    size_t length = 0;
    memset(text, 0, MODEL_SHRINKS_SIZE);
    for (const struct layer_stack *s = model->stacks; s < model->stacks + STACK_COUNT; s++)
        for (int i = 0; i < s->count; i++)
            if (s->sublayers[i].kind == FEED_FORWARD)
                text[length++] = (char)('0' + s->sublayers[i].scale_exponent / SHRINK_STEP);
    if (strspn(text, "0") == length) memset(text, 0, length);
}

void model_set_shrinks(struct model *model, const char *text) {
    if (model->backend->compute != DTYPE_F16) return;
    for (const struct layer_stack *s = model->stacks; s < model->stacks + STACK_COUNT; s++)
        for (int i = 0; i < s->count; i++)
            if (s->sublayers[i].kind == FEED_FORWARD)
                s->sublayers[i].scale_exponent =
                    *text >= '0' && *text <= '9' ? (*text++ - '0') * SHRINK_STEP : 0;
}
