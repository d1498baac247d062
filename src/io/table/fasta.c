/* FASTA: a row is a header, which starts with ">", and the lines of the sequence under it. */
#include "base/auto.h"
#include "base/memory.h"
#include "io/table/notes.h"
#include "io/table/reader.h"
#include "io/table/template.h"

#include <ctype.h>
#include <string.h>

enum column { HEADER, ID, ACCESSION, SEQUENCE, SPACED, COLUMN_COUNT };

static char *const column_names[COLUMN_COUNT] = {"header", "id", "accession", "sequence",
                                                 "source_text"};

struct fasta {
    size_t *columns;  /* Of each of the file's fields. */
    const char *line; /* The next header, or NULL at the end. */
    char *header;
    struct buffer sequence;
};

/* Passes blank lines and comments. */
static status advance(struct table_file *file) {
    struct fasta *self = file->state;
    do {
        TRY(lines_next(file->lines, &self->line));
        if (!self->line) return OK;
        self->line += strspn(self->line, " \t");
    } while (line_is_blank(self->line) || *self->line == ';');
    return OK;
}

static status open_fasta(struct table_file *file) {
    const struct string_list names = {(char **)column_names, .count = COLUMN_COUNT};
    struct fasta *self = file->state = memory_new(1, sizeof *self);
    self->columns = memory_new(file->fields->count + 1, sizeof *self->columns);
    for (size_t i = 0; i < file->fields->count; i++)
        if (name_find(&names, file->fields->items[i], &self->columns[i]) != 1)
            return fail(STATUS_BAD_INPUT, "%s: there is no column %s. A FASTA file has %s.",
                        file->path, excerpt_of(file->fields->items[i]).text,
                        excerpt_of_list(&names).text);
    TRY(lines_open(&file->lines, file->path, file->encoding, false));
    TRY(advance(file));
    if (!self->line || *self->line == '>') return OK;
    return table_refuse(file->path, lines_number(file->lines),
                        "%s stands before the first header. In FASTA, a line with \">\" and a name "
                        "comes above each sequence.",
                        excerpt_of(self->line).text);
}

static void append_residues(struct buffer *sequence, const char *line) {
    static const char no_residues[] = " \t\r\f\v-";
    while (*(line += strspn(line, no_residues))) {
        const size_t length = strcspn(line, no_residues);
        buffer_append(sequence, line, length);
        line += length;
    }
}

static status next_record(struct table_file *file, bool *more) {
    struct fasta *self = file->state;
    *more = self->line != NULL;
    if (!*more) return OK;
    file->row_line = lines_number(file->lines);
    free(self->header);
    self->header = without_outer_spaces(self->line + 1, strlen(self->line + 1));
    buffer_clear(&self->sequence);
    for (;;) {
        TRY(advance(file));
        if (!self->line || *self->line == '>') break;
        if (strchr(self->line, '>'))
            return table_refuse(
                file->path, lines_number(file->lines),
                "a header starts in the middle of this line, as where files "
                "without a last line end were joined. Break the line before \">\".");
        append_residues(&self->sequence, self->line);
        if (self->sequence.size > TABLE_ROW_LIMIT)
            return table_refuse(file->path, file->row_line,
                                "this sequence is longer than the limit of %s.",
                                human_bytes(TABLE_ROW_LIMIT).text);
    }
    if (self->sequence.size) return OK;
    return table_refuse(file->path, file->row_line,
                        "there is no sequence under the header %s. Remove that line.",
                        excerpt_of(self->header).text);
}

/* UniProt writes "sp|P69905|HBA_HUMAN". */
static char *accession_of(const char *header) {
    const char *bar = header + strcspn(header, "| \t");
    const char *start = *bar == '|' ? bar + 1 : header;
    return string_format("%.*s", (int)strcspn(start, "| \t"), start);
}

/* As ProtT5 reads a sequence: capitals, with a space between each two. */
static char *spaced(const char *sequence) {
    char *text = memory_new(2 * strlen(sequence) + 1, 1), *end = text;
    for (const char *at = sequence; *at; at++) {
        const bool starts_character = (*at & 0xc0) != 0x80;
        if (at > sequence && starts_character) *end++ = ' ';
        *end++ = *at >= 'a' && *at <= 'z' ? (char)toupper(*at) : *at;
    }
    return text;
}

static char *column_text(const struct fasta *self, size_t column) {
    switch (column) {
    case HEADER: return string_copy(self->header);
    case ID: return string_format("%.*s", (int)strcspn(self->header, " \t"), self->header);
    case ACCESSION: return accession_of(self->header);
    case SEQUENCE: return string_copy(self->sequence.bytes);
    default: return spaced(self->sequence.bytes);
    }
}

static status record_value(struct table_file *file, size_t field, struct string_list *values) {
    const struct fasta *self = file->state;
    AUTO_FREE char *text = column_text(self, self->columns[field]);
    string_list_add(values, text);
    return OK;
}

static void close_fasta(struct table_file *file) {
    struct fasta *self = file->state;
    free(self->columns);
    free(self->header);
    buffer_free(&self->sequence);
    free(self);
}

const struct table_reader fasta_reader = {open_fasta, next_record, record_value, close_fasta};
