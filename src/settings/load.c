/* Builds the settings in layers: defaults, files that the input extends, the input, overrides.
 * A file's [sweep] is a layer above its other tables. */
#include "base/auto.h"
#include "base/files.h"
#include "base/utf8.h"
#include "settings/parts.h"

#include <stdlib.h>
#include <string.h>

static const char command_line[] = "command line", sweep_prefix[] = "sweep.";

struct layer {
    int number;
    const char *label;  /* Starts its messages. */
    const char *folder; /* Where its paths start. */
    bool is_stored;     /* In a checkpoint, by a release that may have had other keys. */
    struct axes *axes;  /* NULL where no sweep is allowed. */
};

/* The files that are being read, from the one given back to the one that extends nothing. */
struct chain {
    struct settings *settings;
    struct string_list files;
    int layers;
    struct axes *axes;
};

static char *place_in(const struct layer *layer, const struct literal *value) {
    if (layer->number == LAYER_COMMAND_LINE) return string_copy(layer->label);
    return string_format("%s:%d", layer->label, value->line);
}

static status locate(status result, const struct layer *layer, const struct literal *value) {
    AUTO_FREE char *place = place_in(layer, value);
    return status_within(result, "%s", place);
}

static status assign(struct settings *settings, const struct layer *layer, const char *key,
                     const struct literal *value) {
    const struct option_spec *option = option_find(key);
    if (!option) return layer->is_stored ? OK : option_refuse_unknown(key);
    if (value_unsets(option, value)) {
        relations_unset(settings, key, layer->number);
        return OK;
    }
    void *member = option_member(settings, option);
    TRY(value_read(member, option, value));
    TRY(status_within(paths_resolve_member(member, option, layer->folder), "%s", key));
    struct origin *origin = provenance_of(settings, key);
    free(origin->place);
    *origin = (struct origin){.layer = layer->number, .place = place_in(layer, value)};
    return relations_displace(settings, key);
}

static status assign_to_task(struct task_list *tasks, const struct layer *layer,
                             const struct literal *item) {
    struct task_settings *task = &tasks->items[tasks->count - 1];
    if (strcmp(item->key, "name") == 0) return tasks_read_name(tasks, item);
    if (strcmp(item->key, "rate") == 0) return tasks_read_rate(task, item);
    AUTO_FREE char *key = string_format("data.%s", item->key);
    const struct option_spec *option = option_find(key);
    return option && !option->per_task
               ? fail(STATUS_BAD_INPUT, "%s holds for all tasks. Put it under [data].", item->key)
               : assign(task->settings, layer, key, item);
}

/* A layer's list of tasks replaces any earlier one. */
static status assign_tasks(struct settings *settings, const struct layer *layer,
                           const struct literal *list) {
    struct task_list *tasks = &settings->data.mixture;
    provenance_free_tasks(tasks);
    TRY(locate(assign(settings, layer, "data.mixture", list), layer, list));
    for (const struct literal *table = list->items; table < list->items + list->count; table++) {
        AUTO_FREE char *place = place_in(layer, table);
        TRY(locate(tasks_add(tasks, place), layer, table));
        for (size_t i = 0; i < table->count; i++)
            TRY(locate(assign_to_task(tasks, layer, &table->items[i]), layer, &table->items[i]));
        if (!tasks->items[tasks->count - 1].name)
            return locate(
                fail(STATUS_BAD_INPUT, "this task has no name. Add name = \"first\", say."), layer,
                table);
    }
    return OK;
}

static bool is_table_name(const char *name) {
    for (size_t i = 0; i < option_count; i++)
        if (option_is_in_table(&option_table[i], name)) return true;
    return false;
}

static status apply_item(struct settings *settings, const struct layer *layer, const char *key,
                         const struct literal *item) {
    const bool is_table = item->kind == LITERAL_TABLE;
    if (strcmp(key, "data.mixture") == 0) return assign_tasks(settings, layer, item);
    if (is_table_name(key) && !is_table) {
        const status refusal = fail(STATUS_BAD_INPUT,
                                    "%s is a table: write [%s] on a line, and its keys under it.\n"
                                    "`t5mpi help %s` lists them.",
                                    key, key, key);
        return locate(refusal, layer, item);
    }
    axes_fix(layer->axes, option_find(key), item);
    if (!is_table || option_find(key) || (!item->count && !is_table_name(key)))
        return locate(assign(settings, layer, key, item), layer, item);
    for (size_t i = 0; i < item->count; i++) {
        AUTO_FREE char *inner = string_format("%s.%s", key, item->items[i].key);
        TRY(apply_item(settings, layer, inner, &item->items[i]));
    }
    return OK;
}

static status sweep_key(struct settings *settings, const struct layer *layer, const char *key,
                        const struct literal *list) {
    if (!option_find(key)) return option_refuse_unknown(key);
    if (!layer->axes)
        return fail(STATUS_BAD_INPUT,
                    "this takes one run, and not a sweep. Name the folder of one of its cells.");
    AUTO_FREE char *place = place_in(layer, list);
    const struct literal *chosen;
    TRY(axes_sweep(layer->axes, option_find(key), list, place, &chosen));
    return chosen ? assign(settings, layer, key, chosen) : OK;
}

/* A key in quotes is one item, and a key without them a table within the table. */
static status apply_sweep(struct settings *settings, const struct layer *layer, const char *prefix,
                          const struct literal *table) {
    if (table->kind != LITERAL_TABLE)
        return locate(fail(STATUS_BAD_INPUT, "sweep is a table: write [sweep] on a line, and under "
                                             "it lines such as run.seed = [1, 2, 3]."),
                      layer, table);
    for (const struct literal *item = table->items; item < table->items + table->count; item++) {
        AUTO_FREE char *key = string_format("%s%s", prefix, item->key),
                       *inner = string_format("%s.", key);
        TRY(item->kind == LITERAL_TABLE && !option_find(key)
                ? apply_sweep(settings, layer, inner, item)
                : locate(sweep_key(settings, layer, key, item), layer, item));
    }
    return OK;
}

static bool is_extends(const struct literal *item) { return strcmp(item->key, "extends") == 0; }
static bool is_sweep(const struct literal *item) { return strcmp(item->key, "sweep") == 0; }

static status apply_document(struct settings *settings, const struct layer *layer,
                             const struct literal *document) {
    for (size_t i = 0; i < document->count; i++) {
        const struct literal *item = &document->items[i];
        if (!is_extends(item) && !is_sweep(item)) TRY(apply_item(settings, layer, item->key, item));
    }
    return OK;
}

static status find_base(char **path, const struct chain *chain, const char *folder,
                        const struct literal *extends) {
    static const struct option_spec option = {
        .key = "extends", .type = OPTION_STRING, .path = PATH_PLAIN};
    TRY(value_read(path, &option, extends));
    TRY(paths_resolve(path, PATH_PLAIN, folder));
    if (!path_exists(*path))
        return fail(STATUS_BAD_INPUT, "it extends %s, which does not exist.", *path);
    AUTO_FREE char *identity = path_absolute(*path);
    if (string_list_has(&chain->files, identity))
        return fail(STATUS_BAD_INPUT,
                    "it extends %s, which leads back here in a cycle. Remove one `extends`.",
                    *path);
    if (chain->files.count >= MOST_FILES)
        return fail(STATUS_BAD_INPUT, "more than %d files extend one another.", MOST_FILES);
    return OK;
}

static status apply_file(struct chain *chain, const char *path);

static status apply_base(struct chain *chain, const struct layer *layer,
                         const struct literal *document) {
    for (size_t i = 0; i < document->count; i++) {
        const struct literal *item = &document->items[i];
        if (!is_extends(item)) continue;
        AUTO_FREE char *path = NULL;
        TRY(locate(find_base(&path, chain, layer->folder, item), layer, item));
        return apply_file(chain, path);
    }
    return OK;
}

static status apply_file(struct chain *chain, const char *path) {
    AUTO(literal_free) struct literal own = {0};
    struct literal *document = chain->axes ? &chain->axes->documents[chain->files.count] : &own;
    if (!chain->axes || !chain->axes->are_known) TRY(document_read(document, path));
    AUTO_FREE char *identity = path_absolute(path), *folder = path_parent(path);
    string_list_add(&chain->files, identity);
    struct layer layer = {.label = path, .folder = folder, .axes = chain->axes};
    TRY(apply_base(chain, &layer, document));
    layer.number = ++chain->layers;
    TRY(apply_document(chain->settings, &layer, document));
    layer.number = ++chain->layers;
    for (size_t i = 0; i < document->count; i++)
        if (is_sweep(&document->items[i]))
            TRY(apply_sweep(chain->settings, &layer, "", &document->items[i]));
    if (!dump_names_first_folder(path)) return OK;
    free(chain->settings->run.output);
    chain->settings->run.output = string_copy(folder);
    return OK;
}

static status sweep_by_override(struct settings *settings, const struct layer *layer,
                                const char *key, const char *word) {
    const struct option_spec *option = option_find(key);
    AUTO(literal_free) struct literal list = {0};
    if (option) list = word[0] ? value_list_from_word(option, word) : value_from_word(option, word);
    return locate(sweep_key(settings, layer, key, &list), layer, &list);
}

static status apply_override(struct settings *settings, struct axes *axes, const char *word) {
    const struct layer layer = {
        .number = LAYER_COMMAND_LINE, .label = command_line, .folder = ".", .axes = axes};
    const char *equals = strchr(word, '=');
    if (!utf8_is_valid(word, strlen(word)))
        return fail(STATUS_BAD_INPUT, "%s: an override is not UTF-8 text.", command_line);
    if (!equals)
        return fail(STATUS_BAD_INPUT,
                    "%s: \"%.100s\" is not of the form key=value, as train.steps=10 is.",
                    command_line, word);
    AUTO_FREE char *key = string_format("%.*s", (int)(equals - word), word);
    if (string_starts_with(key, sweep_prefix))
        return sweep_by_override(settings, &layer, key + strlen(sweep_prefix), equals + 1);
    const struct option_spec *option = option_find(key);
    AUTO(literal_free)
    struct literal value = option ? value_from_word(option, equals + 1) : (struct literal){0};
    axes_fix(axes, option, &value);
    return option && option->type == OPTION_TASKS
               ? assign_tasks(settings, &layer, &value)
               : locate(assign(settings, &layer, key, &value), &layer, &value);
}

/* Hands out the settings if `result` and the checks on the whole allow, and else frees them. */
static status complete(struct settings **out, struct settings *settings, const char *input,
                       status result) {
    if (result.code == STATUS_OK) {
        tasks_inherit(settings, input);
        relations_derive(settings, input);
        result = contrastive_check(settings);
        if (result.code == STATUS_OK) result = relations_check(settings);
    }
    *out = result.code == STATUS_OK ? settings : NULL;
    if (!*out) settings_free(settings);
    return result;
}

/* Free `out` whether or not this fails. */
static status apply_layers(struct settings **out, struct axes *axes, const char *path,
                           char *const *overrides, int count) {
    AUTO_FREE char *in_run =
        path && folder_holds(path, "settings.toml") ? path_join(path, "settings.toml") : NULL;
    if (in_run) path = in_run;
    *out = provenance_new_settings(path ? path : command_line);
    struct chain chain = {.settings = *out, .axes = axes};
    status result = path ? apply_file(&chain, path) : OK;
    string_list_free(&chain.files);
    for (int i = 0; i < count && result.code == STATUS_OK; i++)
        result = apply_override(chain.settings, axes, overrides[i]);
    return result;
}

status load_axes(struct axes *axes, const char *path, char *const *overrides, int count) {
    struct settings *settings;
    const status result = apply_layers(&settings, axes, path, overrides, count);
    settings_free(settings);
    axes->are_known = true;
    return result;
}

status load_cell(struct settings **out, struct axes *axes, const char *path, char *const *overrides,
                 int count) {
    for (size_t i = 0; axes && i < option_count; i++) axes->items[i].seen = 0;
    struct settings *settings;
    const status result = apply_layers(&settings, axes, path, overrides, count);
    settings->provenance->ignores_subfolder = axes && axes->is_array_task;
    return complete(out, settings, path ? settings_input(settings) : NULL, result);
}

status settings_load(struct settings **out, const char *path, char *const *overrides, int count) {
    return load_cell(out, NULL, path, overrides, count);
}

status settings_from_toml(struct settings **out, const char *text, const char *label) {
    struct settings *settings = provenance_new_settings(label);
    struct literal document = {0};
    status result = document_parse(&document, text, label);
    const struct layer layer = {.number = 1, .label = label, .folder = ".", .is_stored = true};
    if (result.code == STATUS_OK) result = apply_document(settings, &layer, &document);
    literal_free(&document);
    return complete(out, settings, NULL, result);
}
