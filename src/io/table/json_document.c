#include "io/table/json_document.h"

#include "base/memory.h"
#include "base/tensor.h"
#include "io/table/notes.h"

#include <stdlib.h>
#include <string.h>

struct scan {
    int depth;
    bool hopeless; /* No further line can make it valid, so let the parser say why. */
};

/* The length of the string that opens at `text`, with its quotes; 0 if it does not close. */
static size_t string_length(const char *text) {
    for (size_t i = 1;; i += 2) {
        i += strcspn(text + i, "\"\\");
        if (text[i] == '"') return i + 1;
        if (!text[i] || !text[i + 1]) return 0;
    }
}

/* Python writes NaN for a missing value, and Infinity as a number. */
static size_t number_length(const char *text) {
    const size_t sign = *text == '-';
    if (string_starts_with(text + sign, "Infinity")) return sign + strlen("Infinity");
    return text[sign] >= '0' && text[sign] <= '9' ? strspn(text, "0123456789+-.eE") : 0;
}

static void note_object(struct document *document, int64_t line) {
    document->object_lines = memory_reserve(document->object_lines, &document->object_capacity,
                                            document->object_count + 1, sizeof line);
    document->object_lines[document->object_count++] = line;
}

/* Appends the line to the document's text, with its numbers in quotes, and follows its nesting. */
static void scan_line(struct document *document, struct scan *scan, const char *text,
                      int64_t line) {
    const char *copied = text;
    while (*text && !scan->hopeless) {
        size_t length = number_length(text);
        if (length || string_starts_with(text, "NaN")) {
            buffer_append(&document->text, copied, (size_t)(text - copied));
            if (length)
                buffer_printf(&document->text, "\"%.*s\"", (int)length, text);
            else
                buffer_printf(&document->text, "null");
            copied = text += length ? length : strlen("NaN");
            continue;
        }
        if (*text == '{') note_object(document, line);
        scan->depth += (*text == '{' || *text == '[') - (*text == '}' || *text == ']');
        length = *text == '"' ? string_length(text) : 1;
        scan->hopeless = !length || scan->depth < 0 || scan->depth > TABLE_DEPTH_LIMIT;
        text += length;
    }
    buffer_append(&document->text, copied, strlen(copied));
}

/* In JSON Lines a value ends with its line, unless it is laid out with a bracket on its own. */
static bool may_span_lines(const struct table_file *file, const char *line) {
    return file->kind == TABLE_JSON || line_is_blank(line + strspn(line, " \t") + 1);
}

static status gather_text(struct document *document, struct table_file *file, const char *line) {
    const bool spans = may_span_lines(file, line);
    struct scan scan = {0};
    for (size_t size = 0; line;) {
        size += strlen(line);
        if (size++ > TABLE_DOCUMENT_LIMIT)
            return table_refuse(file->path, file->row_line,
                                "this JSON value is larger than the limit of %s. Write it as JSON "
                                "Lines, which may have any length.",
                                human_bytes(TABLE_DOCUMENT_LIMIT).text);
        scan_line(document, &scan, line, lines_number(file->lines));
        if (scan.depth > TABLE_DEPTH_LIMIT)
            return table_refuse(file->path, lines_number(file->lines),
                                "lists and objects are nested deeper than the limit of %d.",
                                TABLE_DEPTH_LIMIT);
        if (!spans || scan.hopeless || scan.depth == 0) break;
        TRY(lines_next(file->lines, &line));
        if (line) buffer_append(&document->text, "\n", 1);
    }
    return OK;
}

static const char *cause_of(const json_error_t *error) {
    switch (json_error_code(error)) {
    case json_error_null_character: return "a text holds the zero character \\u0000";
    case json_error_premature_end_of_input: return "a string, list or object is left open";
    default: return error->text;
    }
}

status table_document_read(struct document *document, struct table_file *file) {
    json_decref(document->root);
    document->root = NULL;
    document->object_count = 0;
    buffer_clear(&document->text);

    const char *line;
    TRY(table_file_start_row(file, &line));
    if (!line) return OK;
    TRY(gather_text(document, file, line));
    json_error_t error;
    document->root =
        json_loadb(document->text.bytes, document->text.size, JSON_REJECT_DUPLICATES, &error);
    if (document->root) return OK;
    return table_refuse(
        file->path, file->row_line + max_of(error.line, 1) - 1, "cannot read this JSON: %s.%s",
        cause_of(&error),
        json_error_code(&error) == json_error_invalid_syntax
            ? " JSON has double quotes, no comments and no comma before a closing bracket."
            : "");
}

void document_free(struct document *document) {
    json_decref(document->root);
    free(document->object_lines);
    buffer_free(&document->text);
}
