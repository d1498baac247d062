/* head.c: logits and loss. Each rank makes the logits of its part of the vocabulary, for a chunk of
 * tokens at a time, and shares only four numbers a token. */
#include "model/layers.h"

#include <math.h>

static struct weight *head_of(const struct model *model) {
    return params_weight(model->params, ROLE_HEAD, STACK_DECODER, 0);
}

static double output_scale(const struct model *model) {
    const struct architecture *a = &model->params->architecture;
    return a->scales_output ? 1 / sqrt(a->d_model) : 1;
}

tensor head_logits(const struct model *model, tensor room, tensor output) {
    const tensor weight = head_of(model)->value;
    const tensor padded = tensor_cols(tensor_rows(room, 0, output.rows), 0, weight.rows);
    const struct product product = {padded, output, weight, .transpose_b = true,
                                    .alpha = output_scale(model)};
    OP(model->backend, multiply, &product);
    return tensor_cols(padded, 0, model->params->vocab.count);
}

tensor head_summaries(const struct model *model, tensor room, tensor logits,
                      const int32_t *labels) {
    const tensor all = tensor_rows(room, 0, grid_size(model->grid, GRID_MODEL) * logits.rows);
    const tensor mine =
        tensor_rows(all, grid_rank(model->grid, GRID_MODEL) * logits.rows, logits.rows);
    OP(model->backend, summarize_logits, mine, logits, labels, (int32_t)model->params->vocab.first);
    grid_gather(model->grid, GRID_MODEL, all);
    return all;
}

static void logits_backward(const struct model *model, tensor d_output, tensor d_logits,
                            tensor output) {
    struct weight *head = head_of(model);
    const double alpha = output_scale(model);
    const struct product to_output = {d_output, d_logits, head->value, .alpha = alpha};
    const struct product to_weight = {
        head->grad,    d_logits, output, .transpose_a = true, .accumulate = !head->grad_is_stale,
        .alpha = alpha};
    OP(model->backend, multiply, &to_output);
    OP(model->backend, multiply, &to_weight);
    head->grad_is_stale = false;
}

static void chunk_loss(const struct model *model, tensor output, struct range chunk,
                       const int32_t *labels, const struct training_rule *rule) {
    const tensor rows = tensor_rows(output, chunk.first, chunk.count);
    const tensor logits = head_logits(model, model->logits, rows);
    struct token_loss loss = {
        .losses = tensor_rows(model->losses, chunk.first, chunk.count),
        .logits = logits,
        .summaries = head_summaries(model, model->summaries, logits, labels + chunk.first),
        .labels = labels + chunk.first,
        .first_id = (int32_t)model->params->vocab.first,
        .vocab_size = model->params->architecture.vocab_size,
        .ranks = grid_size(model->grid, GRID_MODEL),
    };
    if (rule) {
        loss.d_logits = tensor_rows(model->d_logits, 0, chunk.count);
        loss.smoothing = rule->label_smoothing;
        loss.z_loss = rule->z_loss;
        loss.weight = rule->loss_weight;
    }
    OP(model->backend, token_loss, &loss);
    if (rule)
        logits_backward(model, tensor_rows(model->branch, chunk.first, chunk.count), loss.d_logits,
                        rows);
}

void head_loss(const struct model *model, tensor output, const int32_t *labels,
               const struct training_rule *rule) {
    const int64_t most = model->logits.rows;
    for (int64_t first = 0; first < output.rows; first += most)
        chunk_loss(model, output, (struct range){first, min_of(most, output.rows - first)}, labels,
                   rule);
    if (!rule) return;
    params_grad(model->params, head_of(model)); /* With no tokens, nothing has replaced it. */
    grid_sum(model->grid, GRID_MODEL, tensor_rows(model->branch, 0, output.rows));
}
