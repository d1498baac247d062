#include "settings/parts.h"

#include "base/auto.h"
#include "base/charset.h"
#include "base/files.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { LARGEST_FILE = 1 << 20, LONGEST_QUOTED_LINE = 120 };

/* Drops byte-order marks and the end mark of DOS, and turns CRLF and CR into LF. */
static void normalize_lines(char *text) {
    const char *from = text;
    while (string_starts_with(from, "\xef\xbb\xbf")) from += 3;
    for (; *from && strcmp(from, "\x1a") != 0; from++) {
        if (from[0] != '\r')
            *text++ = from[0];
        else if (from[1] != '\n')
            *text++ = '\n';
    }
    *text = '\0';
}

static status decode(struct buffer *text, struct buffer bytes, const char *path) {
    const char *marked = charset_of_mark(bytes.bytes, bytes.size),
               *name = marked ? marked : "UTF-8";
    iconv_t converter;
    if (!charset_open(&converter, name))
        return fail(STATUS_BAD_INPUT, "%s: this system cannot read %s. Save it as UTF-8.", path,
                    name);
    char *rest = (char *)buffer_text(&bytes);
    const bool is_whole = charset_decode(converter, text, &rest, &bytes.size, true);
    iconv_close(converter);
    const bool has_zero = strlen(text->bytes) < text->size;
    normalize_lines(text->bytes);
    if (is_whole && !has_zero) return OK;
    int line = 1;
    for (const char *at = text->bytes; *at; at++) line += *at == '\n';
    return fail(STATUS_BAD_INPUT,
                "%s:%d: this line is not %s text%s. An input file is TOML: save it as UTF-8.", path,
                line, name, has_zero ? ", since it holds a zero byte, as UTF-16 does" : "");
}

static bool holds_any(const char *line, const char *const *parts) {
    for (; *parts; parts++)
        if (strstr(line, *parts)) return true;
    return false;
}

static bool has_decimal_comma(const char *value) {
    const size_t digits = strspn(value, "0123456789");
    return digits && value[digits] == ',' && isdigit((unsigned char)value[digits + 1]);
}

/* What a person most likely did to a line that does not parse, as a sentence; or "". */
static const char *likely_cause(const char *line, const char *description) {
    static const char *const curly[] = {"\u201c", "\u201d", "\u201e", "\u2018", "\u2019", NULL};
    static const char *const unseen[] = {"\u00a0", "\u202f", "\u200b", "\u3000", "\ufeff", NULL};
    static const char *const dashes[] = {"\u2212", "\u2013", "\u2014", NULL};
    if (strstr(description, "redefine")) return "Give each key, and each [table], only once.";
    if (holds_any(line, curly))
        return "It has curly (smart) quotes: type straight ones, as in \"a\".";
    if (holds_any(line, unseen)) return "It has a no-break or invisible space: type a plain one.";
    if (strchr(line, '\\'))
        return "A backslash starts an escape: write a path with /, or put the text in 'single "
               "quotes'.";
    const char *equals = strchr(line, '=');
    if (!equals) return "An input file has lines of key = value, under headings such as [train].";
    const char *value = equals + 1 + strspn(equals + 1, " \t");
    if (has_decimal_comma(value)) return "Write a number with a decimal point and no commas.";
    if (holds_any(value, dashes)) return "It has a long dash: type a plain minus sign.";
    if (value[0] == '.' && isdigit((unsigned char)value[1])) return "Put a 0 before the point.";
    if (value[0] == '"' || value[0] == '\'' || value[0] == '\0') return "";
    return "Text and durations need quotes, as in \"a\" and \"30m\"; true and false are lower "
           "case.";
}

static char *copy_line(const char *text, int number) {
    for (const char *end; number > 1 && (end = strchr(text, '\n')); number--) text = end + 1;
    return string_format("%.*s", (int)strcspn(text, "\n"), text);
}

status document_parse(struct literal *table, const char *text, const char *label) {
    struct syntax_error error;
    if (literal_parse(table, text, &error)) return OK;
    AUTO_FREE char *line = copy_line(text, error.line);
    const char *cause = likely_cause(line, error.description);
    const bool quoted = line[0] && strlen(line) <= LONGEST_QUOTED_LINE;
    return fail(STATUS_BAD_INPUT, "%s:%d: this is not valid TOML. %s.%s%s%s%s", label, error.line,
                error.description, quoted ? "\n    " : "", quoted ? line : "", cause[0] ? "\n" : "",
                cause);
}

status document_read(struct literal *table, const char *path) {
    AUTO(buffer_free) struct buffer bytes = {0}, text = {0};
    TRY(file_read(&bytes, path, LARGEST_FILE));
    TRY(decode(&text, bytes, path));
    return document_parse(table, text.bytes, path);
}
