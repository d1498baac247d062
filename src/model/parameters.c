#include "model/parameters.h"

#include "model/layers/layers.h"

const struct layer_methods *layer_methods_of(enum layer_kind kind) {
    static const struct layer_methods *const methods[] = {
        [LAYER_EMBEDDING] = &embedding_layer,
        [LAYER_SELF_ATTENTION] = &self_attention_layer,
        [LAYER_CROSS_ATTENTION] = &cross_attention_layer,
        [LAYER_FFN] = &ffn_layer,
        [LAYER_MOE] = &moe_layer,
        [LAYER_FINAL_NORM] = &final_norm_layer,
        [LAYER_LM_HEAD] = &lm_head_layer,
        [LAYER_DENSE] = &dense_layer,
    };
    return methods[kind];
}

/* The table's order is a file format: a LoRA checkpoint's fingerprint and dropout depend on it. The
 * embedding and the head come first, and each stack's final norm comes before its sublayers. An
 * embedder's layers come last. */
enum { SECTIONS = 2 + 2 * STACK_COUNT };
static int section_of(const struct layer_spec *layer) {
    if (layer->kind == LAYER_EMBEDDING || layer->kind == LAYER_LM_HEAD) return 0;
    if (layer->kind == LAYER_DENSE) return SECTIONS - 1;
    return 1 + 2 * (int)layer->stack + layer_is_sublayer(layer);
}

struct params *params_create(const struct architecture *architecture, const struct tuning *tuning,
                             struct grid_position position) {
    struct param_table table = table_begin(architecture, tuning, position);
    const struct layer_list *list = &table.params->layers;
    for (int section = 0; section < SECTIONS; section++)
        for (table.layer = list->items; table.layer < list->items + list->count; table.layer++) {
            if (section_of(table.layer) != section || table.layer->is_tied) continue;
            const struct layer_methods *methods = layer_methods_of(table.layer->kind);
            norm_declare(&table, PART_NORM, DIM_MODEL);
            norm_declare(&table, PART_POST_NORM, DIM_MODEL);
            if (methods->declare) methods->declare(&table);
        }
    return table_finish(&table);
}

struct params *params_whole(const struct architecture *architecture, const struct tuning *tuning) {
    return params_create(architecture, tuning, (struct grid_position){.tp_size = 1, .dp_size = 1});
}
