/* lm_head.c: logits, and a vocabulary-parallel cross-entropy. Each TP rank makes the logits of its
 * shard of the vocabulary for a chunk of tokens at a time, and all-gathers four numbers a token. A
 * chunk's gradient is taken at once, so the whole logits never exist. */
#include "model/layers/added_rows.h"
#include "model/layers/layers.h"

#include <math.h>
#include <string.h>

/* As in T5X, since transformers' unit ones start with huge logits. */
static void declare(struct param_table *table) {
    const struct init init = {INIT_TRUNCATED_NORMAL, 1 / sqrt(table_stack(table)->whole.d_model)};
    table_add(table, (struct param_spec){PART_TABLE, DIM_VOCAB, DIM_MODEL, .init = init});
}

static struct linear head_on(const struct pass *pass, const struct layer *layer, tensor x,
                             struct range chunk) {
    const struct architecture *a = &pass->params->architecture;
    return (struct linear){layer->unit->weights, tensor_rows(x, chunk.first, chunk.count),
                           indices_from(pass->side->sequences.token_indices, chunk.first),
                           .factor = a->scales_output ? 1 / sqrt(layer->shard->whole.d_model) : 1};
}

static tensor logits_of(struct pass *pass, struct linear head, tensor room) {
    const tensor padded =
        tensor_cols(tensor_rows(room, 0, head.x.rows), 0, head.weight->value.rows);
    linear_forward(pass, head, padded);
    added_rows_logits(pass, head, padded);
    const double cap = pass->params->architecture.logit_cap;
    if (cap) OP(pass->backend, cap_logits, padded, cap);
    return tensor_cols(padded, 0, pass->params->vocab.count);
}

/* Returns every TP rank's summary of its logits. */
static tensor summaries_of(struct pass *pass, tensor room, tensor logits, const int32_t *labels) {
    const int64_t tokens = logits.rows;
    const tensor all = tensor_rows(room, 0, grid_size(pass->grid, GRID_TP) * tokens);
    const tensor mine = tensor_rows(all, grid_rank(pass->grid, GRID_TP) * tokens, tokens);
    OP(pass->backend, summarize_logits, mine, logits, labels, (int32_t)pass->params->vocab.first);
    grid_all_gather(pass->grid, GRID_TP, all);
    return all;
}

struct logits lm_head_logits(struct pass *pass, const struct layer *layer, struct logits buffers,
                             tensor x) {
    const struct linear head = head_on(pass, layer, x, (struct range){0, x.rows});
    const struct param *table = head.weight->params;
    if (!buffers.is_deferred || !dtype_is_panels(head.weight->value.type) || table->lora_a ||
        table->added_rows || pass_is_dry_run(pass))
        return (struct logits){.values = logits_of(pass, head, buffers.values)};
    buffers.deferred =
        (struct matmul){.a = x, .b = head.weight->value, .transpose_b = true, .alpha = head.factor};
    return buffers;
}

static const int32_t *upload_ids(struct pass *pass, const int32_t *ids, int64_t count) {
    const tensor host = take(pass->pinned, DTYPE_I32, 1, count),
                 own = take_like(pass->scratch, host);
    if (grid_synchronize(pass->grid) && !pass_is_dry_run(pass))
        memcpy(host.data, ids, tensor_bytes(host));
    OP(pass->backend, upload, own.data, host.data, tensor_bytes(host));
    return own.data;
}

/* The rows are looked up as an embedding's are, so a rank that lacks one has zeros. */
tensor lm_head_two_logits(struct pass *pass, const struct layer *layer, tensor x,
                          const int32_t ids[2]) {
    const struct linear head = head_on(pass, layer, x, (struct range){0, x.rows});
    const struct range vocab = pass->params->vocab;
    struct pass lookup = *pass;
    lookup.side = &(struct side){.ids = upload_ids(pass, ids, 2)};
    const tensor rows = take(pass->scratch, x.type, 2, x.cols);
    OP(pass->backend, embed, rows, tensor_rows(head.weight->value, 0, vocab.count),
       lookup.side->ids, (int32_t)vocab.first);
    added_rows_embed(&lookup, head.weight, rows);
    const tensor logits = take(pass->saved, pass->backend->accum, x.rows, 2);
    matmul(pass, (struct matmul){logits, x, rows, .transpose_b = true, .alpha = head.factor});
    lora_forward_rows(pass, head, logits, lookup.side->ids, (int32_t)vocab.first);
    grid_all_reduce(pass->grid, GRID_TP, logits);
    const double cap = pass->params->architecture.logit_cap;
    if (cap) OP(pass->backend, cap_logits, logits, cap);
    return logits;
}

void lm_head_loss(struct pass *pass, const struct layer *layer, tensor losses, tensor d_x, tensor x,
                  const int32_t *labels) {
    const struct backend *backend = pass->backend;
    const struct training_rule *rule = pass->training;
    const int64_t most = min_of(backend->loss_tokens, x.rows),
                  ranks = grid_size(pass->grid, GRID_TP);
    const tensor room = take(pass->scratch, backend->accum, most, layer->unit->weights->value.rows);
    const tensor summaries = take(pass->scratch, backend->accum, ranks * most, SUMMARY_COUNT);
    const tensor d_logits = rule && backend->compute != backend->accum
                                ? take(pass->scratch, backend->compute, most, room.cols)
                                : room;

    for (int64_t first = 0; first < x.rows; first += most) {
        const struct range chunk = {first, min_of(most, x.rows - first)};
        const struct linear head = head_on(pass, layer, x, chunk);
        const tensor logits = logits_of(pass, head, room);
        struct token_loss loss = {
            .losses = tensor_rows(losses, first, chunk.count),
            .logits = logits,
            .summaries = summaries_of(pass, summaries, logits, indices_from(labels, first)),
            .labels = indices_from(labels, first),
            .first_id = (int32_t)pass->params->vocab.first,
            .vocab_size = pass->params->architecture.vocab_size,
            .ranks = (int32_t)ranks,
            .cap = pass->params->architecture.logit_cap,
        };
        if (rule) {
            loss.d_logits = tensor_rows(d_logits, 0, chunk.count);
            loss.smoothing = rule->label_smoothing;
            loss.z_loss = rule->z_loss;
            loss.weight = rule->loss_scale / (double)rule->batch->target_tokens;
        }
        OP(pass->backend, token_loss, &loss);
        if (!rule) continue;
        const tensor d_chunk =
            layer->needs_input_grad ? tensor_rows(d_x, first, chunk.count) : (tensor){0};
        if (layer->needs_input_grad)
            linear_backward_input(pass, head, d_chunk, loss.d_logits, false);
        linear_backward_weight(pass, head, loss.d_logits);
        added_rows_logits_backward(pass, head, d_chunk, loss.d_logits);
    }
}

const struct layer_methods lm_head_layer = {.declare = declare};
