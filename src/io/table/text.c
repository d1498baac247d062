/* Plain text: each line is a row with one field. */
#include "base/memory.h"
#include "io/table/notes.h"
#include "io/table/reader.h"
#include "io/table/template.h"

#include <stdlib.h>
#include <string.h>

struct text {
    const char *line;
};

static status open_text(struct table_file *file) {
    file->state = memory_new(1, sizeof(struct text));
    if (file->fields->count <= 1)
        return lines_open(&file->lines, file->path, file->encoding, false);
    return fail(
        STATUS_BAD_INPUT,
        "%s: a line of a text file is one field, but the settings ask for %s. If the file "
        "has columns, end its name in .tsv or .csv. If each column is a file, write train = "
        "{ source_text = \"a.txt\", target_text = \"b.txt\" }. To pretrain on it, set "
        "data.objective.",
        file->path, excerpt_of_list(file->fields).text);
}

static status next_line(struct table_file *file, bool *more) {
    struct text *text = file->state;
    if (file->keeps_blank_rows)
        TRY(lines_next(file->lines, &text->line));
    else
        TRY(table_file_start_row(file, &text->line));
    file->row_line = lines_number(file->lines);
    *more = text->line != NULL;
    return OK;
}

static status whole_line(struct table_file *file, size_t field, struct string_list *values) {
    const struct text *text = file->state;
    REQUIRE(field == 0);
    char *trimmed = without_outer_spaces(text->line, strlen(text->line));
    string_list_add(values, trimmed);
    free(trimmed);
    return OK;
}

static void close_text(struct table_file *file) { free(file->state); }

const struct table_reader text_reader = {open_text, next_line, whole_line, close_text};
