#include "io/tensors/zip.h"

#include "base/auto.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* The fixed parts of the records. */
    LOCAL_HEADER_BYTES = 30,
    ENTRY_BYTES = 46,
    END_BYTES = 22,
    LOCATOR_BYTES = 20,
    END64_BYTES = 56,

    LONGEST_COMMENT = 65535,
    DIRECTORY_LIMIT = 64 << 20,
    ZIP64_FIELD = 1,
};

static int64_t number_at(const char *bytes, size_t size) {
    int64_t number = 0;
    memcpy(&number, bytes, size);
    return number;
}

static status refuse_damage(const struct zip *zip) {
    return fail(STATUS_BAD_INPUT, "%s: its zip directory is damaged. " STORED_REMEDY,
                zip->file->storage.path);
}

/* The end record is the last thing in the file but for a comment. Returns -1 if it is absent. */
static int64_t find_end(const char *tail, int64_t size) {
    for (int64_t at = size - END_BYTES; at >= 0; at--)
        if (memcmp(tail + at, "PK\5\6", 4) == 0 &&
            at + END_BYTES + number_at(tail + at + 20, 2) <= size)
            return at;
    return -1;
}

static status find_directory(struct range *directory, const struct zip *zip) {
    const struct tensor_file *file = zip->file;
    char tail[LOCATOR_BYTES + END_BYTES + LONGEST_COMMENT];
    const int64_t size = min_of(file->size, sizeof tail);
    TRY(tensor_file_read(file, tail, (size_t)size, file->size - size));
    const int64_t at = find_end(tail, size);
    if (at < 0)
        return fail(STATUS_BAD_INPUT,
                    "%s: the file is cut short, before its zip directory. " STORED_REMEDY,
                    file->storage.path);
    *directory = (struct range){number_at(tail + at + 16, 4), number_at(tail + at + 12, 4)};
    if (at < LOCATOR_BYTES || memcmp(tail + at - LOCATOR_BYTES, "PK\6\7", 4) != 0) return OK;

    char end[END64_BYTES];
    TRY(tensor_file_read(file, end, sizeof end, number_at(tail + at - LOCATOR_BYTES + 8, 8)));
    *directory = (struct range){number_at(end + 48, 8), number_at(end + 40, 8)};
    return memcmp(end, "PK\6\6", 4) == 0 ? OK : refuse_damage(zip);
}

/* The ZIP64 field holds, in order, whichever of the three numbers did not fit in 32 bits. */
static void widen(int64_t numbers[3], const char *fields, int64_t size) {
    int64_t at = 0;
    while (at + 4 <= size && number_at(fields + at, 2) != ZIP64_FIELD)
        at += 4 + number_at(fields + at + 2, 2);
    at += 4;
    for (int i = 0; i < 3 && at + 8 <= size; i++) {
        if (numbers[i] != UINT32_MAX) continue;
        numbers[i] = number_at(fields + at, 8);
        at += 8;
    }
}

/* Returns the length of the entry, or 0 if it is damaged. */
static int64_t add_member(struct zip *zip, const char *entry, int64_t bytes_left) {
    if (bytes_left < ENTRY_BYTES || memcmp(entry, "PK\1\2", 4) != 0) return 0;
    const int64_t name_size = number_at(entry + 28, 2), fields_size = number_at(entry + 30, 2);
    const int64_t length = ENTRY_BYTES + name_size + fields_size + number_at(entry + 32, 2);
    if (length > bytes_left) return 0;
    enum { SIZE, PACKED_SIZE, OFFSET };
    int64_t numbers[] = {number_at(entry + 24, 4), number_at(entry + 20, 4),
                         number_at(entry + 42, 4)};
    widen(numbers, entry + ENTRY_BYTES + name_size, fields_size);
    zip->members =
        memory_reserve(zip->members, &zip->capacity, zip->count + 1, sizeof *zip->members);
    zip->members[zip->count++] = (struct zip_member){
        .name = string_format("%.*s", (int)name_size, entry + ENTRY_BYTES),
        .is_compressed = number_at(entry + 10, 2) != 0,
        .header_offset = numbers[OFFSET],
        .size = numbers[SIZE],
    };
    return length;
}

static int compare_names(const void *left, const void *right) {
    return strcmp(((const struct zip_member *)left)->name,
                  ((const struct zip_member *)right)->name);
}

status zip_open(struct zip *out, const struct tensor_file *file) {
    *out = (struct zip){.file = file};
    struct range directory = {0};
    TRY(find_directory(&directory, out));
    if (directory.count <= 0 || directory.count > min_of(DIRECTORY_LIMIT, file->size))
        return refuse_damage(out);
    AUTO_FREE char *entries = memory_new((size_t)directory.count + 1, 1);
    TRY(tensor_file_read(file, entries, (size_t)directory.count, directory.first));
    for (int64_t at = 0, length; at < directory.count; at += length) {
        length = add_member(out, entries + at, directory.count - at);
        if (length == 0) return refuse_damage(out);
    }
    qsort(out->members, out->count, sizeof *out->members, compare_names);
    return OK;
}

void zip_close(struct zip *zip) {
    for (size_t i = 0; i < zip->count; i++) free(zip->members[i].name);
    free(zip->members);
}

const struct zip_member *zip_find(const struct zip *zip, const char *name) {
    return bsearch(&(struct zip_member){.name = (char *)name}, zip->members, zip->count,
                   sizeof *zip->members, compare_names);
}

status zip_locate(struct range *bytes, const struct zip *zip, const struct zip_member *member) {
    if (member->is_compressed)
        return fail(STATUS_BAD_INPUT,
                    "%s: its member %s is compressed, which torch.save never does. Load the file "
                    "with torch and save it again.",
                    zip->file->storage.path, member->name);
    char header[LOCAL_HEADER_BYTES];
    TRY(tensor_file_read(zip->file, header, sizeof header, member->header_offset));
    const int64_t first = member->header_offset + LOCAL_HEADER_BYTES + number_at(header + 26, 2) +
                          number_at(header + 28, 2);
    *bytes = (struct range){first, member->size};
    const bool is_inside = member->size >= 0 && member->size <= zip->file->size - first;
    return is_inside && memcmp(header, "PK\3\4", 4) == 0 ? OK : refuse_damage(zip);
}
