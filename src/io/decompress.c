/* zlib's gzread would be shorter, but it takes a damaged later member for the end of the file. */
#include "io/decompress.h"

#include "base/memory.h"
#include "base/status.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

enum { BLOCK_SIZE = 1 << 16, GZIP_WINDOW = 16 + MAX_WBITS };

struct decompressor {
    int descriptor;
    const char *damage;
    bool is_gzip;
    bool is_in_frame; /* A compressed file is one or more frames; gzip calls them members. */
    z_stream gzip;
    ZSTD_DCtx *zstd; /* NULL for other files. */
    ZSTD_inBuffer in;
    Bytef block[BLOCK_SIZE];
};

/* False at the end of the file. */
static bool refill(struct decompressor *self) {
    const ssize_t got = read(self->descriptor, self->block, BLOCK_SIZE);
    if (got < 0) self->damage = strerror(errno);
    if (got == 0 && self->is_in_frame) self->damage = "it ends too early";
    self->in = (ZSTD_inBuffer){self->block, got > 0 ? (size_t)got : 0, 0};
    return got > 0;
}

struct decompressor *decompressor_open_plain(const char *path) {
    struct decompressor *self = memory_new(1, sizeof *self);
    self->descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (self->descriptor >= 0)
        refill(self);
    else
        self->damage = strerror(errno);
    return self;
}

struct decompressor *decompressor_open(const char *path) {
    struct decompressor *self = decompressor_open_plain(path);
    uint32_t magic;
    memcpy(&magic, self->block, sizeof magic);
    if (magic == ZSTD_MAGICNUMBER ||
        (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START) {
        REQUIRE(self->zstd = ZSTD_createDCtx());
        /* `zstd --long=31` asks for a window of 2 GiB, which the library refuses by default. */
        ZSTD_DCtx_setParameter(self->zstd, ZSTD_d_windowLogMax,
                               ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
    }
    self->is_gzip = memcmp(self->block, "\x1f\x8b", 2) == 0;
    if (self->is_gzip) REQUIRE(inflateInit2(&self->gzip, GZIP_WINDOW) == Z_OK);
    return self;
}

void decompressor_close(struct decompressor *self) {
    if (!self) return;
    if (self->is_gzip) inflateEnd(&self->gzip);
    ZSTD_freeDCtx(self->zstd);
    if (self->descriptor >= 0) close(self->descriptor);
    free(self);
}

static void step_plain(struct decompressor *self, ZSTD_outBuffer *out) {
    size_t size = self->in.size - self->in.pos;
    if (size > out->size - out->pos) size = out->size - out->pos;
    memcpy((char *)out->dst + out->pos, self->block + self->in.pos, size);
    self->in.pos += size;
    out->pos += size;
}

static void step_gzip(struct decompressor *self, ZSTD_outBuffer *out) {
    if (!self->is_in_frame && self->block[self->in.pos] == 0) { /* Padding, as tapes have it. */
        self->in.pos++;
        return;
    }
    z_stream *gzip = &self->gzip;
    gzip->next_in = self->block + self->in.pos;
    gzip->avail_in = (uInt)(self->in.size - self->in.pos);
    gzip->next_out = (Bytef *)out->dst + out->pos;
    gzip->avail_out = (uInt)(out->size - out->pos);
    const int result = inflate(gzip, Z_NO_FLUSH);
    self->in.pos = self->in.size - gzip->avail_in;
    out->pos = out->size - gzip->avail_out;
    self->is_in_frame = result != Z_STREAM_END;
    if (result == Z_STREAM_END)
        inflateReset(gzip);
    else if (result != Z_OK)
        self->damage = gzip->msg ? gzip->msg : zError(result);
}

static void step_zstd(struct decompressor *self, ZSTD_outBuffer *out) {
    const size_t result = ZSTD_decompressStream(self->zstd, out, &self->in);
    self->is_in_frame = result != 0;
    if (ZSTD_isError(result)) self->damage = ZSTD_getErrorName(result);
}

const char *decompressor_read(struct decompressor *self, char *bytes, size_t size, size_t *got) {
    ZSTD_outBuffer out = {bytes, size, 0};
    while (out.pos < size && !self->damage && (self->in.pos < self->in.size || refill(self)))
        (self->zstd ? step_zstd : self->is_gzip ? step_gzip : step_plain)(self, &out);
    *got = out.pos;
    return self->damage;
}
