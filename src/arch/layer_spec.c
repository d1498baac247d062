#include "arch/layer_spec.h"

#include "base/memory.h"

#include <stdio.h>

struct layer_spec *layer_list_add(struct layer_list *list, struct layer_spec layer) {
    list->items = memory_reserve(list->items, &list->capacity, list->count + 1, sizeof layer);
    list->items[list->count] = layer;
    return &list->items[list->count++];
}

bool layer_is_sublayer(const struct layer_spec *layer) {
    return layer->kind != LAYER_EMBEDDING && layer->kind != LAYER_FINAL_NORM &&
           layer->kind != LAYER_LM_HEAD && layer->kind != LAYER_DENSE;
}

struct param_name layer_param_name(const struct layer_spec *layer, enum part part, int expert) {
    char module[32] = "";
    if (expert != NO_EXPERT)
        snprintf(module, sizeof module, "%s%d.", layer->names[PART_EXPERT], expert);
    struct param_name name;
    snprintf(name.text, sizeof name.text, "%s%s%s%s", layer->prefix, module, layer->names[part],
             part == PART_IMAGE_END ? ""
             : part == PART_BIAS    ? ".bias"
                                    : ".weight");
    return name;
}
