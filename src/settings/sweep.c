#include "settings/sweep.h"

#include "base/auto.h"
#include "base/environment.h"
#include "base/files.h"
#include "base/memory.h"
#include "settings/parts.h"

#include <string.h>

struct swept {
    const struct option_spec *option;
    struct axis *axis;
    const char *label; /* In a cell's name. */
    bool only_decodes; /* So its values share a training. */
};

struct builder {
    struct sweep *sweep;
    const char *path;
    char *const *overrides;
    int override_count;
    struct axes axes;
    struct swept *keys; /* By label, so that their order in the file renames no cell. */
    size_t key_count;
};

static void builder_free(struct builder *builder) {
    axes_free(&builder->axes);
    free(builder->keys);
}

static const char *short_key(const struct option_spec *option) {
    return option->key + option_table_length(option) + 1;
}

static int by_label(const void *left, const void *right) {
    return strcmp(((const struct swept *)left)->label, ((const struct swept *)right)->label);
}

static void list_keys(struct builder *builder) {
    struct swept *keys = builder->keys = memory_new(option_count, sizeof *keys);
    for (const struct option_spec *o = option_table; o < option_table + option_count; o++) {
        struct axis *axis = &builder->axes.items[o - option_table];
        if (!axis->names.count) continue;
        struct swept *key = &keys[builder->key_count++];
        *key = (struct swept){o, axis, .label = short_key(o)};
        for (struct swept *other = keys; other < key; other++)
            if (strcmp(short_key(other->option), short_key(o)) == 0)
                other->label = other->option->key, key->label = o->key;
    }
    qsort(keys, builder->key_count, sizeof *keys, by_label);
}

static status count_cells(size_t *count, const struct builder *builder) {
    *count = 1;
    for (size_t i = 0; i < builder->key_count; i++) {
        const struct axis *axis = builder->keys[i].axis;
        *count *= axis->names.count;
        if (*count > MOST_CELLS)
            return fail(STATUS_BAD_INPUT, "%s: a sweep has at most %d cells. Split this one.",
                        axis->place, MOST_CELLS);
    }
    return OK;
}

/* Moves to the next combination of the keys that only decode, or of the others. After the last, it
 * returns false, and is at the first again. */
static bool advance(struct builder *builder, bool only_decodes) {
    for (size_t i = builder->key_count; i-- > 0;) {
        struct axis *axis = builder->keys[i].axis;
        if (builder->keys[i].only_decodes != only_decodes) continue;
        if ((size_t)++axis->choice < axis->names.count) return true;
        axis->choice = 0;
    }
    return false;
}

static void choose_decoding(struct builder *builder, ptrdiff_t choice) {
    for (size_t i = 0; i < builder->key_count; i++)
        if (builder->keys[i].only_decodes) builder->keys[i].axis->choice = choice;
}

static char *cell_name(const struct builder *builder) {
    struct buffer name = {0};
    for (const struct swept *key = builder->keys; key < builder->keys + builder->key_count; key++)
        if (key->axis->choice != AXIS_UNUSED)
            buffer_printf(&name, "%s%s=%s", name.size ? "," : "", key->label,
                          key->axis->names.items[key->axis->choice]);
    return name.size ? name.bytes : string_copy(".");
}

static status check_key(struct settings *settings, const struct swept *key) {
    const struct axis *axis = key->axis;
    struct origin *origin = provenance_of(settings, key->option->key);
    /* From the command line too, a swept model.from names the cell, and no other weights. */
    if (origin->layer == LAYER_COMMAND_LINE) origin->layer--;
    if (axis->choice == AXIS_UNUSED || origin->layer != LAYER_DEFAULT ||
        strcmp(axis->names.items[axis->choice], "default") == 0)
        return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: %s is swept, but a later setting replaces it in every cell. Leave that "
                "setting out, or this key with sweep.%s=.",
                axis->place, key->option->key, key->option->key);
}

/* data.cache stays in the sweep's folder, where all cells share it. */
static void enter_cell(struct settings *settings, const char *name) {
    if (strcmp(name, ".") == 0) return;
    AUTO_FREE char *parent = settings->run.output;
    settings->run.output = path_join(parent, name);
    if (!provenance_of(settings, "predict.output")->derived) return;
    AUTO_FREE char *shared = settings->predict.output;
    settings->predict.output = path_join(settings->run.output, path_name(shared));
}

static status add_cell(struct builder *builder, const char *trained) {
    struct sweep *sweep = builder->sweep;
    struct sweep_cell *cell = &sweep->cells[sweep->count++];
    *cell = (struct sweep_cell){cell_name(builder), .task = sweep->tasks, .trained = trained};
    TRY(load_cell(&cell->settings, &builder->axes, builder->path, builder->overrides,
                  builder->override_count));
    if (!builder->key_count) return OK;
    for (size_t i = 0; i < builder->key_count; i++)
        TRY(check_key(cell->settings, &builder->keys[i]));
    if (strlen(cell->name) > NAME_MAX)
        return fail(STATUS_BAD_INPUT,
                    "%s: %.100s... is too long for the name of a cell's folder. Sweep fewer keys.",
                    builder->keys->axis->place, cell->name);
    if (!sweep->folder) sweep->folder = string_copy(cell->settings->run.output);
    enter_cell(cell->settings, cell->name);
    return OK;
}

static void drop_last_cell(struct sweep *sweep) {
    struct sweep_cell *cell = &sweep->cells[--sweep->count];
    free(cell->name);
    settings_free(cell->settings);
}

static bool decodes_otherwise(const struct builder *builder, const struct settings *a,
                              const struct settings *b) {
    for (const struct swept *key = builder->keys; key < builder->keys + builder->key_count; key++)
        if (key->only_decodes && provenance_differs(a, b, key->option->key)) return true;
    return false;
}

/* A run trains with the input's own [decode], and so stands for the cell that has those values. */
static status add_task(struct builder *builder) {
    struct sweep *sweep = builder->sweep;
    const struct sweep_cell *run = &sweep->cells[sweep->count];
    sweep->tasks++;
    choose_decoding(builder, AXIS_UNUSED);
    TRY(add_cell(builder, NULL));
    choose_decoding(builder, 0);
    bool has_decoding = false;
    for (size_t i = 0; i < builder->key_count; i++) has_decoding |= builder->keys[i].only_decodes;
    for (bool more = has_decoding; more; more = advance(builder, true)) {
        TRY(add_cell(builder, run->name));
        if (!decodes_otherwise(builder, run->settings, sweep->cells[sweep->count - 1].settings))
            drop_last_cell(sweep);
    }
    return OK;
}

/* Where nothing is trained, [decode] is swept like any other table. */
static status find_decoding_keys(struct builder *builder) {
    if (!builder->key_count) return OK;
    struct settings *first;
    TRY(load_cell(&first, &builder->axes, builder->path, builder->overrides,
                  builder->override_count));
    for (struct swept *key = builder->keys; key < builder->keys + builder->key_count; key++)
        key->only_decodes =
            settings_name_training(first) && option_is_in_table(key->option, "decode");
    settings_free(first);
    return OK;
}

static status read_task(struct sweep *sweep, const char *text) {
    char *end;
    const long task = strtol(text, &end, 10);
    sweep->own_task = (size_t)task;
    if (!*end && task >= 1 && sweep->own_task <= sweep->tasks) return OK;
    return fail(STATUS_BAD_INPUT, "%s: this sweep has no task %.20s. Submit it with --array=1-%zu.",
                settings_input(sweep->cells->settings), text, sweep->tasks);
}

status sweep_load(struct sweep *out, const char *path, char *const *overrides, int count) {
    *out = (struct sweep){0};
    AUTO(builder_free)
    struct builder builder = {out, path, overrides, count,
                              .axes.items = memory_new(option_count, sizeof(struct axis))};
    TRY(load_axes(&builder.axes, path, overrides, count));
    list_keys(&builder);
    const char *task = builder.key_count ? environment_value("T5MPI_SWEEP_TASK") : NULL;
    builder.axes.is_array_task = task != NULL;
    size_t combinations;
    TRY(count_cells(&combinations, &builder));
    TRY(find_decoding_keys(&builder));
    out->cells = memory_new(2 * combinations, sizeof *out->cells); /* At most a run for each. */
    do TRY(add_task(&builder));
    while (advance(&builder, false));
    return task ? read_task(out, task) : OK;
}

void sweep_free(struct sweep *sweep) {
    while (sweep->count) drop_last_cell(sweep);
    free(sweep->cells);
    free(sweep->folder);
}
