#include "io/table/writer.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/utf8.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>

status records_format_of(enum records_format *out, const char *path) {
    static const char *const extensions[] = {[RECORDS_JSONL] = ".jsonl",
                                             [RECORDS_CSV] = ".csv",
                                             [RECORDS_TSV] = ".tsv",
                                             [RECORDS_TEXT] = ".txt"};
    const char *dot = strrchr(path, '.');
    for (size_t i = 0; dot && i < COUNT_OF(extensions); i++) {
        *out = (enum records_format)i;
        if (strcasecmp(dot, extensions[i]) == 0) return OK;
    }
    return fail(STATUS_BAD_INPUT,
                "%s: cannot tell the format from this name. End it in .jsonl, .csv, .tsv or .txt.",
                path);
}

void json_append_string(struct buffer *out, const char *text) {
    utf8_append(out, '"');
    while (*text) {
        const int32_t code = utf8_take(&text);
        if (code == '"' || code == '\\')
            buffer_printf(out, "\\%c", code);
        else if (code == '\n' || code == '\t')
            buffer_printf(out, "\\%c", code == '\n' ? 'n' : 't');
        else if (code < ' ' || utf8_ends_line(code))
            buffer_printf(out, "\\u%04x", (unsigned)code);
        else
            utf8_append(out, code);
    }
    utf8_append(out, '"');
}

/* A spreadsheet would run the text; a plain signed number is harmless. Or the text looks escaped
 * already, and so needs a second apostrophe to be read back. */
static bool needs_escape(enum records_format format, const char *text) {
    text += strspn(text, "'");
    if (format == RECORDS_TSV) text += strspn(text, "\""); /* A spreadsheet takes these off. */
    text += strspn(text, " \t\r\n");
    if (*text == '+' || *text == '-') return text[1 + strspn(text + 1, "0123456789.")] != '\0';
    return *text == '=' || *text == '@';
}

const char *records_unescape(enum records_format format, const char *cell) {
    return cell + (*cell == '\'' && needs_escape(format, cell));
}

static void append_csv_text(struct buffer *out, const char *text) {
    const bool quoted = !*text || strpbrk(text, "\",;\t\r\n");
    if (quoted) utf8_append(out, '"');
    if (needs_escape(RECORDS_CSV, text)) utf8_append(out, '\'');
    while (*text) {
        const int32_t code = utf8_take(&text);
        if (code == '"') utf8_append(out, code);
        utf8_append(out, code);
    }
    if (quoted) utf8_append(out, '"');
}

static void append_on_one_line(struct buffer *out, const char *text) {
    while (*text) {
        const int32_t code = utf8_take(&text);
        utf8_append(out, code == '\t' || utf8_ends_line(code) ? ' ' : code);
    }
}

static void append_tsv_text(struct buffer *out, const char *text) {
    AUTO(buffer_free) struct buffer line = {0};
    append_on_one_line(&line, text);
    if (line.size)
        buffer_printf(out, "%s%s", needs_escape(RECORDS_TSV, line.bytes) ? "'" : "", line.bytes);
}

/* Outside its strings, valid JSON has no control characters but white space. */
static void append_json_value(struct buffer *out, const char *text) {
    while (*text) {
        const int32_t code = utf8_take(&text);
        if (code >= 0x80 && utf8_ends_line(code))
            buffer_printf(out, "\\u%04x", (unsigned)code);
        else
            utf8_append(out, code < ' ' ? ' ' : code);
    }
}

static void append_text(struct buffer *out, enum records_format format, const char *text) {
    switch (format) {
    case RECORDS_JSONL: json_append_string(out, text); break;
    case RECORDS_CSV: append_csv_text(out, text); break;
    case RECORDS_TSV: append_tsv_text(out, text); break;
    case RECORDS_TEXT: append_on_one_line(out, text); break;
    }
}

static void append_value(struct buffer *out, enum records_format format,
                         const struct field *field) {
    switch (field->kind) {
    case FIELD_TEXT: append_text(out, format, field->text); break;
    case FIELD_INTEGER: buffer_printf(out, "%" PRId64, field->integer); break;
    case FIELD_BOOL: buffer_printf(out, "%s", field->integer ? "true" : "false"); break;
    case FIELD_REAL:
        buffer_printf(out, "%s", isfinite(field->real) ? exact_real(field->real).text : "null");
        break;
    case FIELD_JSON:
        if (format == RECORDS_CSV)
            append_csv_text(out, field->text);
        else
            append_json_value(out, field->text);
        break;
    }
}

static void end_cell(struct buffer *out, enum records_format format, bool is_last) {
    utf8_append(out, is_last ? '\n' : format == RECORDS_CSV ? ',' : '\t');
}

void records_header(struct buffer *out, enum records_format format, const struct field *fields,
                    size_t count) {
    if (format != RECORDS_CSV && format != RECORDS_TSV) return;
    for (size_t i = 0; i < count; i++) {
        append_text(out, format, fields[i].name);
        end_cell(out, format, i + 1 == count);
    }
}

static const struct field *field_named(const struct field *fields, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(fields[i].name, name) == 0) return &fields[i];
    return NULL;
}

static void append_object(struct buffer *out, const struct field *fields, size_t count) {
    buffer_printf(out, "{");
    for (size_t i = 0; i < count; i++) {
        if (i) buffer_printf(out, ", ");
        json_append_string(out, fields[i].name);
        buffer_printf(out, ": ");
        append_value(out, RECORDS_JSONL, &fields[i]);
    }
    buffer_printf(out, "}\n");
}

void records_append(struct buffer *out, enum records_format format, const struct field *fields,
                    size_t count) {
    if (format == RECORDS_JSONL) {
        append_object(out, fields, count);
        return;
    }
    if (format == RECORDS_TEXT) {
        const struct field *prediction = field_named(fields, count, "prediction");
        fields = prediction ? prediction : field_named(fields, count, "log_probability");
        REQUIRE(fields);
        count = 1;
    }
    for (size_t i = 0; i < count; i++) {
        append_value(out, format, &fields[i]);
        end_cell(out, format, i + 1 == count);
    }
}

void json_append_strings(struct buffer *out, const struct string_list *texts) {
    buffer_printf(out, "[");
    for (size_t i = 0; i < texts->count; i++) {
        if (i) buffer_printf(out, ", ");
        json_append_string(out, texts->items[i]);
    }
    buffer_printf(out, "]");
}

char *records_text_of(const struct string_list *values) {
    if (values->count == 1) return string_copy(values->items[0]);
    struct buffer list = {0};
    json_append_strings(&list, values);
    return list.bytes;
}
