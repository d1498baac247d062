/* vector_file.h: lays out an output of vectors. In every format they lie in one run of bytes, in
 * the input's order, so all else is written first and the vectors then fill that run. For one rank.
 */
#pragma once
#include "embed/arrays.h"

enum vector_format { VECTORS_NPY, VECTORS_HDF5, VECTORS_SAFETENSORS };

struct vector_shape {
    enum vector_format format;
    enum dtype type;
    int64_t rows, width;
    int64_t vectors;       /* Of all rows. */
    bool is_ragged;        /* A row has a vector for each of its tokens. */
    int32_t padded_length; /* Or else it has so many; 0 for one. */
    int64_t key_bytes;     /* Of the longest key, or 0 with no keys. */
    int64_t all_key_bytes;
    bool is_by_key; /* Each row is a dataset of its own, as in ProtTrans' HDF5 files. */
};

struct vector_file {
    struct vector_shape shape;
    struct array arrays[ARRAY_COUNT];
    struct hdf5_layout *hdf5;
    int64_t vectors; /* Of the rows so far. */
};

/* By the extension. False for any other. */
bool vector_format_of(enum vector_format *out, const char *path);
/* Refuses a path or a type that no format has, and a file of weights that is there already. */
status vector_file_check(const char *path, enum dtype type);
/* The size of the output: exact but for the headers, which HDF5 has for each dataset. */
int64_t vector_file_bytes(struct vector_shape shape);

/* Makes the file, and for .npy those beside it. `notes` is an object of texts, for the formats that
 * can hold them. Close the file whether or not this fails. */
status vector_file_create(struct vector_file *file, const char *path, struct vector_shape shape,
                          const struct json_t *notes);
/* Whether the layout depends on each row, so that vector_file_add_row must be called for all. */
bool vector_file_lists_rows(struct vector_shape shape);
/* `tokens` does not count padding. */
status vector_file_add_row(struct vector_file *file, const char *key, int32_t tokens);
/* Syncs all, and gives the offset of the first vector. */
status vector_file_finish(struct vector_file *file, int64_t *first_byte);
/* Accepts a zeroed one. */
void vector_file_close(struct vector_file *file);

/* Appends the names of the files that go beside the one at `path`. */
void vector_file_list_companions(struct string_list *names, const char *path,
                                 struct vector_shape shape);
/* Removes those that an earlier output at `path` had, and the new one's `names` lack. */
void vector_file_remove_stale_companions(const char *path, const struct string_list *names);
