/* stack.c: the encoder or the decoder, forward and backward. */
#include "model/layers.h"

struct mask pass_mask(const struct pass *pass, int index, enum dropout_site site) {
    const struct model *model = pass->model;
    if (!model->rule) return (struct mask){0};
    const uint64_t key = noise_key(model, NOISE_OF_STACKS + (uint64_t)pass->stack->which,
                                   2 * (uint64_t)index + site);
    return (struct mask){dropout_at_rate(key, model->params->architecture.dropout),
                         pass->side->sequences.token_indices, 0};
}

static const struct norm *norm_at(const struct layer_stack *stack, int index) {
    return index == stack->count ? &stack->final_norm : &stack->sublayers[index].norm;
}

/* NULL outside the sublayers from `lowest` on. */
static struct bucket *bucket_at(const struct layer_stack *stack, int index, int lowest) {
    return index >= lowest && index < stack->count ? stack->sublayers[index].bucket : NULL;
}

static struct residual_norm residual_norm_of(const struct pass *pass, int index) {
    const struct norm *norm = norm_at(pass->stack, index);
    return (struct residual_norm){
        .normed = in_use(pass, norm->normed),
        .residual = in_use(pass, norm->residual),
        .inverse_rms = in_use(pass, norm->inverse_rms),
        .previous = index ? in_use(pass, norm_at(pass->stack, index - 1)->residual) : (tensor){0},
        .sublayer_out = in_use(pass, index ? pass->model->wide_branch : pass->model->sublayer_out),
        .scale = norm->scale->value,
        .epsilon = pass->model->params->architecture.norm_epsilon,
        .mask = pass_mask(pass, index, SITE_BRANCH),
    };
}

/* Adds the branch to the stream, and returns the normed stream. */
static tensor norm_forward(const struct pass *pass, int index) {
    const struct residual_norm norm = residual_norm_of(pass, index);
    OP(pass->model->backend, residual_norm, &norm);
    return norm.normed;
}

static void norm_recompute(const struct pass *pass, int index) {
    struct residual_norm norm = residual_norm_of(pass, index);
    norm.previous = norm.residual;
    norm.sublayer_out = (tensor){0};
    OP(pass->model->backend, residual_norm, &norm);
}

/* Turns the gradient of the norm's output, in model->branch, into that of its incoming branch. */
static void norm_backward(const struct pass *pass, int index) {
    const struct model *model = pass->model;
    const struct residual_norm norm = residual_norm_of(pass, index);
    struct weight *scale = norm_at(pass->stack, index)->scale;
    const struct residual_norm_grads grads = {
        .d_sublayer_out = in_use(pass, model->sublayer_out),
        .d_residual = in_use(pass, model->d_residual),
        .d_scale = scale->trains ? dp_grad(model->params, scale) : model->d_frozen_scale,
        .d_normed = in_use(pass, model->sublayer_out),
    };
    OP(model->backend, residual_norm_backward, &grads, &norm);
}

static void sublayer_forward(const struct pass *pass, int index) {
    const struct model *model = pass->model;
    const struct sublayer *sublayer = &pass->stack->sublayers[index];
    const tensor sublayer_out = in_use(pass, model->wide_branch);
    dp_unshard(model->params, model->grid, sublayer->bucket, USE_VALUES,
               bucket_at(pass->stack, index + 1, 0));
    norm_forward(pass, index);
    if (sublayer->bias_table) bias_forward(model, pass->stack, sublayer->bias_table);
    branch_forward(pass, index, sublayer_out);
    grid_all_reduce(model->grid, GRID_TP, sublayer_out);
}

static void sublayer_backward(const struct pass *pass, int index) {
    const struct model *model = pass->model;
    const struct layer_stack *stack = pass->stack;
    const struct sublayer *sublayer = &stack->sublayers[index];
    dp_unshard(model->params, model->grid, sublayer->bucket, USE_VALUES | USE_GRADS,
               bucket_at(stack, index - 1, stack->lowest));
    if (sublayer->bias_table && model->params->architecture.family == FAMILY_UMT5)
        bias_forward(model, stack, sublayer->bias_table); /* Later layers have replaced it. */
    if (model->plan.recomputes) {
        norm_recompute(pass, index);
        branch_interior(pass, index);
    }
    branch_backward(pass, index, in_use(pass, model->sublayer_out));
    if (sublayer->bias_table) bias_backward(model, stack, sublayer->bias_table);
    /* Before the norm, so that its replicas stay equal. */
    if (grid_size(model->grid, GRID_TP) > 1) grid_wait_collectives(model->grid);
    dp_reduce_grads(model->params, model->grid, sublayer->bucket, model->rule->is_last);
    if (sublayer->needs_normed_grad) norm_backward(pass, index);
}

static void embed(const struct pass *pass) {
    const struct model *model = pass->model;
    const struct weight *embedding = model->embedding;
    const struct range vocab = model->params->vocab;
    const tensor sublayer_out = in_use(pass, model->sublayer_out);
    dp_unshard(model->params, model->grid, embedding->bucket, USE_VALUES,
               bucket_at(pass->stack, 0, 0));
    OP(model->backend, embed, sublayer_out, tensor_rows(embedding->value, 0, vocab.count),
       pass->side->ids, (int32_t)vocab.first);
    grid_all_reduce(model->grid, GRID_TP, sublayer_out);
}

static void embed_backward(const struct pass *pass) {
    const struct model *model = pass->model;
    struct weight *embedding = model->embedding;
    const struct range vocab = model->params->vocab;
    dp_unshard(model->params, model->grid, embedding->bucket, USE_GRADS, NULL);
    OP(model->backend, embed_backward,
       tensor_rows(dp_grad(model->params, embedding), 0, vocab.count),
       in_use(pass, model->sublayer_out), pass->side->ids, pass->side->order, (int32_t)vocab.first);
    dp_reduce_grads(model->params, model->grid, embedding->bucket, false);
}

tensor stack_forward(const struct pass *pass) {
    const int count = pass->stack->count;
    do {
        overflow_clear(pass);
        embed(pass);
        for (int i = 0; i < count; i++) sublayer_forward(pass, i);
    } while (overflow_shrink(pass));
    const tensor output = norm_forward(pass, count);
    const struct mask mask = pass_mask(pass, count, SITE_INNER);
    if (mask.dropout.threshold) OP(pass->model->backend, convert, output, output, mask);
    return output;
}

void stack_backward(const struct pass *pass, tensor d_output) {
    const struct model *model = pass->model;
    const struct layer_stack *stack = pass->stack;
    OP(model->backend, convert, in_use(pass, model->sublayer_out), d_output,
       pass_mask(pass, stack->count, SITE_INNER));
    OP(model->backend, zero, in_use(pass, model->d_residual));
    OP(model->backend, zero, stack->d_bias);

    norm_backward(pass, stack->count);
    for (int i = stack->count - 1; i >= stack->lowest; i--) sublayer_backward(pass, i);
    if (model->embedding->trains) embed_backward(pass);
}
