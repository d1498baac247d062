/* What a resume does about settings that differ from the checkpoint's. */
#include "base/auto.h"
#include "base/log.h"
#include "settings/parts.h"

#include <string.h>

struct change {
    const struct option_spec *option;
    struct buffer old, new;
};

static void write_or_unset(struct buffer *text, const struct option_spec *option,
                           const struct settings *settings) {
    buffer_clear(text);
    value_write(text, option, option_value(settings, option));
    if (!text->size) buffer_printf(text, "not set");
}

/* Moves on to the next setting that differs and is not free to. Starts from a zeroed change. */
static bool next_change(struct change *change, const struct settings *settings,
                        const struct settings *stored) {
    const struct option_spec *option = change->option ? change->option + 1 : option_table;
    for (; option < option_table + option_count; option++) {
        if (option->resume == RESUME_FREE) continue;
        change->option = option;
        write_or_unset(&change->old, option, stored);
        write_or_unset(&change->new, option, settings);
        if (strcmp(change->old.bytes, change->new.bytes) != 0) return true;
    }
    buffer_free(&change->old);
    buffer_free(&change->new);
    return false;
}

static bool is_refused(const struct option_spec *option, bool finished) {
    return option->resume == RESUME_REFUSED ||
           (finished && option->resume == RESUME_UNTIL_FINISHED);
}

static status refuse_changes(const struct settings *settings, const struct settings *stored,
                             bool finished) {
    enum { ROOM_FOR_CHANGES = 300 }; /* The remedy must still fit in the message. */
    AUTO(buffer_free) struct buffer changes = {0};
    const char *first = NULL;
    for (struct change change = {0}; next_change(&change, settings, stored);) {
        if (!is_refused(change.option, finished) || changes.size > ROOM_FOR_CHANGES) continue;
        buffer_printf(&changes, "%s%s is %.100s but was %.100s", first ? "; " : "",
                      change.option->key, change.new.bytes, change.old.bytes);
        if (!first) first = change.option->key;
    }
    if (!first) return OK;
    /* Another seed or rate is nearly always meant as another try from the same start. */
    if (finished || provenance_differs(settings, stored, "run.seed"))
        return settings_refuse(settings, first,
                               "%s, and a %s run cannot take that change.\nFor a new run, give "
                               "run.output another folder. For this one, set it back%s.",
                               changes.bytes, finished ? "finished" : "resumed",
                               finished ? ", or also raise train.steps or train.epochs" : "");
    return settings_refuse(
        settings, first,
        "%s, and a resumed run cannot take that change.\nSet it back, or give run.output another "
        "folder for a new run. For that to go on from these weights, also set model.from = \"%s\".",
        changes.bytes, settings->run.output);
}

status settings_check_resume(const struct settings *settings, const struct settings *stored,
                             bool finished) {
    TRY(refuse_changes(settings, stored, finished));
    for (struct change change = {0}; next_change(&change, settings, stored);)
        log_info("%s changed from %s to %s.", change.option->key, change.old.bytes,
                 change.new.bytes);
    return OK;
}
