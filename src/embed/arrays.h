/* arrays.h: the arrays of an output of vectors, whatever its format. */
#pragma once
#include "base/strings.h"
#include "base/tensor.h"

struct json_t;

/* In this order, each starts at a multiple of its element's size. */
enum array_role { ARRAY_OFFSETS, ARRAY_VECTORS, ARRAY_MASK, ARRAY_KEYS, ARRAY_COUNT };

static inline const char *array_name(enum array_role role) {
    return (const char *const[]){"offsets", "embeddings", "attention_mask", "keys"}[role];
}

/* Offsets are int64, the mask is uint8, and a key is UTF-8 that is filled up with zeros. */
struct array {
    enum array_role role;
    int dimensions; /* 0 where the output has no such array. */
    int64_t shape[3];
    enum dtype type; /* Of the vectors. */
    int64_t element_bytes;

    char *path;
    int64_t offset; /* In that file, of the first byte that is still to be written. */
    struct buffer pending;
};

static inline int64_t array_bytes(const struct array *array) {
    int64_t bytes = array->dimensions ? array->element_bytes : 0;
    for (int i = 0; i < array->dimensions; i++) bytes *= array->shape[i];
    return bytes;
}

/* ---- headers.c: each appends what comes before the data ---- */

void npy_header(struct buffer *header, const struct array *array);
/* For all ARRAY_COUNT arrays, one after another. */
void safetensors_header(struct buffer *header, const struct array *arrays,
                        const struct json_t *notes);

/* ---- hdf5_layout.c: an HDF5 file whose datasets have their space, and are not written ---- */

struct hdf5_layout;

/* Datasets of `data_bytes` in all will follow each other with no gap. Close it either way. */
status hdf5_layout_create(struct hdf5_layout **out, const char *path, int64_t data_bytes,
                          const struct json_t *notes);
/* Gives the dataset's offset in the file. */
status hdf5_layout_add(struct hdf5_layout *layout, const char *name, const struct array *array,
                       int64_t *offset);
/* Accepts NULL. */
status hdf5_layout_close(struct hdf5_layout *layout);
bool hdf5_is_checkpoint(const char *path);
