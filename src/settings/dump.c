/* The settings of a run, written out as an input file. */
#include "settings/parts.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"

#include <math.h>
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

/* Makes the paths in `value` that lie in the run's folder start there, so that the run can be moved
 * or copied. */
static void write_from_folder(struct buffer *value, const struct settings *settings,
                              const struct option_spec *option) {
    if ((!option->path && option->type != OPTION_TASKS) || !value->size) return;
    AUTO_FREE char *text = string_copy(value->bytes);
    buffer_clear(value);
    if (option_value(settings, option) == &settings->run.output) {
        buffer_printf(value, "\".\"");
        return;
    }
    AUTO_FREE char *folder = paths_from_root(PATH_PLAIN, settings->run.output);
    AUTO_FREE char *pattern = settings_file_pattern(folder);
    const bool has_patterns = option->path == PATH_GLOB || option->type == OPTION_TASKS;
    AUTO_FREE char *prefix = path_join(has_patterns ? pattern : folder, "");
    AUTO(buffer_free) struct buffer start = {0};
    value_write_literal(&start, &(struct literal){.kind = LITERAL_STRING, .string = prefix});
    start.bytes[--start.size] = '\0'; /* The closing quote. */
    const char *rest = text;
    for (const char *found; (found = strstr(rest, start.bytes)); rest = found + start.size)
        buffer_printf(value, "%.*s\"%s", (int)(found - rest), rest,
                      option->path == PATH_OR_NAME ? "./" : "");
    buffer_printf(value, "%s", rest);
}

static void write_tables(struct buffer *text, const struct settings *settings, bool is_in_folder) {
    AUTO(buffer_free) struct buffer value = {0};
    const char *key;
    for (size_t i = 0; settings_entry(settings, i, &key, &value); i++) {
        const struct option_spec *option = &option_table[i];
        if (is_in_folder) write_from_folder(&value, settings, option);
        if (option_starts_table(option))
            buffer_printf(text, "\n[%.*s]\n", option_table_length(option), key);
        write_line(text, option, provenance_of(settings, key), &value);
    }
}

static const char anywhere_title[] = "# Every setting of this run. It is an input file too.\n";
static const char in_folder_title[] =
    "# Every setting of the run in this folder. It is an input file too.\n";

void settings_to_toml(const struct settings *settings, struct buffer *text) {
    buffer_printf(text, "%s", anywhere_title);
    write_tables(text, settings, false);
}

void settings_to_run_file(const struct settings *settings, struct buffer *text) {
    buffer_printf(text, "%s", in_folder_title);
    write_tables(text, settings, true);
}

bool settings_is_run_file(const char *path) {
    return file_starts_with(path, in_folder_title) || file_starts_with(path, anywhere_title);
}

bool dump_names_first_folder(const char *path) {
    AUTO_FREE char *folder = path_parent(path);
    return strcmp(path_name(path), "settings.toml") == 0 && folder_holds(folder, "status.json") &&
           file_starts_with(path, anywhere_title);
}

void settings_list_scoring(const struct settings *settings, struct string_list *words) {
    static const char *const others[] = {"data.source",
                                         "data.target",
                                         "data.source_prefix",
                                         "data.max_source_tokens",
                                         "eval.group_by",
                                         "eval.max_rows",
                                         "eval.max_source_tokens",
                                         "data.max_target_tokens",
                                         "data.truncate",
                                         "data.validation_split",
                                         "data.choices",
                                         "decode.choice_end_token",
                                         "decode.normalize_choices",
                                         "eval.cutoff",
                                         "rank.tokens"};
    const struct string_list named = {(char **)others, .count = COUNT_OF(others)};
    for (const struct option_spec *o = option_table; o < option_table + option_count; o++) {
        const bool decides = (o->decides & DECIDES_METRICS) || string_list_has(&named, o->key);
        if (!decides || !settings_is_changed(settings, o->key)) continue;
        AUTO(buffer_free) struct buffer word = {0};
        buffer_printf(&word, "%s=", o->key);
        value_write(&word, o, option_value(settings, o));
        string_list_add(words, word.bytes);
    }
}

/* Those that decide the weights or the scores. The first few are listed also at their defaults. */
static bool is_public(const struct settings *settings, const struct option_spec *option) {
    static const char *const always[] = {"run.seed",       "train.batch_size",
                                         "optimizer.name", "optimizer.learning_rate",
                                         "data.source",    "data.target"};
    static const char *const of_the_job[] = {"train.accumulate", "eval.every"};
    const struct string_list usual = {(char **)always, .count = COUNT_OF(always)},
                             left_out = {(char **)of_the_job, .count = COUNT_OF(of_the_job)};
    if (option->path || option->resume == RESUME_FREE || option_is_in_table(option, "checkpoint") ||
        string_list_has(&left_out, option->key))
        return false;
    return string_list_has(&usual, option->key) || settings_is_changed(settings, option->key);
}

static void list_public(struct buffer *lines, const struct settings *settings, bool is_task) {
    AUTO(buffer_free) struct buffer value = {0};
    const char *key;
    for (size_t i = 0; settings_entry(settings, i, &key, &value); i++) {
        const struct option_spec *option = &option_table[i];
        const bool is_here =
            is_task ? option->per_task : !option->per_task || !settings->data.mixture.count;
        if (is_here && value.size && is_public(settings, option))
            buffer_printf(lines, "%s = %s\n", is_task ? strchr(key, '.') + 1 : key, value.bytes);
    }
}

void settings_list_public(const struct settings *settings, struct buffer *lines) {
    list_public(lines, settings, false);
    for (size_t i = 0; i < settings->data.mixture.count; i++) {
        const struct task_settings *task = &settings->data.mixture.items[i];
        buffer_printf(lines, "\n[[data.mixture]]\nname = \"%s\"\n", task->name);
        if (!isnan(task->rate)) buffer_printf(lines, "rate = %s\n", exact_real(task->rate).text);
        list_public(lines, task->settings, true);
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
