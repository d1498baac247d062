/* lora_base.c: a LoRA checkpoint holds no model, so this finds its base again and checks it. */
#include "weights/model_source.h"

#include "base/files.h"
#include "weights/finetune.h"
#include "weights/transform/fingerprint.h"

#include <stdlib.h>

void model_source_name_base(struct adapter *adapter, const struct model_source *base) {
    free(adapter->base);
    const char *name = base->description;
    adapter->base = base->is_altered    ? NULL
                    : path_exists(name) ? path_absolute(name)
                                        : string_copy(name);
}

static status open_same_base(struct model_source *base, const struct model_source *source,
                             const struct grid *grid, const struct settings *settings) {
    TRY(model_source_open_base(base, grid, settings,
                               (struct model_source_options){.depth = source->depth}));
    uint64_t fingerprint;
    TRY(fingerprint_model(&fingerprint, grid, base->weights, &base->architecture, NULL));
    if (fingerprint == source->progress.base_fingerprint) return OK;
    return fail(STATUS_BAD_INPUT, "%s%s now gives other weights.", base->description,
                base->is_altered ? ", with run.seed and the settings under [model]," : "");
}

static status refuse_base(const struct model_source *source, status cause) {
    const struct train_state *progress = &source->progress;
    return fail(
        cause.code,
        "%s holds only a LoRA adapter, and its base is gone or has changed: %.400s\nPut back "
        "%.200s%s%s as it was. If it has moved, set model.from to the new place, and resume "
        "or evaluate with --weights best. A finished run's model/ folder needs no base.",
        source->description, cause.message, progress->origin,
        progress->hub_commit[0] ? " at commit " : "", progress->hub_commit);
}

static status add_base(struct model_source *source, const struct grid *grid,
                       const struct settings *settings) {
    struct model_source base;
    const status opened = open_same_base(&base, source, grid, settings);
    if (opened.code == STATUS_OK) {
        struct weight_reader *adapters = source->weights;
        source->weights = base.weights;
        base.weights = NULL;
        finetune_attach(source, adapters);
        model_source_name_base(&source->adapter, &base);
    }
    model_source_close(&base);
    return opened.code == STATUS_OK ? OK : refuse_base(source, opened);
}

status model_source_add_base(struct model_source *source, const struct grid *grid,
                             const struct settings *settings) {
    if (!source->adapter.rank) return OK;
    if (settings && (settings->model.from || settings->model.preset))
        return add_base(source, grid, settings);
    struct settings *stored;
    status result = grid_agree(grid, settings_from_toml(&stored, source->settings, "its settings"));
    if (result.code == STATUS_OK)
        result = add_base(source, grid, stored);
    else
        result = status_within(result, "%s", source->description);
    settings_free(stored);
    return result;
}
