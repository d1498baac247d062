#include "io/table/tsv_quotes.h"

#include "base/auto.h"
#include "io/table/notes.h"

#include <inttypes.h>
#include <string.h>

enum { SURVEYED_BYTES = 1 << 20 };

/* A row's lines, and its cells as they are written there. */
struct reading {
    struct buffer text;
    struct string_list cells;
};

static void reading_free(struct reading *reading) {
    buffer_free(&reading->text);
    string_list_free(&reading->cells);
}

/* The first quote that is not doubled, or NULL. */
static const char *closing_quote(const char *text) {
    while ((text = strchr(text, '"')) && text[1] == '"') text += 2;
    return text;
}

static bool is_wrapped(const char *cell) {
    const char *closing = cell[0] == '"' ? closing_quote(cell + 1) : NULL;
    return closing && !closing[1];
}

static bool needs_its_quotes(const char *cell) {
    return is_wrapped(cell) && strpbrk(cell + 1, "\"\t\n")[1];
}

/* If a quoted cell starts at `start`, adds its further lines to `text` and sets `end` past it. */
static status find_quoted_end(struct buffer *text, struct lines *lines, size_t start, size_t *end) {
    const size_t size = text->size;
    const struct lines_place place = lines_hold(lines);
    const char *closing = closing_quote(text->bytes + start + 1), *line;
    while (!closing && text->size <= TABLE_ROW_LIMIT) {
        TRY(lines_next(lines, &line));
        if (!line) break;
        const size_t searched = text->size;
        buffer_printf(text, "\n%s", line);
        closing = closing_quote(text->bytes + searched);
    }
    const bool is_cell = closing && (closing[1] == '\t' || !closing[1]);
    lines_release(lines, place, !is_cell);
    if (is_cell)
        *end = (size_t)(closing + 1 - text->bytes);
    else
        text->bytes[text->size = size] = '\0';
    return OK;
}

/* Without `lines`, no quote is special. */
static status read_cells(struct reading *out, struct lines *lines, const char *line) {
    reading_free(out);
    buffer_append(&out->text, line, strlen(line));
    for (size_t start = 0; start <= out->text.size && out->cells.count <= TABLE_COLUMN_LIMIT;) {
        size_t end = start + strcspn(out->text.bytes + start, "\t");
        if (lines && out->text.bytes[start] == '"')
            TRY(find_quoted_end(&out->text, lines, start, &end));
        const char separator = out->text.bytes[end];
        out->text.bytes[end] = '\0';
        string_list_add(&out->cells, out->text.bytes + start);
        out->text.bytes[end] = separator;
        start = end + 1;
    }
    return OK;
}

/* True if there are several lines, and each is also a whole row by itself. */
static bool is_also_rows(const char *text, size_t width) {
    if (!strchr(text, '\n')) return false;
    for (size_t cells = 1;; text++) {
        if (*text == '\t') cells++;
        if (*text && *text != '\n') continue;
        if (cells != width || !*text) return cells == width;
        cells = 1;
    }
}

static void learn(struct tsv_habits *habits, const struct string_list *cells) {
    for (size_t i = 0; i < cells->count; i++) {
        const char *cell = cells->items[i];
        habits->quotes |= needs_its_quotes(cell);
        if (is_wrapped(cell)) continue;
        habits->bare_quotes |= strchr(cell, '"') != NULL;
        habits->bare_commas |= strchr(cell, ',') != NULL;
    }
}

/* `is_unsure` when the row's lines may as well be several rows. */
static status read_row(struct reading *out, bool *is_unsure, struct tsv_habits *habits,
                       struct lines *lines, const char *line, size_t width) {
    AUTO_FREE char *first = string_copy(line);
    const struct lines_place place = lines_hold(lines);
    TRY(read_cells(out, lines, first));
    *is_unsure = is_also_rows(out->text.bytes, width);
    const bool is_bare = out->cells.count != width || (*is_unsure && habits->bare_quotes);
    lines_release(lines, place, is_bare);
    if (is_bare) {
        *is_unsure = false;
        TRY(read_cells(out, NULL, first));
    }
    if (!*is_unsure) learn(habits, &out->cells);
    return OK;
}

status tsv_survey(struct tsv_habits *habits, struct table_file *file, size_t width) {
    AUTO(reading_free) struct reading reading = {0};
    const struct lines_place place = lines_hold(file->lines);
    const char *line;
    bool is_unsure;
    for (size_t size = 0; size < SURVEYED_BYTES; size += reading.text.size + 1) {
        TRY(lines_next(file->lines, &line));
        if (!line) break;
        TRY(read_row(&reading, &is_unsure, habits, file->lines, line, width));
    }
    lines_release(file->lines, place, true);
    return OK;
}

static void unwrap(char *cell) {
    char *to = cell;
    for (const char *from = cell + 1; from[1]; from += *from == '"' ? 2 : 1) *to++ = *from;
    *to = '\0';
}

/* Quotes that a cell does not need are quoting only where the file's other cells agree. */
static bool is_quoted(const char *cell, const struct tsv_habits *habits,
                      const struct table_file *file, size_t width) {
    if (!is_wrapped(cell)) return false;
    if (needs_its_quotes(cell)) return true;
    if (habits->bare_quotes) return false;
    if (habits->quotes || (width == 1 && strcmp(cell, "\"\"") == 0)) return true;
    if (strchr(cell, ',') && !habits->bare_commas) {
        table_note(file->path, file->row_line,
                   "dropped the quotes round each cell with a comma, since Excel adds them.");
        return true;
    }
    table_note(file->path, file->row_line,
               "kept the quotes of %s. If they only wrap cells, end the file's name in .csv.",
               excerpt_of(cell).text);
    return false;
}

status tsv_split(struct string_list *cells, struct tsv_habits *habits, struct table_file *file,
                 const char *line, size_t width) {
    AUTO(reading_free) struct reading reading = {0};
    bool is_unsure;
    TRY(read_row(&reading, &is_unsure, habits, file->lines, line, width));
    if (is_unsure && !habits->quotes && width > 1)
        return table_refuse(file->path, file->row_line,
                            "a quote opens here and closes on line %" PRId64
                            ", so these lines are one row or several. For one, end the file's name "
                            "in .csv. For several, put both cells in quotes, and double the quote "
                            "inside each.",
                            lines_number(file->lines));
    string_list_free(cells);
    *cells = reading.cells;
    reading.cells = (struct string_list){0};
    for (size_t i = 0; i < cells->count; i++)
        if (is_quoted(cells->items[i], habits, file, width)) unwrap(cells->items[i]);
    return OK;
}
