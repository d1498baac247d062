#include "settings/parts.h"

#include "base/auto.h"
#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static ptrdiff_t index_of(const char *key) {
    const struct option_spec *option = option_find(key);
    REQUIRE(option);
    return option - option_table;
}

struct origin *provenance_of(const struct settings *settings, const char *key) {
    return &settings->provenance->origins[index_of(key)];
}

static void take_fallback(struct settings *settings, const struct option_spec *option) {
    void *member = option_member(settings, option);
    value_clear(member, option);
    if (!option->fallback) return;
    struct literal fallback = value_from_word(option, option->fallback);
    REQUIRE(value_read(member, option, &fallback).code == STATUS_OK);
    literal_free(&fallback);
}

struct settings *provenance_new_settings(const char *input) {
    struct settings *settings = memory_new(1, sizeof *settings);
    settings->provenance = settings->run.provenance = settings->data.provenance =
        memory_new(1, sizeof(struct provenance) + option_count * sizeof(struct origin));
    settings->provenance->input = string_copy(input);
    for (size_t i = 0; i < option_count; i++) take_fallback(settings, &option_table[i]);
    return settings;
}

void provenance_forget(struct settings *settings, const char *key) {
    struct origin *origin = provenance_of(settings, key);
    free(origin->place);
    free(origin->note);
    *origin = (struct origin){0};
    const struct option_spec *option = option_find(key);
    value_clear(option_member(settings, option), option);
}

void provenance_reset(struct settings *settings, const char *key) {
    provenance_forget(settings, key);
    take_fallback(settings, option_find(key));
}

void provenance_free_tasks(struct task_list *tasks) {
    for (size_t i = 0; i < tasks->count; i++) {
        free(tasks->items[i].name);
        settings_free(tasks->items[i].settings);
    }
    free(tasks->items);
    *tasks = (struct task_list){0};
}

void settings_free(struct settings *settings) {
    if (!settings) return;
    provenance_free_tasks(&settings->data.mixture);
    for (size_t i = 0; i < option_count; i++) provenance_forget(settings, option_table[i].key);
    free(settings->decode.of_model.first_id.items);
    free(settings->decode.of_model.bad_words.items);
    free(settings->provenance->input);
    free(settings->provenance);
    free(settings);
}

const char *provenance_place(const struct provenance *provenance, const char *key) {
    const char *place = provenance->origins[index_of(key)].place;
    return place ? place : provenance->input;
}

const char *settings_input(const struct settings *settings) { return settings->provenance->input; }

bool settings_is_given(const struct settings *settings, const char *key) {
    return provenance_of(settings, key)->layer != LAYER_DEFAULT;
}

bool settings_on_command_line(const struct settings *settings, const char *key) {
    return provenance_of(settings, key)->layer == LAYER_COMMAND_LINE;
}

bool settings_is_changed(const struct settings *settings, const char *key) {
    const struct option_spec *option = option_find(key);
    if (provenance_of(settings, key)->layer == LAYER_DEFAULT) return false;
    if (!option->fallback) return true;
    struct settings *defaults = provenance_new_settings("defaults");
    const bool differs = provenance_differs(settings, defaults, key);
    settings_free(defaults);
    return differs;
}

bool provenance_differs(const struct settings *a, const struct settings *b, const char *key) {
    const struct option_spec *option = option_find(key);
    AUTO(buffer_free) struct buffer first = {0}, second = {0};
    value_write(&first, option, option_value(a, option));
    value_write(&second, option, option_value(b, option));
    return strcmp(buffer_text(&first), buffer_text(&second)) != 0;
}

status provenance_refuse(const struct provenance *provenance, const char *key, const char *format,
                         ...) {
    status refusal = {.code = STATUS_BAD_INPUT};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(refusal.message, sizeof refusal.message, format, arguments);
    va_end(arguments);
    return status_within(refusal, "%s", provenance_place(provenance, key));
}

void provenance_note(struct provenance *provenance, const char *key, const char *format, ...) {
    char note[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note, sizeof note, format, arguments);
    va_end(arguments);
    for (char *at = note; *at; at++)
        if (*at < ' ' || *at > '~') *at = '?'; /* It must stay a valid comment. */
    struct origin *origin = &provenance->origins[index_of(key)];
    free(origin->note);
    origin->note = string_copy(note);
}

bool settings_changes_table(const struct settings *settings, const char *table) {
    for (const struct option_spec *o = option_table; o < option_table + option_count; o++)
        if (option_is_in_table(o, table) && settings_is_changed(settings, o->key)) return true;
    return false;
}
