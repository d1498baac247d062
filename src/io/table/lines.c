#include "io/table/lines.h"

#include "base/memory.h"
#include "io/table/decoder.h"
#include "io/table/notes.h"

#include <stdlib.h>
#include <string.h>

enum { SEARCHED_FOR_FEED = 1 << 16 };

struct lines {
    const char *path;
    struct decoder *decoder;
    bool has_header, ends_at_returns, is_finished;
    struct buffer text, line;
    struct lines_place next; /* Its offset is in `text`. */
    int holds;
};

static status read_more(struct lines *lines) {
    const char *piece;
    TRY(decoder_next(lines->decoder, &piece));
    lines->is_finished = !*piece;
    buffer_append(&lines->text, piece, strlen(piece));
    return OK;
}

/* The length of the next line, up to one of `ends`. */
static status measure_line(struct lines *lines, const char *ends, size_t *length) {
    for (*length = 0;;) {
        *length += strcspn(lines->text.bytes + lines->next.offset + *length, ends);
        if (*length > TABLE_ROW_LIMIT)
            return table_refuse(lines->path, lines->next.number + 1,
                                "this line is longer than the limit of %s. Split it into rows.",
                                human_bytes(TABLE_ROW_LIMIT).text);
        if (lines->next.offset + *length < lines->text.size || lines->is_finished) return OK;
        TRY(read_more(lines));
    }
}

static status choose_line_end(struct lines *lines) {
    size_t first;
    TRY(measure_line(lines, "\r\n", &first));
    while (!strchr(lines->text.bytes + first, '\n') && !lines->is_finished &&
           lines->text.size < first + SEARCHED_FOR_FEED)
        TRY(read_more(lines));
    const char *end = lines->text.bytes + first;
    lines->ends_at_returns =
        *end == '\r' && (lines->has_header ? end[strspn(end, "\r")] != '\n' : !strchr(end, '\n'));
    return OK;
}

status lines_open(struct lines **out, const char *path, const char *encoding, bool has_header) {
    struct lines *lines = *out = memory_new(1, sizeof *lines);
    lines->path = path;
    lines->has_header = has_header;
    TRY(decoder_open(&lines->decoder, path, encoding));
    TRY(read_more(lines));
    return choose_line_end(lines);
}

void lines_close(struct lines *lines) {
    if (!lines) return;
    decoder_close(lines->decoder);
    buffer_free(&lines->text);
    buffer_free(&lines->line);
    free(lines);
}

/* Only once it is the larger half, so that the copying stays linear. */
static void drop_passed_text(struct lines *lines) {
    const size_t passed = lines->next.offset;
    if (lines->holds || passed <= lines->text.size / 2) return;
    lines->text.size -= passed;
    memmove(lines->text.bytes, lines->text.bytes + passed, lines->text.size + 1);
    lines->next.offset = 0;
}

/* Passes the line end after a line of `length`. */
static status pass_line(struct lines *lines, size_t length) {
    const size_t end = lines->next.offset + length;
    const char ending = lines->text.bytes[end];
    if (ending == '\n' && lines->ends_at_returns && !lines->has_header)
        return table_refuse(lines->path, lines->next.number + 1,
                            "this line ends in a line feed, but those above it in a carriage "
                            "return. Save the file with one kind of line end.");
    if (ending == '\r' && end + 1 == lines->text.size) TRY(read_more(lines));
    lines->next.offset =
        end + (ending != '\0') + (ending == '\r' && lines->text.bytes[end + 1] == '\n');
    lines->next.number++;
    return OK;
}

static const char *after_marks(const char *text) {
    static const char mark[] = "\xef\xbb\xbf";
    while (string_starts_with(text, mark)) text += strlen(mark);
    return text;
}

status lines_next(struct lines *lines, const char **line) {
    *line = NULL;
    drop_passed_text(lines);
    size_t length;
    TRY(measure_line(lines, lines->ends_at_returns ? "\r\n" : "\n", &length));
    /* On any line, because files that were joined keep their byte order marks. */
    const char *start = lines->text.bytes + lines->next.offset, *end = start + length;
    start = after_marks(start);
    const bool is_ended = *end != '\0';
    if (!is_ended && end > start && end[-1] == '\x1a') end--; /* DOS ends a file so. */
    while (end > start && end[-1] == '\r') end--;
    if (!is_ended && end == start) return OK;
    buffer_clear(&lines->line);
    buffer_append(&lines->line, start, (size_t)(end - start));
    TRY(pass_line(lines, length));
    *line = lines->line.bytes;
    if (strchr(*line, '\r'))
        table_note(lines->path, lines->next.number,
                   "kept a carriage return inside this line, since line feeds end the lines of "
                   "this file.");
    return OK;
}

int64_t lines_number(const struct lines *lines) { return lines->next.number; }

struct lines_place lines_hold(struct lines *lines) {
    lines->holds++;
    return lines->next;
}

void lines_release(struct lines *lines, struct lines_place place, bool rewinds) {
    lines->holds--;
    if (rewinds) lines->next = place;
}

bool line_is_blank(const char *line) { return line[strspn(line, " \t\f\v\x1a")] == '\0'; }
