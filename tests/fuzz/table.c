/* Data files. The parts: the kind's letter, data.records, two patterns, and the file. A second
 * letter gives the table columns in place of a header, and makes the patterns strict. */
#include "io/table/table.h"
#include "base/memory.h"
#include "fuzz.h"

#include <stdlib.h>
#include <string.h>

enum { KIND, RECORDS, SOURCE, TARGET, CONTENTS, MOST_ROWS = 1000 };

static bool read_row(struct table *table, size_t patterns) {
    bool more;
    if (!fuzz_accepted(table_next(table, &more)) || !more) return false;
    struct string_list values = {0};
    for (size_t i = 0; i < patterns && more; i++) {
        more = fuzz_accepted(table_values(table, i, &values));
        REQUIRE(!more || values.count > 0);
        for (size_t j = 0; more && j < values.count; j++) fuzz_require_utf8(values.items[j]);
    }
    string_list_free(&values);
    return more;
}

/* The settings reader lets only UTF-8 through, so other bytes become accents here. */
static char *as_setting(const struct buffer *part) {
    struct buffer text = {0};
    for (const char *at = part->bytes; *at; at++)
        buffer_printf(&text, "%s", *at & 0x80 ? "é" : (char[]){*at, '\0'});
    return text.bytes;
}

void fuzz_one(const struct buffer parts[MOST_PARTS]) {
    static const char *const names[] = {"a.csv", "a.tsv", "a.jsonl", "a.json", "a.txt", "a.fasta"};
    const unsigned kind = (unsigned)(parts[KIND].bytes[0] - 'a') % COUNT_OF(names);
    char *path = fuzz_write(names[kind], &parts[CONTENTS]), *records = as_setting(&parts[RECORDS]);
    char *patterns[] = {as_setting(&parts[SOURCE]), as_setting(&parts[TARGET])};
    const struct data_files files = {.paths = {&path, 1, 1}};
    const size_t more = parts[KIND].size > 1;
    const struct string_list columns = {(char *[]){"a", "b"}, .count = 2 * more};
    const struct table_request request = {.files = &files,
                                          .columns = &columns,
                                          .strict_count = 2 * more,
                                          .keeps_blank_rows = more,
                                          .records = records,
                                          .patterns = (const char *const *)patterns,
                                          .pattern_count = !patterns[0]   ? 0
                                                           : !patterns[1] ? 1
                                                                          : 2};
    struct table *table;
    if (fuzz_accepted(table_open(&table, &request)))
        for (int row = 0; row < MOST_ROWS && read_row(table, request.pattern_count); row++)
            continue;
    table_close(table);
    free(patterns[0]);
    free(patterns[1]);
    free(records);
    free(path);
}
