/* libarchive reads the file and undoes zstd. It would skip the CRC of gzip, which zlib undoes. */
#include "io/decompress.h"

#include "base/memory.h"
#include "base/status.h"

#include <archive.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { BLOCK_SIZE = 1 << 16, GZIP_WINDOW = 16 + MAX_WBITS };

struct unpacker {
    struct archive *archive;
    const char *damage;
    bool has_ended, is_gzip;
    bool is_in_member; /* A gzip file is one or more members, each with a checksum. */
    z_stream stream;   /* Also for other files, as the place in `block` and in the output. */
    Bytef block[BLOCK_SIZE];
};

static void note_damage(struct unpacker *unpacker, const char *cause) {
    unpacker->damage = cause ? cause : "cannot unpack it";
}

static void refill(struct unpacker *unpacker) {
    const la_ssize_t got = archive_read_data(unpacker->archive, unpacker->block, BLOCK_SIZE);
    if (got < 0) note_damage(unpacker, archive_error_string(unpacker->archive));
    if (got == 0 && unpacker->is_in_member) note_damage(unpacker, "it ends too early");
    unpacker->has_ended = got <= 0;
    unpacker->stream.next_in = unpacker->block;
    unpacker->stream.avail_in = got > 0 ? (uInt)got : 0;
}

struct unpacker *unpacker_open(const char *path) {
    struct unpacker *unpacker = memory_new(1, sizeof *unpacker);
    struct archive *archive = unpacker->archive = archive_read_new();
    archive_read_support_filter_zstd(archive);
    archive_read_support_format_raw(archive);
    archive_read_support_format_empty(archive);

    struct archive_entry *entry;
    int result = archive_read_open_filename(archive, path, BLOCK_SIZE);
    if (result == ARCHIVE_OK) result = archive_read_next_header(archive, &entry);
    unpacker->has_ended = result == ARCHIVE_EOF;
    if (result == ARCHIVE_OK)
        refill(unpacker);
    else if (result != ARCHIVE_EOF)
        note_damage(unpacker, archive_error_string(archive));
    unpacker->is_gzip = memcmp(unpacker->block, "\x1f\x8b", 2) == 0;
    if (unpacker->is_gzip) REQUIRE(inflateInit2(&unpacker->stream, GZIP_WINDOW) == Z_OK);
    return unpacker;
}

void unpacker_close(struct unpacker *unpacker) {
    if (!unpacker) return;
    if (unpacker->is_gzip) inflateEnd(&unpacker->stream);
    archive_read_free(unpacker->archive);
    free(unpacker);
}

static void copy_some(z_stream *stream) {
    const uInt size = stream->avail_in < stream->avail_out ? stream->avail_in : stream->avail_out;
    memcpy(stream->next_out, stream->next_in, size);
    stream->next_in += size;
    stream->avail_in -= size;
    stream->next_out += size;
    stream->avail_out -= size;
}

static void inflate_some(struct unpacker *unpacker) {
    z_stream *stream = &unpacker->stream;
    if (!unpacker->is_in_member && *stream->next_in == 0) { /* Padding, as tapes have it. */
        stream->next_in++;
        stream->avail_in--;
        return;
    }
    const int result = inflate(stream, Z_NO_FLUSH);
    unpacker->is_in_member = result != Z_STREAM_END;
    if (result == Z_STREAM_END)
        inflateReset(stream);
    else if (result != Z_OK)
        note_damage(unpacker, stream->msg);
}

const char *unpacker_read(struct unpacker *unpacker, char *bytes, size_t size, size_t *got) {
    z_stream *stream = &unpacker->stream;
    stream->next_out = (Bytef *)bytes;
    stream->avail_out = (uInt)size;
    while (stream->avail_out && !unpacker->has_ended && !unpacker->damage) {
        if (!stream->avail_in)
            refill(unpacker);
        else if (unpacker->is_gzip)
            inflate_some(unpacker);
        else
            copy_some(stream);
    }
    *got = size - stream->avail_out;
    return unpacker->damage;
}
