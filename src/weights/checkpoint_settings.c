/* checkpoint_settings.c: what [model] and [lora] mean to a job that takes a run's checkpoint. */
#include "weights/model_source.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"

#include <string.h>

/* The other keys under [model] and [lora] made the model that training started from. */
static const char *const still_acting[] = {
    "model.from",          "model.dropout",         "model.expert_capacity", "model.router_jitter",
    "model.router_z_loss", "model.router_aux_loss", "lora.dropout"};

static bool is_settled_by_training(const char *key) {
    for (size_t i = 0; i < COUNT_OF(still_acting); i++)
        if (strcmp(key, still_acting[i]) == 0) return false;
    return string_starts_with(key, "model.") || string_starts_with(key, "lora.");
}

static status refuse_changes(const struct model_source *model, const struct settings *settings,
                             const struct settings *stored) {
    AUTO(buffer_free) struct buffer now = {0}, then = {0};
    const char *key;
    for (size_t i = 0; settings_entry(settings, i, &key, &now); i++) {
        if (!is_settled_by_training(key) || !settings_layer(settings, key)) continue;
        settings_entry(stored, i, &key, &then);
        /* A file may have moved with its run. */
        if (strcmp(path_name(buffer_text(&now)), path_name(buffer_text(&then))) == 0) continue;
        if (settings_on_command_line(settings, key))
            return settings_refuse(settings, key,
                                   "%s cannot change the model in %s, which was trained with "
                                   "%.200s.\nLeave it out, or apply it to those weights by adding "
                                   "model.from=%s.",
                                   key, model->description, then.size ? then.bytes : "none",
                                   model->description);
        log_warning("%s: %s has no effect on %s, which was trained with %s.",
                    settings_place(settings, key), key, model->description,
                    then.size ? then.bytes : "none");
    }
    return OK;
}

status model_source_apply_to_checkpoint(struct model_source *model,
                                        const struct settings *settings) {
    struct settings *stored;
    TRY(settings_from_toml(&stored, model->settings, model->description));
    const status result = refuse_changes(model, settings, stored);
    settings_free(stored);
    TRY(result);
    return model_source_apply_rates(&model->architecture, settings);
}
