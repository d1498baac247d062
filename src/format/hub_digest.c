/* libarchive computes both hashes for its mtree listings, which spares a cryptographic library. */
#include "format/hub_digest.h"

#include "base/files.h"
#include "base/memory.h"
#include "base/tensor.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64, BLOCK_BYTES = 1 << 20, LISTING_BYTES = 1024 };

bool hub_digest_is_hex(const char *text, size_t digits) {
    return strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

static status feed(struct archive *lister, int descriptor, const char *path, bool as_git_blob) {
    const int64_t size = lseek(descriptor, 0, SEEK_END);
    char *prefix = string_format("blob %" PRId64, size);
    const size_t prefix_size = as_git_blob ? strlen(prefix) + 1 : 0;
    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, "./file");
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_entry_set_size(entry, size + (int64_t)prefix_size);
    archive_write_header(lister, entry);
    archive_entry_free(entry);
    archive_write_data(lister, prefix, prefix_size);
    free(prefix);

    char *block = memory_new(BLOCK_BYTES, 1);
    status result = OK;
    for (int64_t at = 0; at < size && result.code == STATUS_OK; at += BLOCK_BYTES) {
        const size_t count = (size_t)min_of(BLOCK_BYTES, size - at);
        result = file_read_at(descriptor, block, count, at, path);
        archive_write_data(lister, block, count);
    }
    free(block);
    return result;
}

status hub_digest_check(bool *is_intact, const char *path, const char *etag) {
    const bool is_git_blob = hub_digest_is_hex(etag, SHA1_DIGITS);
    *is_intact = true;
    if (!is_git_blob && !hub_digest_is_hex(etag, SHA256_DIGITS)) return OK;
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return fail_errno("%s: cannot open it", path);

    char listing[LISTING_BYTES] = {0};
    size_t used;
    struct archive *lister = archive_write_new();
    archive_write_set_format_mtree(lister);
    archive_write_set_options(lister, is_git_blob ? "!all,sha1" : "!all,sha256");
    archive_write_open_memory(lister, listing, sizeof listing - 1, &used);
    const status result = feed(lister, descriptor, path, is_git_blob);
    archive_write_free(lister);
    close(descriptor);
    /* A libarchive that was built without these hashes lists none. */
    *is_intact = !strstr(listing, "digest=") || strstr(listing, etag);
    return result;
}
