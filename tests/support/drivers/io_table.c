/* io_table [OPTION...] FILE... -- PATTERN...
 * The options are --twice, --strict, --blanks, --records PATH, --setting KEY, --encoding NAME,
 * --column NAME for each of data.columns, and --lines NAME before a file of parallel lines. Prints
 * each row as a JSON list that holds, for each pattern, the list of its texts. */
#include "base/log.h"
#include "io/table/table.h"
#include "io/table/writer.h"

#include <stdio.h>
#include <string.h>

static status describe_row(struct buffer *line, struct table *table, size_t patterns) {
    struct string_list values = {0};
    status result = OK;
    for (size_t i = 0; i < patterns && result.code == STATUS_OK; i++) {
        result = table_values(table, i, &values);
        buffer_printf(line, "%s[", i ? ", " : "");
        for (size_t j = 0; j < values.count; j++) {
            if (j) buffer_printf(line, ", ");
            json_append_string(line, values.items[j]);
        }
        buffer_printf(line, "]");
    }
    string_list_free(&values);
    return result;
}

static status print_rows(const struct table_request *request) {
    struct table *table;
    TRY(table_open(&table, request));
    struct buffer line = {0};
    status result;
    bool more;
    while ((result = table_next(table, &more)).code == STATUS_OK && more) {
        buffer_clear(&line);
        result = describe_row(&line, table, request->pattern_count);
        if (result.code != STATUS_OK) break;
        printf("[%s]\n", buffer_text(&line));
    }
    buffer_free(&line);
    table_close(table);
    return result;
}

int main(int argc, char **argv) {
    struct data_files files = {0};
    struct string_list columns = {0};
    struct table_request request = {.files = &files, .columns = &columns};
    bool twice = false, is_strict = false;
    int i = 1;
    for (; i < argc && strcmp(argv[i], "--") != 0; i++) {
        if (strcmp(argv[i], "--records") == 0)
            request.records = argv[++i];
        else if (strcmp(argv[i], "--setting") == 0)
            request.setting = argv[++i];
        else if (strcmp(argv[i], "--twice") == 0)
            twice = true;
        else if (strcmp(argv[i], "--strict") == 0)
            is_strict = true;
        else if (strcmp(argv[i], "--blanks") == 0)
            request.keeps_blank_rows = true;
        else if (strcmp(argv[i], "--encoding") == 0)
            request.encoding = argv[++i];
        else if (strcmp(argv[i], "--column") == 0)
            string_list_add(&columns, argv[++i]);
        else if (strcmp(argv[i], "--lines") == 0)
            string_list_add(&files.columns, argv[++i]);
        else
            string_list_add(&files.paths, argv[i]);
    }
    REQUIRE(i < argc);
    request.patterns = (const char *const *)argv + i + 1;
    request.pattern_count = (size_t)(argc - i - 1);
    request.strict_count = is_strict ? request.pattern_count : 0;
    status result = print_rows(&request);
    if (twice) result = print_rows(&request);
    data_files_free(&files);
    string_list_free(&columns);
    if (result.code == STATUS_OK) return 0;
    log_error("%s", result.message);
    return result.code == STATUS_BAD_INPUT ? 2 : 1;
}
