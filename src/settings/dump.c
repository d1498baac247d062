/* The settings of a run, written out as an input file. */
#include "settings/parts.h"

#include "base/auto.h"

#include <string.h>

bool settings_entry(const struct settings *settings, size_t index, const char **key,
                    struct buffer *value) {
    if (index >= option_count) return false;
    const struct option_spec *option = &option_table[index];
    *key = option->key;
    buffer_clear(value);
    value_write(value, option, option_value(settings, option));
    if (option->type == OPTION_TASKS) tasks_write(value, &settings->data.mixture);
    return true;
}

/* A derived value stays in a comment, so that it still follows when the file is changed. */
static void write_line(struct buffer *text, const struct option_spec *option,
                       const struct origin *origin, const struct buffer *value) {
    const char *name = option->key + option_table_length(option) + 1;
    if (!value->size)
        buffer_printf(text, "# %s is not set", name);
    else
        buffer_printf(text, "%s%s = %s", origin->derived ? "# " : "", name, value->bytes);
    if (origin->note)
        buffer_printf(text, "  # %s", origin->note);
    else if (origin->derived)
        buffer_printf(text, "  # by default: %s", option->otherwise);
    buffer_printf(text, "\n");
}

void settings_to_toml(const struct settings *settings, struct buffer *text) {
    buffer_printf(text, "# Every setting of this run. It is an input file too.\n");
    AUTO(buffer_free) struct buffer value = {0};
    const char *key;
    for (size_t i = 0; settings_entry(settings, i, &key, &value); i++) {
        const struct option_spec *option = &option_table[i];
        if (option_starts_table(option))
            buffer_printf(text, "\n[%.*s]\n", option_table_length(option), key);
        write_line(text, option, provenance_of(settings, key), &value);
    }
}

static bool is_per_node(const struct option_spec *option) {
    return strcmp(option->key, "run.threads") == 0 || strcmp(option->key, "run.devices") == 0 ||
           strcmp(option->key, "data.workers") == 0;
}

static void list_options(struct buffer *lines, const struct settings *settings, const char *task) {
    for (size_t i = 0; i < option_count; i++) {
        struct option_spec option = option_table[i];
        if (option.type == OPTION_TASKS || is_per_node(&option) || (task && !option.per_task))
            continue;
        option.path = PATH_NONE;
        buffer_printf(lines, "%s%s%s = ", task ? task : "", task ? ": " : "", option.key);
        value_write(lines, &option, option_value(settings, &option));
        buffer_printf(lines, "\n");
    }
}

void settings_list_shared(const struct settings *settings, struct buffer *lines) {
    list_options(lines, settings, NULL);
    for (size_t i = 0; i < settings->data.mixture.count; i++) {
        const struct task_settings *task = &settings->data.mixture.items[i];
        buffer_printf(lines, "%s: rate = %.17g\n", task->name, task->rate);
        list_options(lines, task->settings, task->name);
    }
}
