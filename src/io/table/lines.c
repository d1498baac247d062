#include "io/table/lines.h"

#include "base/memory.h"
#include "base/utf8.h"
#include "io/decompress.h"
#include "io/table/kinds.h"
#include "io/table/notes.h"

#include <iconv.h>
#include <stdlib.h>
#include <string.h>

enum {
    BLOCK_SIZE = 1 << 16,
    GROWTH = 3, /* The most UTF-8 bytes that one byte of another encoding becomes. */
};

/* Bytes without a mark stay undecided until the first line that is not ASCII. */
enum encoding { ENCODING_UNDECIDED, ENCODING_UTF8, ENCODING_WESTERN, ENCODING_WIDE };

struct lines {
    const char *path;
    size_t limit;
    int64_t number;
    struct decompressor *decompressor;
    enum encoding encoding;
    iconv_t converter; /* Open for ENCODING_WESTERN and ENCODING_WIDE. */
    char raw[BLOCK_SIZE];
    size_t raw_size;
    char block[GROWTH * BLOCK_SIZE + 1]; /* Ends in a NUL. */
    size_t block_size, at;
    bool after_return; /* So that a line feed which follows ends no second line. */
    struct buffer line, converted;
};

static const char save_as_utf8[] = "Save the file as UTF-8, for example with iconv.";
static const char utf8_mark[] = "\xef\xbb\xbf";

static status read_raw(struct lines *lines) {
    size_t got;
    const char *damage = decompressor_read(lines->decompressor, lines->raw + lines->raw_size,
                                           BLOCK_SIZE - lines->raw_size, &got);
    lines->raw_size += got;
    if (!damage) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: the file is damaged or cut short (%s). Copy or download it again.",
                lines->path, damage);
}

/* Tells UTF-16 and UTF-32 by their marks, or UTF-16 by the zero bytes beside ASCII letters. */
static const char *wide_encoding_of(const char *bytes, size_t size) {
    if (size >= 4 && memcmp(bytes, "\xff\xfe\0\0", 4) == 0) return "UTF-32LE";
    if (size >= 4 && memcmp(bytes, "\0\0\xfe\xff", 4) == 0) return "UTF-32BE";
    if (size >= 2 && memcmp(bytes, "\xff\xfe", 2) == 0) return "UTF-16LE";
    if (size >= 2 && memcmp(bytes, "\xfe\xff", 2) == 0) return "UTF-16BE";
    size_t zeros[2] = {0, 0};
    for (size_t i = 0; i < size; i++) zeros[i % 2] += bytes[i] == '\0';
    if (zeros[1] > size / 8 && zeros[0] <= zeros[1] / 8) return "UTF-16LE";
    if (zeros[0] > size / 8 && zeros[1] <= zeros[0] / 8) return "UTF-16BE";
    return NULL;
}

static status start_converting(struct lines *lines, enum encoding encoding, const char *name) {
    lines->converter = iconv_open("UTF-8", name);
    if ((intptr_t)lines->converter == -1)
        return fail(STATUS_BAD_INPUT, "%s: this system cannot read %s. %s", lines->path, name,
                    save_as_utf8);
    lines->encoding = encoding;
    return OK;
}

status lines_open(struct lines **out, const char *path, size_t limit) {
    struct lines *lines = *out = memory_new(1, sizeof *lines);
    lines->path = path;
    lines->limit = limit;
    lines->decompressor = decompressor_open(path);
    TRY(read_raw(lines));
    TRY(table_refuse_binary(path, lines->raw, lines->raw_size));
    if (lines->raw_size >= 3 && memcmp(lines->raw, utf8_mark, 3) == 0)
        lines->encoding = ENCODING_UTF8;
    const char *wide = wide_encoding_of(lines->raw, lines->raw_size);
    return wide ? start_converting(lines, ENCODING_WIDE, wide) : OK;
}

void lines_close(struct lines *lines) {
    if (!lines) return;
    if (lines->encoding == ENCODING_WESTERN || lines->encoding == ENCODING_WIDE)
        iconv_close(lines->converter);
    decompressor_close(lines->decompressor);
    buffer_free(&lines->line);
    buffer_free(&lines->converted);
    free(lines);
}

/* Replaces the block, leaving it empty at the end of the file. */
static status refill(struct lines *lines) {
    lines->at = lines->block_size = 0;
    TRY(read_raw(lines));
    if (lines->encoding == ENCODING_WIDE) {
        char *from = lines->raw, *to = lines->block;
        size_t capacity = sizeof lines->block - 1;
        iconv(lines->converter, &from, &lines->raw_size, &to, &capacity);
        lines->block_size = (size_t)(to - lines->block);
        if (lines->raw_size && !lines->block_size)
            return table_refuse(lines->path, lines->number,
                                "the file starts as UTF-16 or UTF-32, but this line is not. %s",
                                save_as_utf8);
        memmove(lines->raw, from, lines->raw_size); /* Part of a character, or a bad one. */
    } else {
        memcpy(lines->block, lines->raw, lines->raw_size);
        lines->block_size = lines->raw_size;
        lines->raw_size = 0;
    }
    lines->block[lines->block_size] = '\0';
    return OK;
}

static status read_line(struct lines *lines, bool *found) {
    buffer_clear(&lines->line);
    for (;;) {
        if (lines->at == lines->block_size) TRY(refill(lines));
        if (lines->block_size == 0) break;
        const char *start = lines->block + lines->at;
        const bool second_half = lines->after_return && *start == '\n';
        lines->after_return = false;
        if (second_half) {
            lines->at++;
            continue;
        }
        const size_t length = strcspn(start, "\r\n");
        if (lines->line.size + length > lines->limit)
            return table_refuse(lines->path, lines->number,
                                "this line is longer than the limit of %s. Split it into rows.",
                                human_bytes((double)lines->limit).text);
        buffer_append(&lines->line, start, length);
        lines->at += length;
        if (lines->at == lines->block_size) continue;
        if (start[length] == '\0')
            return table_refuse(lines->path, lines->number,
                                "holds a zero byte, so the file is binary or damaged, not text.");
        lines->after_return = start[length] == '\r';
        lines->at++;
        *found = true;
        return OK;
    }
    *found = lines->line.size > 0;
    return OK;
}

/* Western text has its accents among ASCII letters, and never the pairs that UTF-8 writes for
 * accents and quotation marks. Cyrillic, Greek and Asian code pages fill whole words. */
static bool looks_western(const struct buffer *line) {
    enum { LONGEST_RUN = 4 };
    const unsigned char *bytes = (const unsigned char *)line->bytes;
    for (size_t i = 0, run = 0; i < line->size; i++) {
        if (bytes[i] == 0xc3 && bytes[i + 1] >= 0xa0 && bytes[i + 1] < 0xc0) return false;
        if (bytes[i] == 0xe2 && bytes[i + 1] == 0x80) return false;
        if (bytes[i] < 0x80) run = 0;
        if (bytes[i] >= 0xc0 && ++run > LONGEST_RUN) return false;
    }
    return true;
}

static bool convert_western(struct lines *lines) {
    struct buffer *out = &lines->converted;
    size_t left = lines->line.size, capacity = GROWTH * left;
    out->bytes = memory_reserve(out->bytes, &out->capacity, capacity + 1, 1);
    char *from = lines->line.bytes, *to = out->bytes;
    iconv(lines->converter, &from, &left, &to, &capacity);
    *to = '\0';
    return left == 0;
}

static status decode_line(struct lines *lines, const char **text) {
    *text = buffer_text(&lines->line);
    if (lines->encoding == ENCODING_WIDE || utf8_is_ascii(*text, lines->line.size)) return OK;
    const bool is_utf8 = utf8_is_valid(*text, lines->line.size);
    if (lines->encoding != ENCODING_WESTERN && is_utf8) {
        lines->encoding = ENCODING_UTF8;
        return OK;
    }
    if (lines->encoding == ENCODING_UTF8)
        return table_refuse(lines->path, lines->number,
                            "this line is not UTF-8, though earlier ones are. Mend or remove it.");
    if (lines->encoding == ENCODING_UNDECIDED) {
        TRY(start_converting(lines, ENCODING_WESTERN, "WINDOWS-1252"));
        if (looks_western(&lines->line))
            table_note(lines->path, lines->number, "not UTF-8, so read as Windows-1252.");
    }
    if (is_utf8 || !looks_western(&lines->line) || !convert_western(lines))
        return table_refuse(lines->path, lines->number,
                            "the encoding is mixed, or is not UTF-8, UTF-16 or Windows-1252. %s",
                            save_as_utf8);
    *text = lines->converted.bytes;
    return OK;
}

status lines_next(struct lines *lines, const char **line) {
    bool found = false;
    *line = NULL;
    lines->number++;
    TRY(read_line(lines, &found));
    if (!found) {
        lines->number--;
        return OK;
    }
    TRY(decode_line(lines, line));
    /* On any line, because files that were joined keep their marks. */
    while (string_starts_with(*line, utf8_mark)) *line += strlen(utf8_mark);
    return OK;
}

int64_t lines_number(const struct lines *lines) { return lines->number; }

bool line_is_blank(const char *line) {
    return line[strspn(line, " \t\f\v\x1a")] == '\0'; /* DOS ends a file with 0x1a. */
}
