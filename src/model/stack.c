/* stack.c: the encoder or the decoder, forward and backward. */
#include "model/layers.h"

#include "base/random.h"

struct mask pass_mask(const struct pass *pass, int index, enum dropout_site site) {
    const uint64_t stack_key = random_bits(pass->dropout_key, pass->stack->which);
    const uint64_t key = random_bits(stack_key, 2 * (uint64_t)index + site);
    return (struct mask){dropout_at_rate(key, pass->dropout), pass->side->sequences.places, 0};
}

static const struct norm *norm_at(const struct layer_stack *stack, int index) {
    return index == stack->count ? &stack->final_norm : &stack->sublayers[index].norm;
}

static struct residual_norm residual_norm_of(const struct pass *pass, int index) {
    const struct norm *norm = norm_at(pass->stack, index);
    return (struct residual_norm){
        .normed = in_use(pass, norm->normed),
        .stream = in_use(pass, norm->stream),
        .inverse_rms = in_use(pass, norm->inverse_rms),
        .previous = index ? in_use(pass, norm_at(pass->stack, index - 1)->stream) : (tensor){0},
        .branch = in_use(pass, pass->model->branch),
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

/* Turns the gradient of the norm's output, in model->branch, into that of its incoming branch. */
static void norm_backward(const struct pass *pass, int index) {
    const struct model *model = pass->model;
    const struct residual_norm norm = residual_norm_of(pass, index);
    const struct residual_norm_grads grads = {
        .d_branch = norm.branch,
        .d_stream = in_use(pass, model->d_stream),
        .d_scale = params_grad(model->params, norm_at(pass->stack, index)->scale),
        .d_normed = norm.branch,
    };
    OP(model->backend, residual_norm_backward, &grads, &norm);
}

static void sublayer_forward(const struct pass *pass, int index) {
    const struct model *model = pass->model;
    const struct sublayer *sublayer = &pass->stack->sublayers[index];
    const tensor branch = in_use(pass, model->branch);
    const tensor normed = norm_forward(pass, index);
    linear_forward(model, in_use(pass, sublayer->projected), normed, sublayer->in);
    mix_forward(pass, index);
    linear_forward(model, branch, in_use(pass, sublayer->mixed), sublayer->out);
    grid_sum(model->grid, GRID_MODEL, branch);
}

static void sublayer_backward(const struct pass *pass, int index) {
    const struct model *model = pass->model;
    const struct sublayer *sublayer = &pass->stack->sublayers[index];
    const tensor d_branch = in_use(pass, model->branch), mixed = in_use(pass, sublayer->mixed);
    const tensor d_mixed = tensor_of(model->d_mixed.data, mixed.type, mixed.rows, mixed.cols);
    linear_backward_weight(model, sublayer->out, d_branch, mixed);
    linear_backward_input(model, d_mixed, d_branch, sublayer->out);
    const tensor d_projected = mix_backward(pass, index, d_mixed);

    const tensor d_normed = d_branch;
    linear_backward_input(model, d_normed, d_projected, sublayer->in);
    grid_start_sum(model->grid, GRID_MODEL, d_normed);
    linear_backward_weight(model, sublayer->in, d_projected, in_use(pass, sublayer->norm.normed));
    grid_join(model->grid); /* Before the norm, so that its replicas stay equal. */
    norm_backward(pass, index);
}

static struct weight *embedding_of(const struct model *model) {
    return params_weight(model->params, ROLE_EMBEDDING, STACK_ENCODER, 0);
}

tensor stack_forward(const struct pass *pass) {
    const struct model *model = pass->model;
    const struct range vocab = model->params->vocab;
    const tensor branch = in_use(pass, model->branch);
    OP(model->backend, embed, branch, tensor_rows(embedding_of(model)->value, 0, vocab.count),
       pass->side->ids, (int32_t)vocab.first);
    grid_sum(model->grid, GRID_MODEL, branch);
    bias_forward(model, pass->stack);

    const int count = pass->stack->count;
    for (int i = 0; i < count; i++) sublayer_forward(pass, i);
    const tensor output = norm_forward(pass, count);
    if (pass->dropout > 0)
        OP(model->backend, convert, output, output, pass_mask(pass, count, SITE_INNER));
    return output;
}

void stack_backward(const struct pass *pass, tensor d_output) {
    const struct model *model = pass->model;
    const struct range vocab = model->params->vocab;
    const tensor d_branch = in_use(pass, model->branch);
    const int count = pass->stack->count;
    OP(model->backend, convert, d_branch, d_output, pass_mask(pass, count, SITE_INNER));
    OP(model->backend, zero, in_use(pass, model->d_stream));
    OP(model->backend, zero, pass->stack->d_bias);

    norm_backward(pass, count);
    for (int i = count - 1; i >= 0; i--) sublayer_backward(pass, i);

    bias_backward(model, pass->stack);
    OP(model->backend, embed_backward,
       tensor_rows(params_grad(model->params, embedding_of(model)), 0, vocab.count), d_branch,
       pass->side->ids, pass->side->order, (int32_t)vocab.first);
}
