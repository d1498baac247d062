/* An Orbax checkpoint. The parts: its manifest; then the name and the contents of each of its
 * files. Checksums are put right first, so that changes get past them. */
#include "base/auto.h"
#include "base/crc32c.h"
#include "fuzz.h"
#include "io/tensors/orbax.h"

#include <string.h>

enum { MAGIC_BYTES = 4, HEADER_BYTES = 12, LONGEST_NAME = 32, CORNER = 20 };

static char *write_with_checksums(const char *name, const struct buffer *contents) {
    AUTO(buffer_free) struct buffer file = {0};
    buffer_append(&file, contents->bytes, contents->size);
    for (size_t at = 0; at + HEADER_BYTES <= file.size; at++) {
        uint64_t length;
        memcpy(&length, file.bytes + at + MAGIC_BYTES, sizeof length);
        if (memcmp(file.bytes + at, "\x0c\xdb", 2) != 0 || length < HEADER_BYTES ||
            length > file.size - at)
            continue;
        const uint32_t checksum = crc32c(file.bytes + at, length - sizeof checksum);
        memcpy(file.bytes + at + length - sizeof checksum, &checksum, sizeof checksum);
    }
    return fuzz_write(name, &file);
}

static void read_last_corner(const struct stored_tensor *stored) {
    if (!stored->is_readable || stored->dimensions != 2) return;
    float values[CORNER * CORNER];
    const int64_t rows = stored->shape[0], cols = stored->shape[1];
    const tensor host = tensor_of(values, DTYPE_F32, min_of(rows, CORNER), min_of(cols, CORNER));
    const struct block last = {{rows - host.rows, host.rows}, {cols - host.cols, host.cols}};
    fuzz_accepted(stored_read(host, stored, last));
}

void fuzz_one(const struct buffer parts[MOST_PARTS]) {
    AUTO_FREE char *manifest = write_with_checksums("manifest.ocdbt", &parts[0]);
    AUTO(string_list_free) struct string_list paths = {0};
    for (int i = 1; i + 1 < MOST_PARTS; i += 2) {
        const size_t length = strspn(parts[i].bytes, "0123456789abcdef");
        if (length == 0 || length > LONGEST_NAME) continue;
        AUTO_FREE char *name = string_format("d/%.*s", (int)length, parts[i].bytes);
        AUTO_FREE char *path = write_with_checksums(name, &parts[i + 1]);
        string_list_add(&paths, path);
    }
    struct flax_file file;
    if (fuzz_accepted(orbax_open(&file, manifest)))
        for (size_t i = 0; i < file.arrays->count; i++) read_last_corner(&file.arrays->tensors[i]);
    flax_file_close(&file);
    for (size_t i = 0; i < paths.count; i++) unlink(paths.items[i]);
}
