/* Finds an option by its key, or the one that a mistaken key most likely meant. */
#include "settings/parts.h"

#include "base/tensor.h"

#include <ctype.h>
#include <string.h>

enum { LONGEST_COMPARED = 64 };

const struct option_spec *option_find(const char *key) {
    for (size_t i = 0; i < option_count; i++)
        if (strcmp(option_table[i].key, key) == 0) return &option_table[i];
    return NULL;
}

int option_table_length(const struct option_spec *option) { return (int)strcspn(option->key, "."); }

bool option_is_in_table(const struct option_spec *option, const char *table) {
    return string_starts_with(option->key, table) &&
           (int)strlen(table) == option_table_length(option);
}

bool option_starts_table(const struct option_spec *option) {
    const size_t with_dot = (size_t)option_table_length(option) + 1;
    return option == option_table || strncmp(option->key, option[-1].key, with_dot) != 0;
}

static const char *last_part(const char *key) {
    const char *dot = strrchr(key, '.');
    return dot ? dot + 1 : key;
}

/* Levenshtein's, ignoring the case of `typed`. */
static int64_t edit_distance(const char *typed, const char *known) {
    const size_t length = strnlen(known, LONGEST_COMPARED);
    int64_t row[LONGEST_COMPARED + 1];
    for (size_t j = 0; j <= length; j++) row[j] = (int64_t)j;
    for (size_t i = 0; i < LONGEST_COMPARED && typed[i]; i++) {
        int64_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            const int64_t replaced = diagonal + (tolower((unsigned char)typed[i]) != known[j - 1]);
            diagonal = row[j];
            row[j] = min_of(replaced, 1 + min_of(row[j], row[j - 1]));
        }
    }
    return row[length];
}

/* Whether `typed` is the first letters of the words of `name`, as "lr" is. */
static bool abbreviates(const char *typed, const char *name) {
    for (const char *word = name; *typed++ == *word; word++)
        if (!(word = strchr(word, '_'))) return *typed == '\0' && strchr(name, '_');
    return false;
}

/* Of the names without their tables. One inside the other, as in "num_beams", is near. */
static int64_t name_distance(const char *typed, const char *known) {
    const char *typed_name = last_part(typed), *name = last_part(known);
    const int64_t distance = edit_distance(typed_name, name);
    const bool contained =
        strstr(typed_name, name) || (strlen(typed_name) > 3 && strstr(name, typed_name));
    return contained || abbreviates(typed_name, name) ? min_of(distance, 1) : distance;
}

/* The name counts for more than the table. */
static int64_t remoteness(const char *typed, const char *known) {
    return 8 * name_distance(typed, known) + edit_distance(typed, known);
}

status option_refuse_unknown(const char *key) {
    if (strcmp(last_part(key), "extends") == 0)
        return fail(STATUS_BAD_INPUT,
                    "\"extends\" belongs at the top of a file, before any [table].");
    const struct option_spec *nearest = option_table;
    for (const struct option_spec *option = nearest; option < option_table + option_count; option++)
        if (remoteness(key, option->key) < remoteness(key, nearest->key)) nearest = option;
    if (name_distance(key, nearest->key) > divide_up((int64_t)strlen(last_part(key)), 3))
        return fail(STATUS_BAD_INPUT,
                    "there is no setting \"%.100s\". `t5mpi help settings` lists them all.", key);
    if (strcmp(last_part(key), last_part(nearest->key)) == 0)
        return fail(STATUS_BAD_INPUT,
                    "there is no setting \"%.100s\".\nDid you mean \"%s\"? In a file, %s goes "
                    "under [%.*s].",
                    key, nearest->key, last_part(key), option_table_length(nearest), nearest->key);
    return fail(STATUS_BAD_INPUT,
                "there is no setting \"%.100s\".\nDid you mean \"%s\"? `t5mpi help settings` lists "
                "them all.",
                key, nearest->key);
}
