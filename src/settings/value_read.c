#include "settings/parts.h"

#include "base/auto.h"
#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const double shortest_duration = 1e-3, longest_duration = 1e9, most_bytes = 0x1p52;

static bool is_text(const struct literal *literal) {
    return literal->kind == LITERAL_STRING && literal->string[0] && !literal->holds_nul;
}

static bool is_word(const struct literal *literal, const char *word) {
    return word && is_text(literal) && strcmp(literal->string, word) == 0;
}

static bool is_number(const struct option_spec *option, const struct literal *literal) {
    if (literal->kind != LITERAL_INTEGER && literal->kind != LITERAL_REAL) return false;
    const double x = literal->real;
    if (!isfinite(x) || (option->above_min ? x <= option->min : x < option->min)) return false;
    return option->max == 0 || (option->below_max ? x < option->max : x <= option->max);
}

static bool is_integer(const struct option_spec *option, const struct literal *literal) {
    return literal->kind == LITERAL_INTEGER && is_number(option, literal);
}

static bool read_integer(int64_t *out, const struct option_spec *option,
                         const struct literal *literal) {
    if (is_word(literal, option->word)) {
        *out = SETTING_UNSET;
        return true;
    }
    *out = literal->integer;
    return is_integer(option, literal);
}

static bool read_choice(unsigned *out, const struct option_spec *option,
                        const struct literal *literal) {
    for (*out = 0; option->choices[*out]; ++*out)
        if (is_word(literal, option->choices[*out])) return true;
    return false;
}

/* Numbers with units, such as "3h50m" or "1.5d". */
static bool read_duration(double *seconds, const struct literal *literal) {
    static const char units[] = "smhd";
    static const double unit_seconds[] = {1, 60, 3600, 86400};
    if (!is_text(literal)) return false;
    for (const char *at = literal->string; *at; at += 1 + strspn(at + 1, " ")) {
        char *end;
        const double count = strtod(at, &end);
        if (end == at || end != at + strspn(at, "0123456789.")) return false;
        at = end + strspn(end, " ");
        if (!*at || !strchr(units, *at)) return false;
        *seconds += count * unit_seconds[strchr(units, *at) - units];
    }
    return *seconds >= shortest_duration && *seconds <= longest_duration;
}

bool byte_size_read(struct byte_size *out, const char *text) {
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"B", 1},        {"kB", 1e3},     {"MB", 1e6},     {"GB", 1e9},    {"TB", 1e12},
                 {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}};
    char *end;
    const double count = strtod(text, &end);
    if (end == text || end != text + strspn(text, "0123456789.")) return false;
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        const double bytes = count * units[i].bytes;
        if (strcasecmp(end + strspn(end, " "), units[i].name) != 0 || bytes > most_bytes) continue;
        out->bytes = (int64_t)bytes;
        return true;
    }
    return false;
}

/* Networks are sold by the bit, so here "Gb/s" is an eighth of "GB/s". */
static bool read_bandwidth(struct byte_size *out, const char *text) {
    const bool counts_bits = string_ends_with(text, "b/s");
    if (!counts_bits && !string_ends_with(text, "B/s")) return false;
    AUTO_FREE char *size = string_format("%.*s", (int)(strlen(text) - strlen("/s")), text);
    if (!byte_size_read(out, size)) return false;
    if (counts_bits) out->bytes /= CHAR_BIT;
    return true;
}

static bool read_bytes(struct byte_size *out, const struct option_spec *option,
                       const struct literal *literal) {
    return is_word(literal, option->word) ||
           (is_text(literal) &&
            (option->per_second ? read_bandwidth : byte_size_read)(out, literal->string) &&
            (double)out->bytes >= option->min);
}

static bool read_interval(struct interval *out, const struct option_spec *option,
                          const struct literal *literal) {
    if (literal->kind == LITERAL_INTEGER) return read_integer(&out->steps, option, literal);
    out->epoch = is_word(literal, "epoch");
    return out->epoch || (!option->counts_steps_only && read_duration(&out->seconds, literal));
}

/* One string stands for a list of one. */
static bool read_strings(struct string_list *out, const struct option_spec *option,
                         const struct literal *literal) {
    const bool is_list = literal->kind == LITERAL_LIST;
    for (size_t i = 0; i < (is_list ? literal->count : 1); i++) {
        const struct literal *item = is_list ? &literal->items[i] : literal;
        unsigned choice;
        if (option->choices ? !read_choice(&choice, option, item) : !is_text(item)) return false;
        if (option->path || option->allows_repeats || !string_list_has(out, item->string))
            string_list_add(out, item->string);
    }
    return true;
}

/* A table gives each column its files of lines. */
static bool read_files(struct data_files *out, const struct option_spec *option,
                       const struct literal *literal) {
    if (literal->kind != LITERAL_TABLE) return read_strings(&out->paths, option, literal);
    for (const struct literal *item = literal->items; item < literal->items + literal->count;
         item++) {
        if (!read_strings(&out->paths, option, item) || out->paths.count == out->columns.count)
            return false;
        while (out->columns.count < out->paths.count) string_list_add(&out->columns, item->key);
    }
    return true;
}

static bool read_integers(struct integer_list *out, const struct option_spec *option,
                          const struct literal *literal) {
    if (literal->kind != LITERAL_LIST) return false;
    if (literal->count) out->items = memory_new(literal->count, sizeof *out->items);
    for (; out->count < literal->count; out->count++)
        if (!read_integer(&out->items[out->count], option, &literal->items[out->count]))
            return false;
    return true;
}

static bool read_pair(struct real_pair *out, const struct option_spec *option,
                      const struct literal *literal) {
    if (literal->kind != LITERAL_LIST || literal->count != 2) return false;
    *out = (struct real_pair){literal->items[0].real, literal->items[1].real};
    return is_number(option, &literal->items[0]) && is_number(option, &literal->items[1]);
}

static bool add_named_path(struct named_paths *out, const char *name, const char *path) {
    if (string_list_has(&out->names, name)) return false;
    string_list_add(&out->names, name);
    string_list_add(&out->paths, path);
    char **names = out->names.items, **paths = out->paths.items;
    for (size_t i = out->names.count - 1; i > 0 && strcmp(names[i - 1], names[i]) > 0; i--) {
        char *later_name = names[i - 1], *later_path = paths[i - 1];
        names[i - 1] = names[i], paths[i - 1] = paths[i];
        names[i] = later_name, paths[i] = later_path;
    }
    return true;
}

/* To TOML, a name with dots and no quotes is tables within tables. */
static bool read_named_paths(struct named_paths *out, const char *outer,
                             const struct literal *table) {
    bool is_read = table->kind == LITERAL_TABLE;
    for (size_t i = 0; i < table->count && is_read; i++) {
        const struct literal *item = &table->items[i];
        AUTO_FREE char *name =
            outer ? string_format("%s.%s", outer, item->key) : string_copy(item->key);
        is_read = is_text(item) ? add_named_path(out, name, item->string)
                                : read_named_paths(out, name, item);
    }
    return is_read;
}

static bool is_list_of_tables(const struct literal *literal) {
    for (size_t i = 0; i < literal->count; i++)
        if (literal->items[i].kind != LITERAL_TABLE) return false;
    return literal->kind == LITERAL_LIST;
}

static bool read_member(void *member, const struct option_spec *option,
                        const struct literal *literal) {
    switch (option->type) {
    case OPTION_INTEGER: return read_integer(member, option, literal);
    case OPTION_REAL: *(double *)member = literal->real; return is_number(option, literal);
    case OPTION_BOOLEAN:
        *(bool *)member = literal->integer;
        return literal->kind == LITERAL_BOOLEAN;
    case OPTION_FLAG:
        if (is_word(literal, option->word)) return true;
        *(struct flag *)member = (struct flag){true, literal->integer != 0};
        return literal->kind == LITERAL_BOOLEAN;
    case OPTION_NAMED_PATHS: return read_named_paths(member, NULL, literal);
    case OPTION_FILES: return read_files(member, option, literal);
    case OPTION_CHOICE: return read_choice(member, option, literal);
    case OPTION_STRING:
        *(char **)member = string_copy(literal->string);
        return is_text(literal) ||
               (option->allows_empty && literal->kind == LITERAL_STRING && !literal->holds_nul);
    case OPTION_DURATION: return read_duration(&((struct duration *)member)->seconds, literal);
    case OPTION_BYTES: return read_bytes(member, option, literal);
    case OPTION_INTERVAL: return read_interval(member, option, literal);
    case OPTION_STRINGS: return read_strings(member, option, literal);
    case OPTION_INTEGERS: return read_integers(member, option, literal);
    case OPTION_PAIR: return read_pair(member, option, literal);
    case OPTION_TASKS: return is_list_of_tables(literal); /* The loader reads the tables. */
    }
    return false;
}

/* Whether a string would do without its quotes, as in `batch_size = "8"`. */
static bool fits_unquoted(void *member, const struct option_spec *option,
                          const struct literal *literal) {
    if (!is_text(literal)) return false;
    struct literal bare = value_from_word(option, literal->string);
    value_clear(member, option);
    const bool fits = bare.kind != LITERAL_STRING && bare.kind != LITERAL_LIST &&
                      read_member(member, option, &bare);
    literal_free(&bare);
    return fits;
}

bool value_unsets(const struct option_spec *option, const struct literal *literal) {
    return literal->kind == LITERAL_STRING && !literal->string[0] && !literal->holds_nul &&
           !option->allows_empty;
}

status value_read(void *member, const struct option_spec *option, const struct literal *literal) {
    value_clear(member, option);
    if (read_member(member, option, literal)) return OK;
    AUTO(buffer_free) struct buffer given = {0}, allowed = {0};
    value_write_literal(&given, literal);
    value_describe(&allowed, option);
    return fail(STATUS_BAD_INPUT, "%s cannot be %.200s.\nIt must be %s%s.", option->key,
                buffer_text(&given), buffer_text(&allowed),
                fits_unquoted(member, option, literal) ? ": leave out the quotes" : "");
}

void value_clear(void *member, const struct option_spec *option) {
    switch (option->type) {
    case OPTION_INTEGER: *(int64_t *)member = SETTING_UNSET; break;
    case OPTION_REAL: *(double *)member = NAN; break;
    case OPTION_DURATION: *(struct duration *)member = (struct duration){0}; break;
    case OPTION_BYTES: ((struct byte_size *)member)->bytes = SETTING_UNSET; break;
    case OPTION_INTERVAL: *(struct interval *)member = (struct interval){0}; break;
    case OPTION_STRINGS: string_list_free(member); break;
    case OPTION_FILES: data_files_free(member); break;
    case OPTION_STRING:
        free(*(char **)member);
        *(char **)member = NULL;
        break;
    case OPTION_INTEGERS:
        free(((struct integer_list *)member)->items);
        *(struct integer_list *)member = (struct integer_list){0};
        break;
    case OPTION_FLAG: *(struct flag *)member = (struct flag){0}; break;
    case OPTION_NAMED_PATHS:
        string_list_free(&((struct named_paths *)member)->names);
        string_list_free(&((struct named_paths *)member)->paths);
        break;
    case OPTION_TASKS:
    case OPTION_BOOLEAN:
    case OPTION_CHOICE:
    case OPTION_PAIR: break; /* These always have a value. */
    }
}
