#include "data/rows/choices.h"

#include "base/auto.h"
#include "io/table/notes.h"
#include "io/table/template.h"

#include <string.h>

bool choices_is_pattern(const struct string_list *entries, size_t index) {
    const char *opening = strchr(entries->items[index], '{');
    return entries->count == 1 || (opening && strchr(opening, '}'));
}

bool choices_are_fixed(const struct string_list *entries) {
    for (size_t i = 0; i < entries->count; i++)
        if (choices_is_pattern(entries, i)) return false;
    return entries->count > 0;
}

status choices_read(struct string_list *choices, const struct string_list *entries,
                    struct table *table, size_t pattern) {
    AUTO(string_list_free) struct string_list values = {0};
    string_list_free(choices);
    for (size_t i = 0; i < entries->count; i++) {
        if (!choices_is_pattern(entries, i)) {
            string_list_add(choices, entries->items[i]);
            continue;
        }
        TRY(table_values(table, pattern++, &values));
        for (size_t j = 0; j < values.count; j++) string_list_add(choices, values.items[j]);
    }
    if (choices->count > 1) return OK;
    const struct table_place place = table_place(table);
    return table_refuse(place.path, place.line,
                        "data.choices gives this row only %s to choose from. Name a list with its "
                        "brackets, as in \"options[]\", or several columns, as in [\"{a}\", "
                        "\"{b}\"].",
                        excerpt_of(choices->items[0]).text);
}

size_t choices_find(const struct string_list *choices, const char *text) {
    size_t index = 0;
    while (index < choices->count && strcmp(choices->items[index], text) != 0) index++;
    return index;
}

/* pandas writes the whole numbers of a column that has gaps as "1.0". */
static bool read_whole_number(long long *number, const char *text) {
    char *rest;
    *number = strtoll(text, &rest, 10);
    return rest > text && (!*rest || strcmp(rest, ".0") == 0);
}

enum label_kind choices_label_kind(const struct string_list *entries, const char *target) {
    AUTO_FREE char *field = string_format("{%s}", target);
    long long number;
    for (size_t i = 0; i < entries->count; i++)
        if (read_whole_number(&number, entries->items[i])) return LABELS_BY_TEXT;
    return string_list_has(entries, field) || string_list_has(entries, target)
               ? LABELS_BY_TEXT
               : LABELS_OF_EITHER_KIND;
}

static size_t choice_of_number(const struct string_list *choices, long long number) {
    size_t index = 0;
    for (long long own; index < choices->count; index++)
        if (read_whole_number(&own, choices->items[index]) && own == number) break;
    return index;
}

static size_t choice_of_label(const struct string_list *choices, const char *label,
                              enum label_kind kind, struct table_place place) {
    AUTO_FREE char *trimmed = without_outer_spaces(label, strlen(label));
    size_t named = choices_find(choices, label);
    if (named == choices->count) named = choices_find(choices, trimmed);
    long long number;
    if (!read_whole_number(&number, trimmed)) return named;
    if (kind == LABELS_BY_TEXT)
        return named < choices->count ? named : choice_of_number(choices, number);
    if (number < 0 || (size_t)number >= choices->count) return choices->count;
    if (named < choices->count && named != (size_t)number)
        table_note(place.path, place.line,
                   "the label %lld is read as an index into the choices, though it is also the "
                   "text of one. If the labels are texts, replace them by indices.",
                   number);
    return (size_t)number;
}

status choices_name_labels(struct string_list *labels, const struct string_list *choices,
                           enum label_kind kind, struct table_place place) {
    for (char **label = labels->items; label < labels->items + labels->count; label++) {
        const size_t index = choice_of_label(choices, *label, kind, place);
        if (index < choices->count) {
            free(*label);
            *label = string_copy(choices->items[index]);
            continue;
        }
        AUTO_FREE char *rule =
            kind == LABELS_BY_TEXT
                ? string_copy("its text, and no index, since some are numbers")
                : string_format("its text, or its index from 0 to %zu", choices->count - 1);
        return table_refuse(place.path, place.line,
                            "the label %.80s is not one of data.choices: %.170s.\nA label names a "
                            "choice by %s. Correct the label or data.choices.",
                            excerpt_of(*label).text, excerpt_of_list(choices).text, rule);
    }
    return OK;
}
