#include "io/tensors/extent.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/model_json.h"
#include "io/tensors/stored.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <zstd.h>

enum { BLOCK_BYTES = 128 << 10, LARGEST_POINTER = 1024 };

status extent_check(struct extent extent) {
    struct stat info;
    if (extent.memory) return OK;
    if (stat(extent.path, &info) != 0)
        return fail(STATUS_BAD_INPUT, "%s: cannot open it: %s. " STORED_REMEDY, extent.path,
                    strerror(errno));
    if (!S_ISREG(info.st_mode)) return fail(STATUS_BAD_INPUT, "%s: not a plain file.", extent.path);
    if (extent.bytes.count <= info.st_size - extent.bytes.first) return OK;
    AUTO(buffer_free) struct buffer text = {0};
    if (file_read(&text, extent.path, LARGEST_POINTER).code == STATUS_OK)
        TRY(refuse_lfs_pointer(text.bytes, text.size, extent.path));
    return fail(STATUS_BAD_INPUT,
                "%s: the file is cut short: it has %" PRId64 " bytes, and should have at least "
                "%" PRId64 ". " STORED_REMEDY,
                extent.path, (int64_t)info.st_size, extent.bytes.first + extent.bytes.count);
}

struct unpacker {
    ZSTD_DCtx *zstd;
    size_t state; /* zstd's last answer: 0 at the end of a frame, or else perhaps an error. */
    char in[BLOCK_BYTES], out[BLOCK_BYTES];
};

static void free_unpacker(struct unpacker **unpacker) {
    ZSTD_freeDCtx((*unpacker)->zstd);
    free(*unpacker);
}

static void unpack(struct buffer *contents, struct unpacker *unpacker, ZSTD_inBuffer in,
                   size_t most) {
    for (bool is_full = false; (in.pos < in.size || is_full) && contents->size <= most;) {
        ZSTD_outBuffer out = {unpacker->out, BLOCK_BYTES, 0};
        unpacker->state = ZSTD_decompressStream(unpacker->zstd, &out, &in);
        if (ZSTD_isError(unpacker->state)) return;
        buffer_append(contents, out.dst, out.pos);
        is_full = out.pos == out.size && unpacker->state != 0;
    }
}

status extent_read(struct buffer *contents, struct extent extent, bool is_zstd, size_t most) {
    TRY(extent_check(extent));
    AUTO_CLOSE const int descriptor = extent.memory ? -1 : open(extent.path, O_RDONLY | O_CLOEXEC);
    if (!extent.memory && descriptor < 0)
        return fail(STATUS_BAD_INPUT, "%s: cannot open it: %s.", extent.path, strerror(errno));
    AUTO(free_unpacker) struct unpacker *unpacker = memory_new(1, sizeof *unpacker);
    if (is_zstd) REQUIRE(unpacker->zstd = ZSTD_createDCtx());
    for (int64_t at = 0; at < extent.bytes.count && contents->size <= most; at += BLOCK_BYTES) {
        const size_t size = (size_t)min_of(BLOCK_BYTES, extent.bytes.count - at);
        if (!extent.memory)
            TRY(file_read_at(descriptor, unpacker->in, size, extent.bytes.first + at, extent.path));
        const char *block = extent.memory ? extent.memory + at : unpacker->in;
        if (is_zstd)
            unpack(contents, unpacker, (ZSTD_inBuffer){block, size, 0}, most);
        else
            buffer_append(contents, block, size);
        if (ZSTD_isError(unpacker->state)) break;
    }
    if (unpacker->state == 0 || contents->size > most) return OK;
    return fail(STATUS_BAD_INPUT, "%s: the file is damaged: %s. " STORED_REMEDY, extent.path,
                ZSTD_isError(unpacker->state) ? ZSTD_getErrorName(unpacker->state)
                                              : "packed data ends too early");
}
