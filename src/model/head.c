/* head.c: logits and loss. Each rank makes the logits of its part of the vocabulary, for a chunk of
 * tokens at a time, and shares only four numbers a token. */
#include "model/layers.h"

#include <math.h>

static struct linear linear_on(const struct model *model, tensor output,
                               const int32_t *token_indices) {
    const struct architecture *a = &model->params->architecture;
    struct linear head = linear_of(model, model->head, output, token_indices);
    if (a->scales_output) head.factor = 1 / sqrt(a->d_model);
    return head;
}

static tensor logits_of(struct linear head, tensor room) {
    const tensor padded =
        tensor_cols(tensor_rows(room, 0, head.x.rows), 0, head.weight->value.rows);
    linear_forward(head, padded);
    return tensor_cols(padded, 0, head.model->params->vocab.count);
}

tensor head_logits(const struct model *model, tensor room, tensor output) {
    dp_unshard(model->params, model->grid, model->head->bucket, USE_VALUES, NULL);
    return logits_of(linear_on(model, output, NULL), room);
}

tensor head_summaries(const struct model *model, tensor room, tensor logits,
                      const int32_t *labels) {
    const tensor all = tensor_rows(room, 0, grid_size(model->grid, GRID_TP) * logits.rows);
    const tensor mine =
        tensor_rows(all, grid_rank(model->grid, GRID_TP) * logits.rows, logits.rows);
    OP(model->backend, summarize_logits, mine, logits, labels, (int32_t)model->params->vocab.first);
    grid_all_gather(model->grid, GRID_TP, all);
    return all;
}

static void chunk_loss(const struct pass *pass, tensor output, struct range chunk,
                       const int32_t *labels) {
    const struct model *model = pass->model;
    const struct training_rule *rule = model->rule;
    const struct linear head = linear_on(model, tensor_rows(output, chunk.first, chunk.count),
                                         pass->side->sequences.token_indices + chunk.first);
    const tensor logits = logits_of(head, model->logits);
    struct token_loss loss = {
        .losses = tensor_rows(model->losses, chunk.first, chunk.count),
        .logits = logits,
        .summaries = head_summaries(model, model->summaries, logits, labels + chunk.first),
        .labels = labels + chunk.first,
        .first_id = (int32_t)model->params->vocab.first,
        .vocab_size = model->params->architecture.vocab_size,
        .ranks = grid_size(model->grid, GRID_TP),
    };
    if (rule) {
        loss.d_logits = tensor_rows(model->d_logits, 0, chunk.count);
        loss.smoothing = rule->label_smoothing;
        loss.z_loss = rule->z_loss;
        loss.weight = rule->loss_scale / (double)rule->batch->target_tokens;
    }
    OP(model->backend, token_loss, &loss);
    if (!rule) return;
    if (stack_has_backward(pass->stack))
        linear_backward_input(head, tensor_rows(model->sublayer_out, chunk.first, chunk.count),
                              loss.d_logits, false);
    linear_backward_weight(head, loss.d_logits);
}

void head_loss(const struct pass *pass, tensor output, const int32_t *labels) {
    const struct model *model = pass->model;
    struct bucket *bucket = model->head->bucket;
    dp_unshard(model->params, model->grid, bucket,
               model->rule ? USE_VALUES | USE_GRADS : USE_VALUES, NULL);
    const int64_t most = model->logits.rows;
    for (int64_t first = 0; first < output.rows; first += most)
        chunk_loss(pass, output, (struct range){first, min_of(most, output.rows - first)}, labels);
    if (!model->rule) return;
    if (stack_has_backward(pass->stack))
        grid_all_reduce(model->grid, GRID_TP, in_use(pass, model->sublayer_out));
    dp_reduce_grads(model->params, model->grid, bucket,
                    model->rule->is_last && !model->params->architecture.tied);
}
