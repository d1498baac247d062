/* A shard of a TFDS folder. The parts: two patterns; two examples, which get a right frame so that
 * no checksum hides them; the bytes that follow those; and the folder's other files. */
#include "base/auto.h"
#include "base/crc32c.h"
#include "base/utf8.h"
#include "fuzz.h"
#include "io/table/table.h"

enum { SOURCE, TARGET, FIRST_EXAMPLE, SECOND_EXAMPLE, REST, INFO, FEATURES, NAMES };

static void append_checked(struct buffer *file, const void *bytes, size_t size) {
    buffer_append(file, bytes, size);
    buffer_append(file, &(uint32_t){crc32c_masked(bytes, size)}, sizeof(uint32_t));
}

static status read_rows(struct table *table) {
    AUTO(string_list_free) struct string_list values = {0};
    for (bool more;;) {
        TRY(table_next(table, &more));
        if (!more) return OK;
        for (size_t pattern = SOURCE; pattern <= TARGET; pattern++) {
            TRY(table_values(table, pattern, &values));
            REQUIRE(values.count > 0);
            for (size_t i = 0; i < values.count; i++) fuzz_require_utf8(values.items[i]);
        }
    }
}

void fuzz_one(const struct buffer parts[MOST_PARTS]) {
    for (int i = SOURCE; i <= TARGET; i++) /* The settings reader lets only UTF-8 through. */
        if (!utf8_is_valid(parts[i].bytes, parts[i].size)) return;
    AUTO(buffer_free) struct buffer file = {0};
    for (int i = FIRST_EXAMPLE; i <= SECOND_EXAMPLE && parts[i].size; i++) {
        append_checked(&file, &(uint64_t){parts[i].size}, sizeof(uint64_t));
        append_checked(&file, parts[i].bytes, parts[i].size);
    }
    buffer_append(&file, parts[REST].bytes, parts[REST].size);
    const struct buffer no_members = {"{}", 2, 0};
    free(fuzz_write("dataset_info.json", parts[INFO].size ? &parts[INFO] : &no_members));
    free(fuzz_write("features.json", parts[FEATURES].size ? &parts[FEATURES] : &no_members));
    free(fuzz_write("label.labels.txt", &parts[NAMES]));
    AUTO_FREE char *path = fuzz_write("generated-validation.tfrecord-00000-of-00002", &file);

    const char *const patterns[] = {parts[SOURCE].bytes, parts[TARGET].bytes};
    const struct data_files files = {.paths = {&path, 1, 1}};
    const struct table_request request = {
        .files = &files, .patterns = patterns, .pattern_count = 2};
    struct table *table;
    if (fuzz_accepted(table_open(&table, &request))) fuzz_accepted(read_rows(table));
    table_close(table);
}
