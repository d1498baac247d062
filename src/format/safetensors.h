/* safetensors.h: the file of named tensors that Hugging Face folders hold. */
#pragma once
#include "base/strings.h"
#include "base/tensor.h"

enum { SAFETENSORS_MOST_DIMENSIONS = 8 };

struct safetensors;

struct stored_tensor {
    char *name;
    char type_name[16]; /* As the file spells it. */
    bool is_readable;   /* Its type is F32, F16, BF16 or F64. */
    enum dtype type;
    int dimensions;
    int64_t shape[SAFETENSORS_MOST_DIMENSIONS];
    int64_t offset, size; /* In bytes, from the start of the file. */
    const struct safetensors *file;
};

struct safetensors {
    char *path;
    int descriptor;
    struct stored_tensor *tensors; /* In the order of their data. */
    size_t count;
};

/* Reads the header, and checks that its tensors fill the rest of the file exactly. */
status safetensors_open(struct safetensors **out, const char *path);
/* Accepts NULL. */
void safetensors_close(struct safetensors *file);
/* Fills dense `host` with a block of a readable tensor, whose last dimension counts as columns. */
status safetensors_read(tensor host, const struct stored_tensor *stored, struct block block);

/* Appends the header for `tensors`, given their names, types and shapes, and sets their offsets and
 * sizes. Names must need no escaping in JSON. Returns the size of the whole file. */
int64_t safetensors_write_header(struct buffer *header, struct stored_tensor *tensors,
                                 size_t count);
