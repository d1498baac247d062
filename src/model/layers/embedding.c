/* embedding.c: each TP rank looks up the tokens' ids in its shard of the vocabulary. */
#include "model/layers/added_rows.h"
#include "model/layers/layers.h"

static void declare(struct param_table *table) {
    table_add(table, (struct param_spec){PART_TABLE, DIM_VOCAB, DIM_MODEL, USED_AS_LOOKUP,
                                         .init = {INIT_NORMAL, 1}});
}

void embedding_forward(struct pass *pass, const struct layer *layer, tensor out) {
    const struct range vocab = pass->params->vocab;
    const tensor table = tensor_rows(layer->unit->weights->value, 0, vocab.count);
    OP(pass->backend, embed, out, table, pass->side->ids, (int32_t)vocab.first);
    added_rows_embed(pass, layer->unit->weights, out);
}

void embedding_backward(struct pass *pass, const struct layer *layer, tensor d_out) {
    added_rows_embed_backward(pass, layer->unit->weights, d_out);
    if (!layer->unit->weights->trains) return;
    const struct range vocab = pass->params->vocab;
    const tensor d_table = tensor_rows(dp_grad(pass->params, layer->unit->weights), 0, vocab.count);
    OP(pass->backend, embed_backward, d_table, d_out, pass->side->ids, pass->side->order,
       (int32_t)vocab.first);
}

const struct layer_methods embedding_layer = {.declare = declare};
