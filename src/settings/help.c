/* The option table for people: on a terminal, and as the tables of docs/reference/settings.md. */
#include "settings/parts.h"

#include <string.h>

enum { HELP_COLUMNS = 88 };

static const struct {
    const char *name, *meaning;
} resume_rules[] = {
    [RESUME_REFUSED] = {"refused", "a change is refused"},
    [RESUME_UNTIL_FINISHED] = {"until finished",
                               "a change applies and is logged; a finished run refuses it"},
    [RESUME_LOGGED] = {"logged", "a change is logged"},
    [RESUME_FREE] = {"free", "free to change"},
};

/* `mark` goes around a default that is TOML rather than words. */
static void write_default(struct buffer *text, const struct settings *defaults,
                          const struct option_spec *option, const char *mark) {
    if (!option->fallback) {
        buffer_printf(text, "%s", option->otherwise ? option->otherwise : "not set");
        return;
    }
    buffer_printf(text, "%s", mark);
    value_write(text, option, option_value(defaults, option));
    if (option->type == OPTION_TASKS) buffer_printf(text, "%s", option->fallback);
    buffer_printf(text, "%s", mark);
}

static void write_wrapped(struct buffer *text, const char *words) {
    for (size_t column = 0; *words; words += strspn(words, " ")) {
        const size_t length = strcspn(words, " ");
        const bool starts_line = column == 0 || column + 1 + length > HELP_COLUMNS;
        buffer_printf(text, "%s%.*s", starts_line ? "\n    " : " ", (int)length, words);
        column = (starts_line ? 4 : column + 1) + length;
        words += length;
    }
}

static void write_in_full(struct buffer *text, const struct settings *defaults,
                          const struct option_spec *option) {
    buffer_printf(text, "%s", option->key);
    write_wrapped(text, option->help);
    buffer_printf(text, "\n    Allowed: ");
    value_describe(text, option);
    buffer_printf(text, "\n    Default: ");
    write_default(text, defaults, option, "");
    buffer_printf(text, "\n    On a resume: %s\n", resume_rules[option->resume].meaning);
}

static void write_overview(struct buffer *text, const struct settings *defaults) {
    buffer_printf(text,
                  "Settings and their defaults. `t5mpi help KEY` explains one, or a table.\n");
    for (size_t i = 0; i < option_count; i++) {
        const struct option_spec *option = &option_table[i];
        buffer_printf(text, "%s  %-30s", option_starts_table(option) ? "\n" : "", option->key);
        write_default(text, defaults, option, "");
        buffer_printf(text, "\n");
    }
}

/* A key, a table, or a key without its table. */
static bool is_asked_for(const struct option_spec *option, const char *key) {
    return strcmp(option->key, key) == 0 || option_is_in_table(option, key) ||
           strcmp(option->key + option_table_length(option) + 1, key) == 0;
}

status settings_help(struct buffer *text, const char *key) {
    if (key && strcmp(key, "sweep") == 0) {
        buffer_printf(text, "sweep");
        write_wrapped(text, "A table with a list of values for any setting, such as run.seed = [1, "
                            "2, 3]. Each combination is a run of its own, in a folder under "
                            "run.output. On the command line: sweep.run.seed=1,2,3.");
        buffer_printf(text, "\n");
        return OK;
    }
    struct settings *defaults = provenance_new_settings("defaults");
    const size_t start = text->size;
    if (!key || strcmp(key, "settings") == 0) write_overview(text, defaults);
    for (size_t i = 0; key && i < option_count; i++) {
        if (!is_asked_for(&option_table[i], key)) continue;
        if (text->size > start) buffer_printf(text, "\n");
        write_in_full(text, defaults, &option_table[i]);
    }
    settings_free(defaults);
    return key && text->size == start ? option_refuse_unknown(key) : OK;
}

void settings_reference(struct buffer *text) {
    struct settings *defaults = provenance_new_settings("defaults");
    for (size_t i = 0; i < option_count; i++) {
        const struct option_spec *option = &option_table[i];
        const int length = option_table_length(option);
        if (option_starts_table(option))
            buffer_printf(text,
                          "\n## [%.*s]\n\n| key | meaning | allowed | default | resume |\n"
                          "|---|---|---|---|---|\n",
                          length, option->key);
        buffer_printf(text, "| `%s` | %s | ", option->key + length + 1, option->help);
        value_describe(text, option);
        buffer_printf(text, " | ");
        write_default(text, defaults, option, "`");
        buffer_printf(text, " | %s |\n", resume_rules[option->resume].name);
    }
    settings_free(defaults);
}
