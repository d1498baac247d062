/* arrow.h: Parquet and Arrow IPC files, through Apache Arrow's C++ libraries.
 *
 * The shim in shim/ is a module that is loaded for the first such file, because loading the
 * libraries takes longer than all the rest of a start. */
#pragma once
#include "base/status.h"
#include "base/tensor.h"

#include <jansson.h>

struct arrow_file;

struct arrow_request {
    const char *path;
    bool is_parquet;    /* Otherwise an IPC stream or file, which is also Feather 2. */
    struct range slice; /* With a count, only this one of so many runs of a Parquet file's rows. */
    size_t row_limit;   /* Bytes. */
    size_t depth_limit; /* Lists and structs inside each other. */
};

struct arrow_shim {
    /* `out` needs closing even after a failure. The path must outlive it. */
    status (*open)(struct arrow_file **out, const struct arrow_request *request);
    /* Accepts NULL. */
    void (*close)(struct arrow_file *file);
    /* The file's own object, with a member for each column: such an object for a struct or lists of
     * structs, and else an empty list. What is deleted from it before the first row is not read. */
    json_t *(*columns)(struct arrow_file *file);
    /* The schema's metadata under `key`, or NULL. */
    const char *(*metadata)(struct arrow_file *file, const char *key);
    /* Gives a new object, or NULL after the last row, and its number in the file, from 1. Numbers,
     * dates and times become strings. A string may hold any bytes. */
    status (*next)(struct arrow_file *file, json_t **row, int64_t *number);
};

/* Loads the shim, or says how to add it. `path` is for that message. */
status arrow_load(const struct arrow_shim **out, const char *path);
