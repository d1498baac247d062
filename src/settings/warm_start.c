/* warm_start.c: the settings that make the start of a new run from model.from. */
#include "settings/parts.h"

#include "base/memory.h"

static void drop_keys(struct settings *settings, struct buffer *dropped, int layer,
                      const char *const *keys, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (provenance_of(settings, keys[i])->layer >= layer ||
            !settings_is_changed(settings, keys[i]))
            continue;
        buffer_printf(dropped, "%s%s", dropped->size ? ", " : "", keys[i]);
        provenance_forget(settings, keys[i]);
    }
}

void settings_drop_warm_start(struct settings *settings, struct buffer *dropped, bool in_all_files,
                              bool with_tokenizer) {
    static const char *const changes[] = {"model.load_only", "model.load_skip", "model.arrays",
                                          "model.tie_embeddings", "model.freeze"};
    static const char *const additions[] = {"model.add_tokens", "model.add_characters"};
    const int layer =
        in_all_files ? LAYER_COMMAND_LINE : provenance_of(settings, "model.from")->layer;
    drop_keys(settings, dropped, layer, changes, COUNT_OF(changes));
    /* Sizes stay with a warm start that stays. */
    if (!settings->model.load_only.count && !settings->model.load_skip.count &&
        !settings->model.arrays.names.count)
        drop_keys(settings, dropped, layer, model_sizes, COUNT_OF(model_sizes));
    if (with_tokenizer) drop_keys(settings, dropped, layer, &(const char *){"model.tokenizer"}, 1);
    if (!settings->model.tokenizer)
        drop_keys(settings, dropped, layer, additions, COUNT_OF(additions));
    /* In an input that trains nothing, the adapter is part of the model that is meant. */
    if (settings_name_training(settings))
        drop_keys(settings, dropped, layer, &(const char *){"lora.from"}, 1);
    if (!settings->lora.from) settings->lora.rank = 0;
}

const char *settings_repeated_warm_start(const struct settings *settings,
                                         const struct settings *trained) {
    static const char *const keys[] = {"model.load_only", "model.load_skip", "model.arrays",
                                       "lora.from"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (settings_is_changed(settings, keys[i]) &&
            !settings_on_command_line(settings, keys[i]) &&
            !provenance_differs(settings, trained, keys[i]))
            return keys[i];
    return NULL;
}
