#include "io/table/template.h"

#include "base/auto.h"
#include "base/memory.h"
#include "io/table/notes.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

char *without_outer_spaces(const char *text, size_t length) {
    for (; length && strchr(" \t\n", *text); length--) text++;
    while (length && strchr(" \t\n", text[length - 1])) length--;
    return string_format("%.*s", (int)length, text);
}

/* For join(NAME) or join(NAME, "SEPARATOR"), leaves only the name and returns the separator. */
static char *take_separator(char **name) {
    static const char opening[] = "join(";
    if (!string_starts_with(*name, opening) || !string_ends_with(*name, ")")) return NULL;
    AUTO_FREE char *whole = *name;
    const char *inner = whole + strlen(opening), *end = whole + strlen(whole) - 1;
    const char *comma = strchr(inner, ','),
               *quote = comma ? comma + 1 + strspn(comma + 1, " ") : "";
    const bool is_given = (*quote == '"' || *quote == '\'') && quote < end - 1 && end[-1] == *quote;
    *name = without_outer_spaces(inner, (size_t)((is_given ? comma : end) - inner));
    return is_given ? string_format("%.*s", (int)(end - quote - 2), quote + 1) : string_copy(" ");
}

static void add_field(struct pattern *pattern, struct string_list *names, const char *start,
                      size_t length) {
    AUTO_FREE char *name = without_outer_spaces(start, length);
    char *separator = take_separator(&name);
    size_t place = 0;
    while (place < names->count && strcmp(names->items[place], name) != 0) place++;
    if (place == names->count) string_list_add(names, name);
    pattern->fields[pattern->field_count++] = (struct pattern_field){place, separator};
}

static bool parse_template(struct pattern *pattern, const char *text, struct string_list *names) {
    AUTO(buffer_free) struct buffer literal = {0};
    while (*text) {
        const bool is_brace = *text == '{' || *text == '}';
        if (!is_brace || text[1] == text[0]) {
            buffer_append(&literal, text, 1);
            text += is_brace ? 2 : 1;
            continue;
        }
        const size_t length = strcspn(text + 1, "{}");
        if (*text == '}' || length == strspn(text + 1, " ") || text[1 + length] != '}') break;
        string_list_add(&pattern->literals, buffer_text(&literal));
        buffer_clear(&literal);
        add_field(pattern, names, text + 1, length);
        text += length + 2;
    }
    string_list_add(&pattern->literals, buffer_text(&literal));
    return *text == '\0';
}

status pattern_parse(struct pattern *out, const char *text, struct string_list *names) {
    *out = (struct pattern){.fields = memory_new(strlen(text) + 1, sizeof *out->fields)};
    if (*text && !strpbrk(text, "{}")) {
        string_list_add(&out->literals, "");
        add_field(out, names, text, strlen(text));
        string_list_add(&out->literals, "");
        return OK;
    }
    if (parse_template(out, text, names) && out->field_count > 0) return OK;
    return fail(STATUS_BAD_INPUT,
                "the template %s has a stray brace or names no column. Write a column as {name}, "
                "and a literal brace as {{ or }}.",
                excerpt_of(text).text);
}

void pattern_free(struct pattern *pattern) {
    string_list_free(&pattern->literals);
    for (size_t i = 0; i < pattern->field_count; i++) free(pattern->fields[i].separator);
    free(pattern->fields);
}

size_t pattern_find_field(const char *text, const char *name, size_t *field) {
    AUTO(string_list_free) struct string_list names = {0}, used = {0};
    AUTO(pattern_free) struct pattern pattern = {0};
    pattern_parse(&pattern, text, &names); /* Whoever reads through it reports a fault. */
    for (size_t i = 0; i < pattern.field_count; i++)
        string_list_add(&used, names.items[pattern.fields[i].name]);
    return name_find(&used, name, field);
}

char *name_folded(const char *name) {
    AUTO_FREE char *normal = (char *)utf8proc_NFKC_Casefold((const uint8_t *)name);
    const char *text = normal ? normal : name;
    char *folded = without_outer_spaces(text, strlen(text));
    for (char *c = folded; *c; c++)
        if (strchr(" \n-", *c)) *c = '_';
    return folded;
}

size_t name_find(const struct string_list *names, const char *name, size_t *place) {
    enum { LONGEST_NAME = 1024 };
    size_t found = 0;
    for (size_t i = 0; i < names->count; i++)
        if (strcmp(names->items[i], name) == 0) found++, *place = i;
    if (found) return found;
    AUTO_FREE char *wanted = name_folded(name);
    for (size_t i = 0; i < names->count; i++) {
        if (strlen(names->items[i]) > LONGEST_NAME) continue;
        AUTO_FREE char *folded = name_folded(names->items[i]);
        if (strcmp(folded, wanted) == 0) found++, *place = i;
    }
    return found;
}
