/* stored.h: a tensor on disk, in whatever format, that can be read a block at a time. */
#pragma once
#include "base/strings.h"
#include "base/tensor.h"

struct json_t;

#define STORED_REMEDY "Copy or download it again."
/* The most elements of a tensor. Whole numbers this large are exact reals. */
#define STORED_MOST ((int64_t)1 << 52)

enum { STORED_MOST_DIMENSIONS = 8 };

/* A run of bytes: a plain file, or something that pieces them together. */
struct storage {
    char *path;
    status (*read)(struct storage *, void *bytes, size_t size, int64_t offset);
};

struct stored_tensor {
    char *name;
    char type_name[24]; /* As the file spells it. */
    bool is_readable;   /* Its type is fp16, bf16, fp32 or fp64. */
    bool is_big_endian;
    enum dtype type;
    int dimensions;
    int64_t shape[STORED_MOST_DIMENSIONS];
    int64_t strides[STORED_MOST_DIMENSIONS]; /* In elements; none is negative. */
    struct storage *storage;
    int64_t offset, size; /* The bytes from its first element to the end of its last. */
};

/* Refuses a tensor that is not readable or has another shape. A vector has one row. `authority`
 * completes "..., but AUTHORITY gives it [3, 4]". */
status stored_check(const struct stored_tensor *stored, int64_t rows, int64_t cols, bool is_vector,
                    const char *authority);
/* Fills `host` with a block of a readable matrix or vector, converting the type. */
status stored_read(tensor host, const struct stored_tensor *stored, struct block block);

/* ---- For the readers of each format. ---- */

/* Sets the type from its name. `names` has the format's spellings, indexed by enum dtype. */
void stored_set_type(struct stored_tensor *stored, const char *name, const char *const *names,
                     size_t count);
/* The number of elements, or -1 if a side is negative or there are too many. */
int64_t stored_count(const struct stored_tensor *stored);
/* Sets the strides and the size of a tensor without gaps, whose shape has a count. */
void stored_pack(struct stored_tensor *stored, bool is_column_major);
/* Sets the shape from a JSON array, and packs a tensor that has its type in C order. False if that
 * is not a shape. */
bool stored_parse_shape(struct stored_tensor *stored, const struct json_t *shape);
