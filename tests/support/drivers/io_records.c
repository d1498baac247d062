/* io_records PATH
 * Reads a JSON list of objects from stdin and prints them as records in the format of PATH. */
#include "base/log.h"
#include "io/table/writer.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_FIELDS = 8 };

/* null stands for a real that is not finite. A list is kept as JSON in `owned`. */
static struct field field_of(const char *name, const json_t *value, struct string_list *owned) {
    if (json_is_string(value))
        return (struct field){name, FIELD_TEXT, .text = json_string_value(value)};
    if (json_is_integer(value))
        return (struct field){name, FIELD_INTEGER, .integer = json_integer_value(value)};
    if (json_is_boolean(value))
        return (struct field){name, FIELD_BOOL, .integer = json_is_true(value)};
    if (!json_is_array(value))
        return (struct field){name, FIELD_REAL,
                              .real = json_is_real(value) ? json_real_value(value) : -INFINITY};
    char *text = json_dumps(value, 0);
    string_list_add(owned, text);
    free(text);
    return (struct field){name, FIELD_JSON, .text = owned->items[owned->count - 1]};
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2);
    enum records_format format;
    const status result = records_format_of(&format, argv[1]);
    if (result.code != STATUS_OK) {
        log_error("%s", result.message);
        return 2;
    }
    json_t *records = json_loadf(stdin, 0, NULL), *record, *value;
    struct buffer out = {0};
    struct string_list owned = {0};
    size_t row;
    json_array_foreach(records, row, record) {
        struct field fields[MOST_FIELDS];
        size_t count = 0;
        const char *name;
        REQUIRE(json_object_size(record) <= MOST_FIELDS);
        json_object_foreach(record, name, value) fields[count++] = field_of(name, value, &owned);
        if (row == 0) records_header(&out, format, fields, count);
        records_append(&out, format, fields, count);
    }
    fputs(buffer_text(&out), stdout);
    buffer_free(&out);
    string_list_free(&owned);
    json_decref(records);
    return 0;
}
