/* survey.h: passes over the input that need the tokenizer but not the model. They find the output's
 * shape and any bad row before the work starts, and lay the output out. Not collective. */
#pragma once
#include "embed/form.h"
#include "embed/vector_file.h"

/* Where the rows come from. */
struct embed_input {
    const struct form *form;
    struct row_format format;
    const struct data_files *files;
    struct string_list key; /* Its pattern, or none. */
};

/* What a chunk of rows may hold, unless it is one row. */
struct chunk_limits {
    int64_t tokens, bytes;
};

struct survey {
    struct vector_shape shape;
    int32_t longest;     /* Of the rows as they are encoded, at most. */
    int64_t chunk_bytes; /* Of the largest chunk's vectors. */
    int64_t *chunk_ends; /* The row after each chunk's last. */
    size_t chunk_count, chunk_capacity;
};

/* Completes `survey`, of which only the shape's format, type, width and kinds of rows are set. With
 * `compares_keys`, it refuses a repeated key, for 8 bytes a row. Free it either way. */
status survey_make(struct survey *survey, const struct embed_input *input,
                   struct chunk_limits limits, bool compares_keys);
void survey_free(struct survey *survey);
/* The row after the chunk that holds `row`. */
int64_t survey_chunk_end(const struct survey *survey, int64_t row);
/* Writes all of the output but its vectors, and gives the offset at which those start. */
status survey_lay_out(int64_t *first_byte, const struct survey *survey,
                      const struct embed_input *input, const char *path,
                      const struct json_t *notes);
