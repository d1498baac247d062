#include "weights/transform/readers.h"

#include "base/memory.h"

#include <stdlib.h>

struct overlay {
    struct weight_reader base;
    struct weight_reader *under, *over;
    struct string_list names;
};

static status read_overlay(struct weight_reader *base, tensor host, const struct param *param,
                           struct block block) {
    const struct overlay *overlay = (struct overlay *)base;
    struct weight_reader *holder =
        string_list_has(&overlay->names, param->name) ? overlay->over : overlay->under;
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
    *overlay = (struct overlay){{read_overlay, close_overlay}, under, over, names};
    return &overlay->base;
}
