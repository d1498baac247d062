/* choices.h: the answers that data.choices allows a row, and the labels that name them. */
#pragma once
#include "io/table/table.h"

/* True for an entry of data.choices that is read from each row: a template, or the only entry. */
bool choices_is_pattern(const struct string_list *entries, size_t index);
/* True if there are choices, and they are the same for every row. */
bool choices_are_fixed(const struct string_list *entries);
/* Replaces `choices` with those of the table's current row, which are at least one. The entries'
 * patterns are the table's from number `pattern` on. */
status choices_read(struct string_list *choices, const struct string_list *entries,
                    struct table *table, size_t pattern);
/* The place of the first choice that is `text`, or their count. */
size_t choices_find(const struct string_list *choices, const char *text);

/* How the labels of a file name its choices. */
enum label_kind {
    LABELS_OF_EITHER_KIND, /* A whole number is an index, and any other label a choice's text. */
    LABELS_BY_TEXT,        /* Some choices are numbers, so an index could not be told from one. */
};
/* `target` is the value of data.target. */
enum label_kind choices_label_kind(const struct string_list *entries, const char *target);
/* Replaces each label by the text of its choice, or refuses it. */
status choices_name_labels(struct string_list *labels, const struct string_list *choices,
                           enum label_kind kind, struct table_place place);
