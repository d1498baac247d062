/* Values on the command line, where the shell has often eaten the quotes. */
#include "settings/parts.h"

#include "base/auto.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

/* Reads `word` as one TOML value, if that is all that it is. */
static bool parse_as_toml(struct literal *out, const char *word) {
    AUTO_FREE char *text = string_format("value = %s", word);
    struct literal table = {0};
    struct syntax_error ignored;
    const bool parsed = literal_parse(&table, text, &ignored) && table.count == 1;
    if (parsed) {
        *out = table.items[0];
        table.count = 0;
    }
    literal_free(&table);
    return parsed;
}

static bool is_quoted(const char *word) {
    return (word[0] == '"' || word[0] == '\'') && word[strlen(word) - 1] == word[0];
}

static struct literal single_value(const struct option_spec *option, const char *word) {
    const bool is_text = option->type == OPTION_STRING || option->type == OPTION_STRINGS ||
                         option->type == OPTION_CHOICE || option->type == OPTION_FILES;
    struct literal literal;
    if ((!is_text || is_quoted(word)) && parse_as_toml(&literal, word)) return literal;
    char *end;
    const double real = strtod(word, &end); /* TOML has no ".5" or "1.". */
    if (!is_text && end != word && !*end && strchr(word, '.'))
        return (struct literal){.kind = LITERAL_REAL, .real = real};
    return (struct literal){.kind = LITERAL_STRING, .string = string_copy(word)};
}

static struct literal split_at_commas(const struct option_spec *option, const char *text,
                                      size_t size) {
    struct literal list = {.kind = LITERAL_LIST};
    size_t capacity = 0;
    char *copy = string_format("%.*s", (int)size, text), *rest = copy;
    for (char *item; (item = strsep(&rest, ","));) {
        item += strspn(item, " ");
        while (string_ends_with(item, " ")) item[strlen(item) - 1] = '\0';
        list.items = memory_reserve(list.items, &capacity, list.count + 1, sizeof *list.items);
        list.items[list.count++] = single_value(option, item);
    }
    free(copy);
    return list;
}

struct literal value_list_from_word(const struct option_spec *option, const char *word) {
    if (word[0] == '[' && string_ends_with(word, "]")) {
        struct literal list = {0};
        const bool wants_text = option->type == OPTION_STRINGS || option->type == OPTION_FILES;
        if (parse_as_toml(&list, word) &&
            (!wants_text || !list.count || list.items[0].kind == LITERAL_STRING))
            return list;
        literal_free(&list);
        return split_at_commas(option, word + 1, strlen(word) - 2);
    }
    /* A file's name may hold a comma. */
    if (option->path || is_quoted(word)) return single_value(option, word);
    return split_at_commas(option, word, strlen(word));
}

/* Takes name=path between commas too. */
static struct literal table_value(const char *word) {
    static const struct option_spec text = {.type = OPTION_STRING};
    struct literal table = {0};
    if (word[0] == '{' && parse_as_toml(&table, word)) return table;
    const size_t braces = word[0] == '{' && string_ends_with(word, "}");
    table = split_at_commas(&text, word + braces, strlen(word) - 2 * braces);
    for (struct literal *item = table.items; item < table.items + table.count; item++) {
        char *equals = item->string ? strchr(item->string, '=') : NULL, *end = equals;
        if (!equals) return table;
        while (end > item->string && end[-1] == ' ') end--;
        item->key = item->string;
        item->string = string_copy(equals + 1 + strspn(equals + 1, " "));
        *end = '\0';
    }
    table.kind = LITERAL_TABLE;
    return table;
}

struct literal value_from_word(const struct option_spec *option, const char *word) {
    if (!word[0]) return (struct literal){.kind = LITERAL_STRING, .string = string_copy(word)};
    const bool is_files = option->type == OPTION_FILES;
    if (option->type == OPTION_NAMED_PATHS ||
        (is_files && word[0] == '{' && string_ends_with(word, "}")))
        return table_value(word);
    const bool is_list = option->type == OPTION_STRINGS || option->type == OPTION_INTEGERS ||
                         option->type == OPTION_PAIR || is_files;
    return is_list ? value_list_from_word(option, word) : single_value(option, word);
}
