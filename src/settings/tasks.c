#include "settings/parts.h"

#include "base/auto.h"
#include "base/memory.h"

#include <math.h>
#include <string.h>

enum { MOST_TASKS = 4096, LONGEST_NAME = 64 };

status tasks_add(struct task_list *tasks, const char *place) {
    if (tasks->count == MOST_TASKS)
        return fail(STATUS_BAD_INPUT, "a mixture has at most %d tasks.", MOST_TASKS);
    size_t capacity = tasks->count;
    tasks->items = memory_reserve(tasks->items, &capacity, tasks->count + 1, sizeof *tasks->items);
    tasks->items[tasks->count++] =
        (struct task_settings){.rate = NAN, .settings = provenance_new_settings(place)};
    return OK;
}

status tasks_read_name(struct task_list *tasks, const struct literal *item) {
    static const struct option_spec option = {.key = "name", .type = OPTION_STRING};
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
    struct task_settings *task = &tasks->items[tasks->count - 1];
    TRY(value_read(&task->name, &option, item));
    if (!task->name || !task->name[0] || task->name[strspn(task->name, allowed)] ||
        strlen(task->name) > LONGEST_NAME)
        return fail(STATUS_BAD_INPUT, "a task's name is 1 to %d letters, digits, _, - and dots.",
                    LONGEST_NAME);
    for (const struct task_settings *earlier = tasks->items; earlier < task; earlier++)
        if (strcmp(earlier->name, task->name) == 0)
            return fail(STATUS_BAD_INPUT, "two tasks are called \"%s\". Rename one.", task->name);
    return OK;
}

status tasks_read_rate(struct task_settings *task, const struct literal *item) {
    static const struct option_spec option = {
        .key = "rate", .type = OPTION_REAL, .above_min = true, .max = 1e18, .word = "size"};
    if (item->kind == LITERAL_STRING && strcmp(item->string, option.word) == 0) return OK;
    return value_read(&task->rate, &option, item);
}

static void inherit(struct settings *task, const struct settings *run,
                    const struct option_spec *option) {
    struct origin *origin = provenance_of(task, option->key);
    const struct origin *runs = provenance_of(run, option->key);
    if (origin->layer != LAYER_DEFAULT || option->type == OPTION_TASKS) return;
    origin->is_inherited = true;
    if (relations_is_displaced(task, option->key)) return;
    AUTO(buffer_free) struct buffer text = {0};
    value_write(&text, option, option_value(run, option));
    value_clear(option_member(task, option), option);
    if (text.size) {
        struct literal value = value_from_word(option, text.bytes);
        REQUIRE(value_read(option_member(task, option), option, &value).code == STATUS_OK);
        literal_free(&value);
    }
    *origin = (struct origin){runs->layer, string_copy(runs->place), .is_inherited = true};
}

void tasks_inherit(struct settings *settings, const char *input) {
    const struct task_list *tasks = &settings->data.mixture;
    for (size_t t = 0; t < tasks->count; t++) {
        for (size_t i = 0; i < option_count; i++)
            inherit(tasks->items[t].settings, settings, &option_table[i]);
        relations_derive(tasks->items[t].settings, input);
    }
}

static void write_task(struct buffer *text, const struct task_settings *task) {
    buffer_printf(text, "\n    {name = \"%s\", rate = %s", task->name,
                  isnan(task->rate) ? "\"size\"" : exact_real(task->rate).text);
    for (const struct option_spec *option = option_table; option < option_table + option_count;
         option++) {
        if (provenance_of(task->settings, option->key)->is_inherited || !option->per_task) continue;
        buffer_printf(text, ", %s = ", option->key + option_table_length(option) + 1);
        value_write(text, option, option_value(task->settings, option));
    }
    buffer_printf(text, "},");
}

void tasks_write(struct buffer *text, const struct task_list *tasks) {
    buffer_printf(text, "[");
    for (size_t i = 0; i < tasks->count; i++) write_task(text, &tasks->items[i]);
    buffer_printf(text, tasks->count ? "\n]" : "]");
}

size_t settings_task_count(const struct settings *settings) {
    return settings->data.mixture.count ? settings->data.mixture.count : 1;
}

struct task_settings settings_task(const struct settings *settings, size_t index) {
    if (settings->data.mixture.count) return settings->data.mixture.items[index];
    return (struct task_settings){.rate = 1, .settings = (struct settings *)settings};
}

/* A run's settings.toml gives every key, so rank.tokens tells nothing in an input that trains. */
bool settings_name_ranking(const struct settings *settings) {
    return settings->rank.queries.paths.count || settings->rank.qrels ||
           metrics_need_ranking(&settings->eval.metrics) ||
           (settings_is_given(settings, "rank.tokens") && !settings_name_training(settings));
}

bool settings_name_training(const struct settings *settings) {
    for (size_t i = 0; i < settings_task_count(settings); i++)
        if (settings_is_changed(settings_task(settings, i).settings, "data.train")) return true;
    return false;
}
