#include "report/parts.h"

#include "base/auto.h"
#include "base/log.h"
#include "base/memory.h"

#include <errno.h>
#include <math.h>

enum { READ_SIZE = 1 << 18 };

status json_lines_read(const char *path, struct line_reader reader) {
    FILE *file = fopen(path, "re");
    if (!file) return errno == ENOENT ? OK : fail_errno("%s: cannot read it", path);
    AUTO_FREE char *line = NULL, *block = memory_new(READ_SIZE, 1);
    setvbuf(file, block, _IOFBF, READ_SIZE);
    size_t capacity = 0, number = 0;
    bool warned = false;
    for (ssize_t length; (length = getline(&line, &capacity, file)) > 0;) {
        number++;
        if (reader.scan && reader.scan(reader.context, line)) continue;
        json_auto_t *object = json_loadb(line, (size_t)length, 0, NULL);
        if (json_is_object(object)) {
            reader.take(reader.context, object);
        } else if (line[length - 1] == '\n' && !warned) { /* Else it is still being written. */
            log_warning("%s:%zu: not a JSON object. The report leaves out such lines.", path,
                        number);
            warned = true;
        }
    }
    const status result = ferror(file) ? fail_errno("%s: cannot read it", path) : OK;
    fclose(file);
    return result;
}

double number_of(const json_t *object, const char *key) {
    const double largest = 1e100; /* So that sums and axes stay finite. */
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? fmax(-largest, fmin(json_number_value(value), largest)) : NAN;
}

const char *text_of(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}
