/* embedding.c: each TP rank looks up the tokens' ids in its shard of the vocabulary. */
#include "model/layers/added_rows.h"
#include "model/layers/layers.h"

static void declare(struct param_table *table) {
    const struct layer_spec *layer = table->layer;
    const struct init unit = {INIT_NORMAL, layer->scale ? 1 / layer->scale : 1};
    table_add(table,
              (struct param_spec){PART_TABLE, DIM_VOCAB, DIM_MODEL, USED_AS_LOOKUP, .init = unit});
    if (layer->names[PART_IMAGE_END])
        table_add(table, (struct param_spec){PART_IMAGE_END, DIM_ONE, DIM_MODEL, USED_AS_LOOKUP,
                                             .init = {INIT_CONSTANT, 0}});
}

static struct weight *image_end_of(const struct layer *layer) {
    return unit_weight(layer->unit, PART_IMAGE_END, NO_EXPERT);
}

/* For rows of the table or their gradients. The end of an image has no such row. */
static void scale_rows(struct pass *pass, const struct layer *layer, tensor x) {
    const int32_t skipped = image_end_of(layer) ? pass->params->architecture.image_end_id : -1;
    if (layer->spec->scale)
        OP(pass->backend, scale_tokens, x, layer->spec->scale, pass->side->ids, skipped);
}

/* Every TP rank has that vector, and the first adds it. */
static bool adds_image_end(const struct pass *pass, const struct layer *layer) {
    return image_end_of(layer) && pass->params->position.tp_rank == 0;
}

void embedding_forward(struct pass *pass, const struct layer *layer, tensor out) {
    const struct range vocab = pass->params->vocab;
    const tensor table = tensor_rows(layer->unit->weights->value, 0, vocab.count);
    OP(pass->backend, embed, out, table, pass->side->ids, (int32_t)vocab.first);
    added_rows_embed(pass, layer->unit->weights, out);
    scale_rows(pass, layer, out);
    if (!adds_image_end(pass, layer)) return;
    const size_t used = pass->scratch->arena.used;
    const tensor rows = take_like(pass->scratch, out);
    OP(pass->backend, embed, rows, image_end_of(layer)->value, pass->side->ids,
       pass->params->architecture.image_end_id);
    OP(pass->backend, add, out, rows, (struct mask){0});
    pass->scratch->arena.used = used;
}

void embedding_backward(struct pass *pass, const struct layer *layer, tensor d_out) {
    if (adds_image_end(pass, layer) && image_end_of(layer)->trains)
        OP(pass->backend, embed_backward, dp_grad(pass->params, image_end_of(layer)), d_out,
           pass->side->ids, pass->side->order, pass->params->architecture.image_end_id);
    scale_rows(pass, layer, d_out);
    added_rows_embed_backward(pass, layer->unit->weights, d_out);
    if (!layer->unit->weights->trains) return;
    const struct range vocab = pass->params->vocab;
    const tensor d_table = tensor_rows(dp_grad(pass->params, layer->unit->weights), 0, vocab.count);
    OP(pass->backend, embed_backward, d_table, d_out, pass->side->ids, pass->side->order,
       (int32_t)vocab.first);
}

const struct layer_methods embedding_layer = {.declare = declare};
