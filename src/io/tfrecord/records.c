/* A record is its length in 8 bytes, that length's checksum, the data and the data's checksum. */
#include "io/tfrecord/records.h"

#include "base/auto.h"
#include "base/crc32c.h"
#include "base/memory.h"
#include "io/decompress.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

enum { CHECKSUM_SIZE = 4, HEADER_SIZE = 8 + CHECKSUM_SIZE, BLOCK_SIZE = 1 << 16 };

struct tfrecords {
    const char *path;
    size_t limit;
    int64_t number;
    struct decompressor *decompressor;
    struct buffer record;
};

static bool has_its_checksum(const char *bytes, size_t size) {
    const uint32_t expected = crc32c_masked(bytes, size - CHECKSUM_SIZE);
    return memcmp(bytes + size - CHECKSUM_SIZE, &expected, CHECKSUM_SIZE) == 0;
}

/* The length of a first record may look like the start of a compressed file. */
static bool is_plain(const char *path) {
    AUTO_CLOSE const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    char header[HEADER_SIZE];
    return descriptor >= 0 && read(descriptor, header, HEADER_SIZE) == HEADER_SIZE &&
           has_its_checksum(header, HEADER_SIZE);
}

struct tfrecords *tfrecords_open(const char *path, size_t limit) {
    struct tfrecords *self = memory_new(1, sizeof *self);
    self->path = path;
    self->limit = limit;
    self->decompressor = is_plain(path) ? decompressor_open_plain(path) : decompressor_open(path);
    return self;
}

void tfrecords_close(struct tfrecords *self) {
    if (!self) return;
    decompressor_close(self->decompressor);
    buffer_free(&self->record);
    free(self);
}

static status refuse_damage(const struct tfrecords *self, const char *damage) {
    return fail(STATUS_BAD_INPUT,
                "%s:%" PRId64
                ": the file is damaged or cut short%s (%s). Copy or download it again.",
                self->path, self->number, self->number == 1 ? ", or is not TFRecord" : "", damage);
}

/* The buffer grows only as bytes arrive, so a declared size allocates nothing. */
static status read_checked(struct tfrecords *self, size_t size, bool may_end) {
    struct buffer *record = &self->record;
    for (record->size = 0; record->size < size;) {
        size_t wanted = size - record->size, got;
        if (wanted > BLOCK_SIZE) wanted = BLOCK_SIZE;
        record->bytes = memory_reserve(record->bytes, &record->capacity, record->size + wanted, 1);
        const char *damage =
            decompressor_read(self->decompressor, record->bytes + record->size, wanted, &got);
        if (damage) return refuse_damage(self, damage);
        record->size += got;
        if (may_end && record->size == 0) return OK;
        if (got < wanted) return refuse_damage(self, "it ends within this record");
    }
    if (has_its_checksum(record->bytes, size)) return OK;
    return refuse_damage(self, "this record fails its checksum");
}

status tfrecords_next(struct tfrecords *self, struct span *record) {
    *record = (struct span){0};
    self->number++;
    TRY(read_checked(self, HEADER_SIZE, true));
    if (self->record.size == 0) return OK;
    uint64_t size;
    memcpy(&size, self->record.bytes, sizeof size);
    if (size > self->limit)
        return fail(STATUS_BAD_INPUT,
                    "%s:%" PRId64
                    ": this record is longer than the limit of %s. Split it into rows.",
                    self->path, self->number, human_bytes((double)self->limit).text);
    TRY(read_checked(self, size + CHECKSUM_SIZE, false));
    *record = (struct span){self->record.bytes, size};
    return OK;
}
