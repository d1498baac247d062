/* pytorch_model.bin. The parts: the whole file, or else a pickle. That is put in a sound zip file,
 * so that it can change its length. */
#include "fuzz.h"

#include <archive.h>
#include <archive_entry.h>
#include <stdlib.h>

enum { WHOLE, PICKLE };

static la_ssize_t append(struct archive *zip, void *contents, const void *bytes, size_t size) {
    (void)zip;
    buffer_append(contents, bytes, size);
    return (la_ssize_t)size;
}

static void add_member(struct archive *zip, const char *name, const void *bytes, size_t size) {
    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, name);
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_entry_set_size(entry, (la_int64_t)size);
    REQUIRE(archive_write_header(zip, entry) == ARCHIVE_OK);
    REQUIRE(archive_write_data(zip, bytes, size) == (la_ssize_t)size);
    archive_entry_free(entry);
}

static void wrap_in_zip(struct buffer *contents, const struct buffer *pickle) {
    static const char zeros[48];
    struct archive *zip = archive_write_new();
    archive_write_set_format_zip(zip);
    archive_write_zip_set_compression_store(zip);
    archive_write_set_bytes_per_block(zip, 0);
    REQUIRE(archive_write_open(zip, contents, NULL, append, NULL) == ARCHIVE_OK);
    add_member(zip, "a/data.pkl", pickle->bytes, pickle->size);
    for (char name[] = "a/data/0"; name[7] <= '4'; name[7]++)
        add_member(zip, name, zeros, sizeof zeros);
    archive_write_free(zip);
}

void fuzz_one(const struct buffer parts[MOST_PARTS]) {
    struct buffer wrapped = {0};
    if (!parts[WHOLE].size) wrap_in_zip(&wrapped, &parts[PICKLE]);
    char *path = fuzz_write("pytorch_model.bin", wrapped.size ? &wrapped : &parts[WHOLE]);
    struct tensor_file *file;
    if (fuzz_accepted(tensor_file_open(&file, path))) fuzz_read_tensors(file);
    tensor_file_close(file);
    buffer_free(&wrapped);
    free(path);
}
