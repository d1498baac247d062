#include "io/table/decoder.h"

#include "base/charset.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "io/decompress.h"
#include "io/table/kinds.h"
#include "io/table/notes.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { BLOCK_SIZE = 1 << 16 };

struct decoder {
    const char *path, *named, *marked; /* The encodings of data.encoding and of the mark. */
    struct decompressor *decompressor;
    iconv_t converter;
    bool has_converter, is_finished, met_bad_byte, met_zero;
    bool may_be_utf8; /* data.encoding names another, and all bytes so far are ASCII. */
    char raw[BLOCK_SIZE];
    size_t raw_size;
    struct buffer text;
    int64_t feeds, returns; /* Line ends in the text so far. Returns count until the first feed. */
};

static status read_raw(struct decoder *self) {
    size_t got;
    const char *damage = decompressor_read(self->decompressor, self->raw + self->raw_size,
                                           BLOCK_SIZE - self->raw_size, &got);
    self->raw_size += got;
    if (!damage) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: the file is damaged or cut short (%s). Copy or download it again.", self->path,
                damage);
}

status decoder_open(struct decoder **out, const char *path, const char *encoding) {
    struct decoder *self = *out = memory_new(1, sizeof *self);
    self->path = path;
    self->named = encoding;
    self->decompressor = decompressor_open(path);
    TRY(read_raw(self));
    TRY(table_refuse_binary(path, self->raw, self->raw_size));
    self->marked = charset_of_mark(self->raw, self->raw_size);
    const char *name = self->marked ? self->marked : encoding ? encoding : "UTF-8";
    self->may_be_utf8 = !self->marked && strncasecmp(name, "utf", 3) != 0;
    self->has_converter = charset_open(&self->converter, name);
    if (self->has_converter) return OK;
    return fail(STATUS_BAD_INPUT, "%s: this system cannot read %s. Save the file as UTF-8.", path,
                name);
}

void decoder_close(struct decoder *self) {
    if (!self) return;
    if (self->has_converter) iconv_close(self->converter);
    decompressor_close(self->decompressor);
    buffer_free(&self->text);
    free(self);
}

static status refuse_byte(const struct decoder *self) {
    const int64_t line = 1 + (self->feeds ? self->feeds : self->returns);
    if (self->met_zero)
        return table_refuse(self->path, line,
                            "holds a zero byte, so the file is binary or damaged, not text. For "
                            "UTF-16 with no byte order mark, set data.encoding = \"utf-16le\" or "
                            "\"utf-16be\".");
    if (self->marked)
        return table_refuse(self->path, line,
                            "the file starts as %s, but this line is in another encoding or "
                            "damaged. Mend or remove it.",
                            self->marked);
    if (self->named)
        return table_refuse(self->path, line,
                            "this line is not %s, as data.encoding says. Name the file's own "
                            "encoding, or mend the line.",
                            self->named);
    return table_refuse(
        self->path, line,
        "this line is not UTF-8. If the whole file has another encoding, name it: "
        "data.encoding = \"windows-1252\" reads Excel's plain \"CSV\". If the other "
        "lines are UTF-8, mend or remove this one.");
}

static int64_t count_of(const char *text, char wanted) {
    int64_t count = 0;
    for (; (text = strchr(text, wanted)); text++) count++;
    return count;
}

/* data.encoding holds for all files, and most encodings would garble UTF-8 without an error. */
static status refuse_utf8(struct decoder *self) {
    if (!self->may_be_utf8 || utf8_is_ascii(self->raw, self->raw_size)) return OK;
    self->may_be_utf8 = false;
    const size_t valid = utf8_valid_size(self->raw, self->raw_size);
    const size_t cut_character = self->is_finished ? 0 : 3;
    if (valid + cut_character < self->raw_size || utf8_is_ascii(self->raw, valid)) return OK;
    return fail(
        STATUS_BAD_INPUT,
        "%s: this file is UTF-8, which data.encoding = \"%s\" would garble. Leave that "
        "setting out, and convert any other files with `iconv -f %s -t utf-8`; or save this "
        "one with a byte order mark.",
        self->path, self->named, self->named);
}

static status decode_block(struct decoder *self) {
    TRY(read_raw(self));
    self->is_finished = self->raw_size < BLOCK_SIZE;
    TRY(refuse_utf8(self));
    char *rest = self->raw;
    self->met_bad_byte =
        !charset_decode(self->converter, &self->text, &rest, &self->raw_size, self->is_finished);
    memmove(self->raw, rest, self->raw_size);
    self->met_zero = strlen(self->text.bytes) < self->text.size;
    self->text.size = strlen(self->text.bytes);
    self->feeds += count_of(self->text.bytes, '\n');
    if (!self->feeds) self->returns += count_of(self->text.bytes, '\r');
    return OK;
}

status decoder_next(struct decoder *self, const char **text) {
    buffer_clear(&self->text);
    *text = "";
    while (self->text.size == 0) {
        if (self->met_zero || self->met_bad_byte) return refuse_byte(self);
        if (self->is_finished) return OK;
        TRY(decode_block(self));
    }
    *text = self->text.bytes;
    return OK;
}
