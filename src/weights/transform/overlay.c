#include "weights/transform/readers.h"

#include "base/memory.h"

#include <stdlib.h>

struct overlay {
    struct weight_reader base;
    struct weight_reader *under, *over;
    struct string_list names;
    bool is_adapter;
};

static status read_overlay(struct weight_reader *base, tensor host, const struct param *param,
                           struct block block) {
    const struct overlay *overlay = (struct overlay *)base;
    const bool is_over =
        overlay->is_adapter ? param->is_in_adapter : string_list_has(&overlay->names, param->name);
    struct weight_reader *holder = is_over ? overlay->over : overlay->under;
    return holder->read(holder, host, param, block);
}

static void close_overlay(struct weight_reader *base) {
    struct overlay *overlay = (struct overlay *)base;
    weights_close(overlay->under);
    weights_close(overlay->over);
    string_list_free(&overlay->names);
    free(overlay);
}

struct weight_reader *weights_overlay(struct weight_reader *under, struct weight_reader *over,
                                      struct string_list names) {
    struct overlay *overlay = memory_new(1, sizeof *overlay);
    const bool is_thread_safe = under->is_thread_safe && over->is_thread_safe;
    *overlay =
        (struct overlay){{read_overlay, close_overlay, is_thread_safe}, under, over, names, false};
    return &overlay->base;
}

struct weight_reader *weights_adapted(struct weight_reader *base, struct weight_reader *adapter) {
    struct overlay *overlay = memory_new(1, sizeof *overlay);
    *overlay = (struct overlay){
        {.read = read_overlay, .close = close_overlay}, base, adapter, .is_adapter = true};
    return &overlay->base;
}
