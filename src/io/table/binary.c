#include "io/table/binary.h"

status binary_open(struct binary **out, const struct table_file *file) {
    *out = NULL;
    return fail(STATUS_BAD_INPUT, "%s: t5mpi does not read this format.", file->path);
}

void binary_close(struct binary *binary) { (void)binary; }

status binary_next(struct table_file *file, json_t **row) {
    REQUIRE(file->binary);
    *row = NULL;
    return OK;
}
