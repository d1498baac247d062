#include "model/stack.h"

#include "model/layers/fp8.h"
#include "model/layers/layers.h"
#include "model/layers/tensor_parallel.h"

/* For FSDP's prefetch; NULL outside the sublayers from `lowest` on. */
static struct unit *unit_at(const struct layer_stack *stack, int index, int lowest) {
    return index >= lowest && index < stack->count ? stack->layers[index].unit : NULL;
}

static tensor take_own_rows(const struct pass *pass, enum dtype type, tensor whole) {
    return take(pass->scratch, type, tp_own_rows(pass, whole).rows, whole.cols);
}

/* What the layers hand on: the rank's own rows of the residual, and the output that the next norm
 * will add to it. */
struct flow {
    tensor residual, added;
    tensor out, unsaved_residual; /* The buffers that all sublayers write to. */
};

/* Writes the own rows of x. A residual that a backward pass will read gets memory of its own. */
static void add_and_norm(const struct layer_stack *stack, struct pass *pass, int index,
                         struct flow *flow, tensor x) {
    const tensor previous = flow->residual;
    flow->residual = index >= stack->lowest ? take_like(pass->saved, flow->unsaved_residual)
                                            : flow->unsaved_residual;
    norm_forward(pass, &stack->layers[index], tp_own_rows(pass, x), flow->residual, previous,
                 tp_own_rows(pass, flow->added));
}

static void sublayer_forward(const struct layer_stack *stack, struct pass *pass, int index,
                             struct flow *flow) {
    struct layer *layer = &stack->layers[index];
    struct workspace *saved = pass->saved;
    const size_t scratch_used = pass->scratch->arena.used;
    if (index < stack->lowest) pass->saved = pass->scratch; /* Frozen, so no backward. */
    pass->activations = stack->recomputes ? pass->scratch : pass->saved;

    dp_unshard(pass->params, pass->grid, layer->unit, USE_VALUES, unit_at(stack, index + 1, 0));
    const tensor x = tp_take(pass, pass->is_sequence_parallel ? pass->scratch : pass->activations,
                             pass->backend->compute);
    add_and_norm(stack, pass, index, flow, x);
    tp_gather(pass, x);
    (pass->decoding ? layer->methods->decode : layer->methods->forward)(pass, layer, flow->out, x);
    tp_reduce(pass, flow->out);
    /* Its input is always saved, since making that again would take the layer's collective. */
    layer->post_norm = norm_in_place(pass, layer, PART_POST_NORM, tp_own_rows(pass, flow->out),
                                     index < stack->lowest ? NULL : saved);
    flow->added = flow->out;

    pass->activations = pass->saved = saved;
    pass->scratch->arena.used = scratch_used;
    pass->pinned->arena.used = 0;
}

tensor stack_forward(const struct layer_stack *stack, struct pass *pass) {
    const struct stack_shard *shard = stack->embedding->shard;
    const size_t scratch_used = pass->scratch->arena.used;
    pass->width = shard->whole.d_model;
    pass->bias = (struct position_bias){.buckets = stack->bias_buckets.data};
    pass->bias.values =
        take(pass->saved, pass->backend->accum, shard->heads.count, stack->bias_buckets.cols);
    struct flow flow = {.out = tp_take(pass, pass->scratch, pass->output_type)};
    flow.unsaved_residual = take_own_rows(pass, pass->backend->accum, flow.out);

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
        tp_reduce(pass, flow.added);
        for (int i = 0; i < stack->count; i++) sublayer_forward(stack, pass, i, &flow);
    } while (fp16_repeats_forward(stack->scales, pass, stack->layers, overflows));

    const tensor output = tp_take(pass, pass->saved, pass->backend->compute);
    const tensor own = tp_own_rows(pass, output);
    add_and_norm(stack, pass, stack->count, &flow, output);
    const struct mask mask = tp_own_mask(pass, &stack->layers[stack->count], INSIDE);
    if (mask.dropout.threshold) OP(pass->backend, convert, own, own, mask);
    tp_gather(pass, output);
    pass->scratch->arena.used = scratch_used;
    return output;
}

/* Makes the own rows of a sublayer's input again, from its residual. */
static tensor norm_again(struct pass *pass, struct layer *layer) {
    const tensor x = tp_take(pass, pass->scratch, pass->backend->compute);
    norm_recompute(pass, layer, tp_own_rows(pass, x));
    return x;
}

/* Readies what a sublayer's backward reads, `d` for all tokens too, and returns the layer's input.
 * Keeping all of that input would undo much of what sequence parallelism saves, so as in Megatron
 * it is gathered again. Only the weights' gradients read it, so the gather overlaps the rest. */
static tensor restore_activations(const struct layer_stack *stack, struct pass *pass,
                                  struct layer *layer, tensor d) {
    if (stack->recomputes) {
        const tensor x = norm_again(pass, layer);
        tp_gather(pass, x);
        tp_start_gather(pass, d);
        layer->methods->recompute(pass, layer, x);
        tp_wait_gather(pass);
        return x;
    }
    if (!pass->is_sequence_parallel) return layer->norm.normed;
    tp_start_gather(pass, d);
    const tensor x = norm_again(pass, layer);
    tp_wait_gather(pass);
    if (layer->unit->trains) tp_start_gather(pass, x);
    return x;
}

/* The own rows of `d` hold the gradient of the sublayer's output, and then that of the output
 * before it. */
static void sublayer_backward(const struct layer_stack *stack, struct pass *pass, int index,
                              tensor d, tensor d_residual) {
    struct layer *layer = &stack->layers[index];
    const size_t scratch_used = pass->scratch->arena.used;
    dp_unshard(pass->params, pass->grid, layer->unit, USE_VALUES | USE_GRADS,
               unit_at(stack, index - 1, stack->lowest));
    const tensor own = tp_own_rows(pass, d);
    norm_in_place_backward(pass, layer, PART_POST_NORM, own, &layer->post_norm);
    const tensor x = restore_activations(stack, pass, layer, d);
    layer->methods->backward(pass, layer, d, d, x); /* d_x overwrites d_out. */
    tp_wait_reduce(pass);
    dp_reduce_grads(pass->params, pass->grid, layer->unit, pass->training->is_last);
    if (layer->needs_input_grad)
        norm_backward(pass, layer, own, d_residual, own, stack->unused_grad);
    pass->scratch->arena.used = scratch_used;
}

void stack_backward(const struct layer_stack *stack, struct pass *pass, tensor d_output) {
    const struct layer *final_norm = &stack->layers[stack->count];
    const enum dtype compute = pass->backend->compute;
    const size_t scratch_used = pass->scratch->arena.used;
    const tensor d = d_output.type == compute ? d_output : tp_take(pass, pass->scratch, compute);
    const tensor own = tp_own_rows(pass, d);
    const tensor d_residual = take_own_rows(pass, pass->backend->accum, d);
    pass->bias.grad = take_like(pass->scratch, pass->bias.values);
    pass->activations = pass->scratch;
    fp8_begin_backward(pass, d);
    tp_reduce(pass, d_output);
    OP(pass->backend, convert, own, tp_own_rows(pass, d_output),
       tp_own_mask(pass, final_norm, INSIDE));
    OP(pass->backend, zero, d_residual);
    OP(pass->backend, zero, pass->bias.grad);

    norm_backward(pass, final_norm, own, d_residual, own, stack->unused_grad);
    for (int i = stack->count - 1; i >= stack->lowest; i--)
        sublayer_backward(stack, pass, i, d, d_residual);
    struct unit *embedding = stack->embedding->unit;
    if (embedding->trains) {
        tp_gather(pass, d);
        dp_unshard(pass->params, pass->grid, embedding, USE_GRADS, NULL);
        embedding_backward(pass, stack->embedding, d);
        dp_reduce_grads(pass->params, pass->grid, embedding, false); /* The other stack may add. */
    }
    pass->scratch->arena.used = scratch_used;
}
