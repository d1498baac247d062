#include "store/overlay.h"

#include "base/memory.h"

#include <stdlib.h>

struct overlay {
    struct weights base;
    struct weights *under, *over;
    struct string_list names;
};

static status read_overlay(struct weights *base, tensor host, const struct param *param,
                           struct block block) {
    const struct overlay *overlay = (struct overlay *)base;
    struct weights *holder =
        string_list_has(&overlay->names, param->name) ? overlay->over : overlay->under;
    return holder->read(holder, host, param, block);
}

static void close_overlay(struct weights *base) {
    struct overlay *overlay = (struct overlay *)base;
    weights_close(overlay->under);
    weights_close(overlay->over);
    string_list_free(&overlay->names);
    free(overlay);
}

struct weights *weights_overlay(struct weights *under, struct weights *over,
                                struct string_list names) {
    struct overlay *overlay = memory_new(1, sizeof *overlay);
    *overlay = (struct overlay){{read_overlay, close_overlay}, under, over, names};
    return &overlay->base;
}
