/* encoder.c: decides whether a model is used whole or as an encoder. */
#include "weights/model_source.h"

#include "model/parameters.h"
#include "weights/warm_start.h"

#include <string.h>

void model_source_make_encoder(struct model_source *model, const char *pooling) {
    struct embedder *embedder = &model->architecture.embedder;
    model->architecture.is_encoder = true;
    const bool is_auto = strcmp(pooling, "auto") == 0;
    if (is_auto && embedder->pooling_count) return;
    const enum pooling mode = is_auto ? POOLING_MEAN : pooling_named(pooling);
    *embedder = (struct embedder){.pooling_count = mode != POOLING_COUNT, .poolings = {mode}};
}

void model_source_add_decoder(struct model_source *model, const struct settings *settings) {
    if (!model->architecture.is_encoder) return;
    struct architecture whole = model->architecture;
    whole.is_encoder = false;
    whole.embedder = (struct embedder){0};
    AUTO_PARAMS struct params *params = params_whole(&whole, NULL);
    for (const struct param *p = params->items; p < params->items + params->count; p++)
        if (p->layer->stack == STACK_DECODER && p->part != PART_TABLE &&
            warm_start_loads(settings, p->name))
            return;
    model->architecture = whole;
}

status model_source_require_decoder(const struct model_source *model) {
    if (!model->architecture.is_encoder) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s is an encoder with no decoder, so it can neither write nor score text.\nFor "
                "its vectors, use `t5mpi embed`. For text, name a whole model in model.from.",
                model->description);
}
