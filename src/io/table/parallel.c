/* Files of parallel lines: each file is a column, and line n of all of them is a row. */
#include "base/memory.h"
#include "io/table/notes.h"
#include "io/table/reader.h"
#include "io/table/template.h"

#include <inttypes.h>
#include <stdlib.h>

struct column {
    struct lines *lines;
    const char *line;
};

struct parallel {
    struct column *columns;
    size_t *places; /* Of each of the file's fields. */
};

static status open_parallel(struct table_file *file) {
    const struct string_list *names = &file->parallel.columns;
    struct parallel *self = file->state = memory_new(1, sizeof *self);
    self->columns = memory_new(names->count, sizeof *self->columns);
    self->places = memory_new(file->fields->count + 1, sizeof *self->places);
    for (size_t field = 0; field < file->fields->count; field++)
        if (name_find(names, file->fields->items[field], &self->places[field]) != 1)
            return fail(STATUS_BAD_INPUT,
                        "%s: there is no column %s. The files of lines are named %s. Use the same "
                        "names in data.source and data.target.",
                        file->path, excerpt_of(file->fields->items[field]).text,
                        excerpt_of_list(names).text);
    for (size_t i = 0; i < names->count; i++)
        TRY(lines_open(&self->columns[i].lines, file->parallel.paths.items[i], file->encoding,
                       false));
    return OK;
}

static status refuse_lengths(const struct table_file *file, size_t shorter, size_t longer) {
    struct column *columns = ((struct parallel *)file->state)->columns;
    while (columns[longer].line) TRY(lines_next(columns[longer].lines, &columns[longer].line));
    return fail(STATUS_BAD_INPUT,
                "%s: has %" PRId64 " lines, but %s has %" PRId64
                ". Line n of each file must belong to the same row: find where they part.",
                file->parallel.paths.items[shorter], lines_number(columns[shorter].lines),
                file->parallel.paths.items[longer], lines_number(columns[longer].lines));
}

/* A file may have further blank lines at its end. */
static status next_row(struct table_file *file, bool *more) {
    struct column *columns = ((struct parallel *)file->state)->columns;
    const size_t count = file->parallel.paths.count;
    for (;;) {
        size_t ended = count, with_text = count;
        *more = false;
        for (size_t i = 0; i < count; i++) {
            TRY(lines_next(columns[i].lines, &columns[i].line));
            *more |= columns[i].line != NULL;
            if (!columns[i].line)
                ended = i;
            else if (!line_is_blank(columns[i].line))
                with_text = i;
        }
        file->row_line++;
        if (with_text < count) return ended < count ? refuse_lengths(file, ended, with_text) : OK;
        if (!*more || (file->keeps_blank_rows && ended == count)) return OK;
        table_file_count_empty_row(file);
    }
}

static status line_value(struct table_file *file, size_t field, struct string_list *values) {
    const struct parallel *self = file->state;
    string_list_add(values, self->columns[self->places[field]].line);
    return OK;
}

static void close_parallel(struct table_file *file) {
    struct parallel *self = file->state;
    for (size_t i = 0; i < file->parallel.paths.count; i++) lines_close(self->columns[i].lines);
    free(self->columns);
    free(self->places);
    free(self);
}

const struct table_reader parallel_reader = {open_parallel, next_row, line_value, close_parallel};
