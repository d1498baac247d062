/* CSV and TSV: finds the header and the separator, then splits rows into cells. libcsv is not used,
 * because conda-forge lacks it, and it would replace only split_line. */
#include "base/auto.h"
#include "base/memory.h"
#include "io/table/notes.h"
#include "io/table/reader.h"
#include "io/table/template.h"
#include "io/table/tsv_quotes.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct dialect {
    char separator;
    bool quotes;
    bool padded; /* Spaces round an unquoted cell are layout, as they are in the header. */
};

/* In order of preference. The first serves only files that are named as TSV; see tsv_quotes.h. */
static const struct dialect dialects[] = {
    {.separator = '\t'},
    {.separator = ',', .quotes = true},
    {.separator = ';', .quotes = true},
    {.separator = '\t', .quotes = true},
};

enum split { SPLIT_DONE, SPLIT_IN_QUOTES, SPLIT_STRAY_TEXT, SPLIT_TOO_WIDE };

struct row {
    struct string_list cells;
    struct buffer cell; /* The cell being read. */
};

struct delimited {
    struct dialect dialect;
    struct string_list header;
    size_t *columns; /* Of each of the file's fields. */
    struct row row;
    bool has_header_line;
    struct tsv_habits habits;
};

/* ---- Splitting ---- */

/* Copies up to the closing quote and returns what follows it, or NULL if the line ends first. */
static const char *read_quoted(struct buffer *cell, const char *text) {
    for (;;) {
        const char *quote = strchrnul(text, '"');
        buffer_append(cell, text, (size_t)(quote - text));
        if (!*quote) return NULL;
        if (quote[1] != '"') return quote + 1 + strspn(quote + 1, " ");
        buffer_append(cell, "\"", 1);
        text = quote + 2;
    }
}

static const char *read_bare(struct buffer *cell, const char *text, struct dialect dialect) {
    if (dialect.padded) text += strspn(text, " ");
    const char *end = strchrnul(text, dialect.separator);
    size_t length = (size_t)(end - text);
    while (dialect.padded && length && text[length - 1] == ' ') length--;
    buffer_append(cell, text, length);
    return end;
}

/* Starts a row with this line or, `in_quotes`, goes on with the cell that the last left open. */
static enum split split_line(struct row *row, const char *text, struct dialect dialect,
                             bool in_quotes) {
    if (in_quotes)
        buffer_append(&row->cell, "\n", 1);
    else
        string_list_free(&row->cells);
    for (;; text++, in_quotes = false) {
        if (!in_quotes) {
            buffer_clear(&row->cell);
            const char *first = text + strspn(text, " ");
            in_quotes = dialect.quotes && *first == '"';
            if (in_quotes) text = first + 1;
        }
        text = in_quotes ? read_quoted(&row->cell, text) : read_bare(&row->cell, text, dialect);
        if (!text) return SPLIT_IN_QUOTES;
        if (*text && *text != dialect.separator) return SPLIT_STRAY_TEXT;
        if (row->cells.count == TABLE_COLUMN_LIMIT) return SPLIT_TOO_WIDE;
        string_list_add(&row->cells, buffer_text(&row->cell));
        if (!*text) return SPLIT_DONE;
    }
}

/* Splits the row that starts with `line`, reading on while a quote is open. */
static status read_row(struct table_file *file, const char *line) {
    struct delimited *self = file->state;
    enum split split = split_line(&self->row, line, self->dialect, false);
    for (size_t size = strlen(line); split == SPLIT_IN_QUOTES;) {
        TRY(lines_next(file->lines, &line));
        if (!line)
            return table_refuse(file->path, file->row_line,
                                "a quote in this row is still open at the end of the file. Close "
                                "it, and write a quote inside a quoted cell twice.");
        size += strlen(line) + 1;
        if (size > TABLE_ROW_LIMIT)
            return table_refuse(file->path, file->row_line,
                                "this row is longer than the limit of %s. Is a quote left open?",
                                human_bytes(TABLE_ROW_LIMIT).text);
        split = split_line(&self->row, line, self->dialect, true);
    }
    if (split == SPLIT_STRAY_TEXT)
        return table_refuse(file->path, file->row_line,
                            "text follows the closing quote of cell %zu, on line %" PRId64
                            ". Put the whole cell in quotes, and write each quote inside it twice.",
                            self->row.cells.count + 1, lines_number(file->lines));
    if (split == SPLIT_TOO_WIDE)
        return table_refuse(file->path, file->row_line, "this row is over the limit of %d cells.",
                            TABLE_COLUMN_LIMIT);
    return OK;
}

/* ---- The header ---- */

/* One way to read one line as the header. */
struct candidate {
    struct dialect dialect;
    char *line;
    int64_t number;
    size_t matches, width;
};

/* Keeps in `best` the reading with the most of the wanted columns, then with the most cells. A
 * later line needs more matches, so that a row of data is not blamed for a missing column.
 * Returns whether some reading leaves a quote open. */
static bool consider_line(struct table_file *file, const char *line, struct candidate *best) {
    struct row *row = &((struct delimited *)file->state)->row;
    bool in_quotes = false;
    for (size_t i = file->kind == TABLE_TSV ? 0 : 1; i < COUNT_OF(dialects); i++) {
        in_quotes |= split_line(row, line, dialects[i], false) == SPLIT_IN_QUOTES;
        size_t matches = 0, column;
        for (size_t field = 0; field < file->fields->count; field++)
            matches += name_find(&row->cells, file->fields->items[field], &column) > 0;
        const bool may_replace = best->number == file->row_line || best->width < 2;
        const bool wider = may_replace && row->cells.count > best->width;
        if (best->line && !(matches > best->matches || (matches == best->matches && wider)))
            continue;
        free(best->line);
        *best = (struct candidate){dialects[i], string_copy(line), file->row_line, matches,
                                   row->cells.count};
    }
    return in_quotes;
}

/* The lines that the search for the header has passed. */
struct above {
    char *title; /* The first. */
    int64_t title_line;
    struct buffer unclosed; /* The last, if they end inside quotes: a header cell may wrap. */
    int64_t unclosed_line;
};

static void consider_as_continuation(struct table_file *file, const char *line, struct above *above,
                                     struct candidate *best) {
    const int64_t number = file->row_line;
    buffer_printf(&above->unclosed, "\n%s", line);
    file->row_line = above->unclosed_line;
    if (!consider_line(file, above->unclosed.bytes, best)) buffer_clear(&above->unclosed);
    file->row_line = number;
}

static status search_header(struct table_file *file, struct above *above, struct candidate *best) {
    for (int passed = 0; passed <= TABLE_TITLE_LIMIT; passed++) {
        const char *line;
        TRY(table_file_start_row(file, &line));
        if (!line) break;
        if (above->unclosed.size) consider_as_continuation(file, line, above, best);
        if (consider_line(file, line, best) && !above->unclosed.size) {
            buffer_printf(&above->unclosed, "%s", line);
            above->unclosed_line = file->row_line;
        }
        if (!above->title) above->title = string_copy(line), above->title_line = file->row_line;
        if (best->matches < file->fields->count) continue;
        if (above->title_line < best->number)
            table_note(file->path, above->title_line,
                       "skipped %s and all else above the header on line %" PRId64 ".",
                       excerpt_of(above->title).text, best->number);
        break;
    }
    return OK;
}

static status bind_columns(struct table_file *file) {
    struct delimited *self = file->state;
    for (size_t field = 0; field < file->fields->count; field++) {
        const char *name = file->fields->items[field];
        const size_t found = name_find(&self->header, name, &self->columns[field]);
        if (found == 0 && !self->has_header_line)
            return table_refuse(file->path, 1,
                                "there is no column %s in data.columns, which has %s.",
                                excerpt_of(name).text, excerpt_of_list(&self->header).text);
        if (found == 0)
            return table_refuse(
                file->path, file->row_line,
                "there is no column %s. The columns are %s. Name yours in data.source, data.target "
                "and predict.keep; in a template, a column is written {name}. If the file has no "
                "header, name its columns, as in data.columns = [\"source_text\", "
                "\"target_text\"].",
                excerpt_of(name).text, excerpt_of_list(&self->header).text);
        if (found > 1)
            return table_refuse(file->path, file->row_line,
                                "%zu columns are called %s. Rename all but one.", found,
                                excerpt_of(name).text);
    }
    return OK;
}

static bool is_padded(const struct string_list *header) {
    for (size_t i = 1; i < header->count; i++)
        if (header->items[i][0] != ' ') return false;
    return header->count > 1;
}

static status adopt_header(struct table_file *file, const struct candidate *header) {
    struct delimited *self = file->state;
    if (!header->line)
        return fail(STATUS_BAD_INPUT, "%s: is empty. It needs a header, then rows.", file->path);
    self->dialect = header->dialect;
    self->has_header_line = true;
    file->row_line = header->number;
    if (header->matches == file->fields->count)
        TRY(read_row(file, header->line));
    else /* Only to list its columns: the file has been read past it. */
        split_line(&self->row, header->line, self->dialect, false);
    self->header = self->row.cells;
    self->row.cells = (struct string_list){0};
    self->dialect.padded = is_padded(&self->header);
    return bind_columns(file);
}

static status read_header(struct table_file *file) {
    struct candidate best = {0};
    struct above above = {0};
    status result = search_header(file, &above, &best);
    if (result.code == STATUS_OK) result = adopt_header(file, &best);
    free(above.title);
    buffer_free(&above.unclosed);
    free(best.line);
    return result;
}

/* How many of the first rows have a cell for each of data.columns, in the current dialect. */
static int count_fitting_rows(struct table_file *file) {
    enum { TRIED_ROWS = 100 };
    const struct delimited *self = file->state;
    const struct lines_place start = lines_hold(file->lines);
    int fitting = 0;
    const char *line;
    while (fitting < TRIED_ROWS && table_file_start_row(file, &line).code == STATUS_OK && line &&
           read_row(file, line).code == STATUS_OK && self->row.cells.count == file->columns->count)
        fitting++;
    lines_release(file->lines, start, true);
    return fitting;
}

/* With no header to show the separator, the rows do. */
static void choose_dialect(struct table_file *file) {
    struct delimited *self = file->state;
    size_t best = 0;
    int most = -1;
    for (size_t i = 1; file->kind != TABLE_TSV && i < COUNT_OF(dialects); i++) {
        self->dialect = dialects[i];
        const int fitting = count_fitting_rows(file);
        if (fitting > most) best = i, most = fitting;
    }
    self->dialect = dialects[best];
}

/* Under data.columns, a file may still have a header: a first line with all that is asked for. */
static status take_given_columns(struct table_file *file) {
    struct delimited *self = file->state;
    const struct lines_place start = lines_hold(file->lines);
    const char *line;
    TRY(table_file_start_row(file, &line));
    struct candidate first = {0};
    consider_line(file, line ? line : "", &first);
    free(first.line);
    lines_release(file->lines, start, true);
    choose_dialect(file);
    file->empty_rows = 0;
    if (first.matches == file->fields->count) {
        table_note(file->path, first.number,
                   "took this line as a header, in place of data.columns.");
        return read_header(file);
    }
    for (size_t i = 0; i < file->columns->count; i++)
        string_list_add(&self->header, file->columns->items[i]);
    return bind_columns(file);
}

static bool has_loose_quotes(struct dialect dialect) { return !dialect.quotes && !dialect.padded; }

static status open_delimited(struct table_file *file) {
    struct delimited *self = file->state = memory_new(1, sizeof *self);
    self->columns = memory_new(file->fields->count + 1, sizeof *self->columns);
    const bool are_given = file->columns && file->columns->count;
    TRY(lines_open(&file->lines, file->path, file->encoding, !are_given));
    TRY(are_given ? take_given_columns(file) : read_header(file));
    return has_loose_quotes(self->dialect) ? tsv_survey(&self->habits, file, self->header.count)
                                           : OK;
}

/* ---- Rows ---- */

static bool is_empty(const struct string_list *cells) {
    for (size_t i = 0; i < cells->count; i++)
        if (!line_is_blank(cells->items[i])) return false;
    return true;
}

/* Files that were joined repeat their header. With one column, such a row may as well be data. */
static bool repeats_header(const struct delimited *self) {
    for (size_t i = 0; i < self->header.count; i++)
        if (strcmp(self->row.cells.items[i], self->header.items[i]) != 0) return false;
    return self->header.count > 1;
}

static status refuse_width(const struct table_file *file) {
    const struct delimited *self = file->state;
    const size_t count = self->row.cells.count;
    return table_refuse(
        file->path, file->row_line,
        "this row has %zu cell%s, but %s has %zu. Put quotes round a cell that holds the "
        "separator or a line end.",
        count, count == 1 ? "" : "s", self->has_header_line ? "the header" : "data.columns",
        self->header.count);
}

/* Where each row needs an output, the rows are those of pandas, for which a line of tabs is one. */
static status start_row(struct table_file *file, const char **line) {
    const struct delimited *self = file->state;
    if (!file->keeps_blank_rows) return table_file_start_row(file, line);
    for (;;) {
        TRY(lines_next(file->lines, line));
        file->row_line = lines_number(file->lines);
        if (!*line || !line_is_blank(*line) || strchr(*line, self->dialect.separator)) return OK;
        table_file_count_empty_row(file);
    }
}

static status next_row(struct table_file *file, bool *more) {
    struct delimited *self = file->state;
    for (;;) {
        const char *line;
        TRY(start_row(file, &line));
        *more = line != NULL;
        if (!line) return OK;
        const bool has_quotes = strchr(line, '"');
        TRY(has_quotes && has_loose_quotes(self->dialect)
                ? tsv_split(&self->row.cells, &self->habits, file, line, self->header.count)
                : read_row(file, line));
        struct string_list *cells = &self->row.cells;
        if (is_empty(cells)) {
            while (cells->count < self->header.count) string_list_add(cells, "");
            if (file->keeps_blank_rows) return OK;
            table_file_count_empty_row(file);
            continue;
        }
        if (cells->count != self->header.count) return refuse_width(file);
        if (!repeats_header(self)) return OK;
        if (file->keeps_blank_rows) {
            table_note(file->path, file->row_line,
                       "each row that repeats the header gets a record.");
            return OK;
        }
        table_note(file->path, file->row_line, "skipped each row that repeats the header.");
    }
}

static status cell_value(struct table_file *file, size_t field, struct string_list *values) {
    const struct delimited *self = file->state;
    string_list_add(values, self->row.cells.items[self->columns[field]]);
    return OK;
}

static void close_delimited(struct table_file *file) {
    struct delimited *self = file->state;
    string_list_free(&self->header);
    string_list_free(&self->row.cells);
    buffer_free(&self->row.cell);
    free(self->columns);
    free(self);
}

const struct table_reader delimited_reader = {open_delimited, next_row, cell_value,
                                              close_delimited};
