#include "settings/parts.h"

#include "base/auto.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

enum { LONGEST_NAME = 48, KEPT_OF_NAME = 32 };

/* None of these means anything to a shell, to Slurm or in a path. */
static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._+-";

/* 1 and 1.0 are spelt alike, and so are 1e-3 and 0.001. */
static void spell(struct buffer *text, const struct literal *value) {
    if (value->kind == LITERAL_STRING) {
        buffer_printf(text, "%s", value->string[0] ? value->string : "default");
    } else if (value->kind == LITERAL_REAL) {
        const struct short_text real = exact_real(value->real);
        const size_t fraction = string_ends_with(real.text, ".0") ? strlen(".0") : 0;
        buffer_append(text, real.text, strlen(real.text) - fraction);
    } else if (value->kind == LITERAL_LIST || value->kind == LITERAL_TABLE) {
        if (!value->count) buffer_printf(text, "none");
        for (size_t i = 0; i < value->count; i++) {
            if (i) buffer_printf(text, "+");
            spell(text, &value->items[i]);
        }
    } else {
        value_write_literal(text, value);
    }
}

/* It depends on the value alone, so that a value that is added later renames no cell. A text that
 * loses more than its slashes ends with a hash of the whole. */
static char *name_of(const struct literal *value) {
    AUTO(buffer_free) struct buffer text = {0};
    spell(&text, value);
    const uint32_t hash = XXH32(text.bytes, text.size, 0);
    bool is_whole = text.size <= LONGEST_NAME;
    for (size_t i = 0; i < text.size; i++) {
        if (strchr(plain, text.bytes[i])) continue;
        is_whole &= text.bytes[i] == '/';
        text.bytes[i] = '_';
    }
    return is_whole ? string_copy(buffer_text(&text))
                    : string_format("%.*s-%08" PRIx32, KEPT_OF_NAME, text.bytes, hash);
}

static status check_list(const struct option_spec *option, const struct literal *list) {
    const char *key = option->key;
    if (strcmp(key, "run.output") == 0 || option->type == OPTION_TASKS)
        return fail(STATUS_BAD_INPUT, "%s cannot be swept. Write an input file for each.", key);
    if (list->kind != LITERAL_LIST || !list->count)
        return fail(
            STATUS_BAD_INPUT,
            "a sweep needs a list of values for %s, in brackets, as in run.seed = [1, 2, 3].", key);
    if (list->count <= MOST_CELLS) return OK;
    return fail(STATUS_BAD_INPUT, "%s has %zu values, and a sweep has at most %d cells. Split it.",
                key, list->count, MOST_CELLS);
}

static status name_values(struct axis *axis, const struct option_spec *option,
                          const struct literal *list) {
    string_list_free(&axis->names);
    if (list->kind == LITERAL_STRING && !list->string[0]) return OK;
    TRY(check_list(option, list));
    for (size_t i = 0; i < list->count; i++) {
        AUTO_FREE char *name = name_of(&list->items[i]);
        if (string_list_has(&axis->names, name))
            return fail(STATUS_BAD_INPUT,
                        "two values of %s would share a cell, since both read \"%s\". Remove one.",
                        option->key, name);
        string_list_add(&axis->names, name);
    }
    return OK;
}

status axes_sweep(struct axes *axes, const struct option_spec *option, const struct literal *list,
                  const char *place, const struct literal **chosen) {
    struct axis *axis = &axes->items[option - option_table];
    *chosen = NULL;
    if (axes->are_known) {
        const bool counts = ++axis->seen == axis->lists && !axis->is_fixed;
        if (counts && axis->choice != AXIS_UNUSED && (size_t)axis->choice < list->count)
            *chosen = &list->items[axis->choice];
        return OK;
    }
    axis->lists++;
    axis->is_fixed = false;
    free(axis->place);
    axis->place = string_copy(place);
    return name_values(axis, option, list);
}

void axes_fix(struct axes *axes, const struct option_spec *option, const struct literal *value) {
    if (!axes || !option || axes->are_known) return;
    struct axis *axis = &axes->items[option - option_table];
    if (!axis->names.count) return;
    AUTO_FREE char *name = name_of(value);
    string_list_free(&axis->names);
    string_list_add(&axis->names, name);
    axis->is_fixed = true;
}

void axes_free(struct axes *axes) {
    for (size_t i = 0; i < option_count; i++) {
        string_list_free(&axes->items[i].names);
        free(axes->items[i].place);
    }
    free(axes->items);
    for (size_t i = 0; i < MOST_FILES; i++) literal_free(&axes->documents[i]);
}
