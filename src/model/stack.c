#include "model/stack.h"

#include "model/layers/layers.h"

/* For FSDP's prefetch; NULL outside the sublayers from `lowest` on. */
static struct unit *unit_at(const struct layer_stack *stack, int index, int lowest) {
    return index >= lowest && index < stack->count ? stack->layers[index].unit : NULL;
}

static tensor take_by_token(const struct pass *pass, struct workspace *workspace, enum dtype type) {
    return take(workspace, type, pass_tokens(pass), pass->params->architecture.d_model);
}

/* What the layers hand on: the residual, and the output that the next norm will add to it. */
struct flow {
    tensor residual, added;
    tensor out, unsaved_residual; /* The buffers that all sublayers write to. */
};

/* Returns the normed residual. A residual that a backward pass will read gets memory of its own. */
static tensor add_and_norm(const struct layer_stack *stack, struct pass *pass, int index,
                           struct flow *flow) {
    const tensor previous = flow->residual;
    flow->residual = index >= stack->lowest ? take_like(pass->saved, flow->unsaved_residual)
                                            : flow->unsaved_residual;
    return norm_forward(pass, &stack->layers[index], flow->residual, previous, flow->added);
}

static void sublayer_forward(const struct layer_stack *stack, struct pass *pass, int index,
                             struct flow *flow) {
    struct layer *layer = &stack->layers[index];
    struct workspace *saved = pass->saved;
    const size_t scratch_used = pass->scratch->arena.used;
    if (index < stack->lowest) pass->saved = pass->scratch; /* Frozen, so no backward. */
    pass->activations = stack->recomputes ? pass->scratch : pass->saved;

    dp_unshard(pass->params, pass->grid, layer->unit, USE_VALUES, unit_at(stack, index + 1, 0));
    const tensor x = add_and_norm(stack, pass, index, flow);
    (pass->decoding ? layer->methods->decode : layer->methods->forward)(pass, layer, flow->out, x);
    flow->added = flow->out;

    pass->activations = pass->saved = saved;
    pass->scratch->arena.used = scratch_used;
    pass->pinned->arena.used = 0;
}

tensor stack_forward(const struct layer_stack *stack, struct pass *pass) {
    const struct params *params = pass->params;
    const size_t scratch_used = pass->scratch->arena.used;
    pass->bias = (struct position_bias){.buckets = stack->bias_buckets.data};
    pass->bias.values =
        take(pass->saved, pass->backend->accum, params->heads.count, stack->bias_buckets.cols);
    struct flow flow = {.out = take_by_token(pass, pass->scratch, pass->output_type)};
    flow.unsaved_residual = take_by_token(pass, pass->scratch, pass->backend->accum);

    const size_t saved_used = pass->saved->arena.used;
    tensor overflows;
    do {
        pass->saved->arena.used = saved_used;
        pass->dropped_tokens = 0;
        overflows = fp16_begin_forward(stack->scales, pass, stack->layers, stack->count);
        flow.residual = (tensor){0};
        flow.added = tensor_of(flow.out.data, pass->backend->compute, flow.out.rows, flow.out.cols);
        dp_unshard(pass->params, pass->grid, stack->embedding->unit, USE_VALUES,
                   unit_at(stack, 0, 0));
        embedding_forward(pass, stack->embedding, flow.added);
        for (int i = 0; i < stack->count; i++) sublayer_forward(stack, pass, i, &flow);
    } while (fp16_repeats_forward(stack->scales, pass, stack->layers, overflows));

    const tensor output = add_and_norm(stack, pass, stack->count, &flow);
    const struct mask mask = dropout_mask(pass, &stack->layers[stack->count], INSIDE);
    if (mask.dropout.threshold) OP(pass->backend, convert, output, output, mask);
    pass->scratch->arena.used = scratch_used;
    return output;
}

/* `d` holds the gradient of the sublayer's output, and then that of the output before it. */
static void sublayer_backward(const struct layer_stack *stack, struct pass *pass, int index,
                              tensor d, tensor d_residual) {
    struct layer *layer = &stack->layers[index];
    const size_t scratch_used = pass->scratch->arena.used;
    dp_unshard(pass->params, pass->grid, layer->unit, USE_VALUES | USE_GRADS,
               unit_at(stack, index - 1, stack->lowest));
    if (stack->recomputes) layer->methods->recompute(pass, layer, norm_recompute(pass, layer));
    layer->methods->backward(pass, layer, d, d); /* d_x overwrites d_out. */
    /* Before the norm, so that every TP rank finds the same gradient for its scale. */
    if (grid_size(pass->grid, GRID_TP) > 1) grid_wait_collectives(pass->grid);
    dp_reduce_grads(pass->params, pass->grid, layer->unit, pass->training->is_last);
    if (layer->needs_input_grad) norm_backward(pass, layer, d, d_residual, d, stack->unused_grad);
    pass->scratch->arena.used = scratch_used;
}

void stack_backward(const struct layer_stack *stack, struct pass *pass, tensor d_output) {
    const struct layer *final_norm = &stack->layers[stack->count];
    const enum dtype compute = pass->backend->compute;
    const size_t scratch_used = pass->scratch->arena.used;
    const tensor d =
        d_output.type == compute ? d_output : take_by_token(pass, pass->scratch, compute);
    const tensor d_residual = take_by_token(pass, pass->scratch, pass->backend->accum);
    pass->bias.grad = take_like(pass->scratch, pass->bias.values);
    pass->activations = pass->scratch;
    OP(pass->backend, convert, d, d_output, dropout_mask(pass, final_norm, INSIDE));
    OP(pass->backend, zero, d_residual);
    OP(pass->backend, zero, pass->bias.grad);

    norm_backward(pass, final_norm, d, d_residual, d, stack->unused_grad);
    for (int i = stack->count - 1; i >= stack->lowest; i--)
        sublayer_backward(stack, pass, i, d, d_residual);
    struct unit *embedding = stack->embedding->unit;
    if (embedding->trains) {
        dp_unshard(pass->params, pass->grid, embedding, USE_GRADS, NULL);
        embedding_backward(pass, stack->embedding, d);
        dp_reduce_grads(pass->params, pass->grid, embedding, false); /* The other stack may add. */
    }
    pass->scratch->arena.used = scratch_used;
}
