/* Prints the values of each .npy file named, as a line of JSON: its rows, or why it was refused. */
#include "base/memory.h"
#include "io/tensors/tensor_file.h"

#include <jansson.h>
#include <stdlib.h>

static json_t *rows_of(const struct stored_tensor *stored) {
    const int64_t rows = stored->dimensions == 2 ? stored->shape[0] : 1;
    const int64_t cols = stored->shape[stored->dimensions - 1];
    double *values = memory_new((size_t)(rows * cols), sizeof *values);
    const struct block all = {{0, rows}, {0, cols}};
    REQUIRE(stored_read(tensor_of(values, DTYPE_F64, rows, cols), stored, all).code == STATUS_OK);
    json_t *matrix = json_array();
    for (int64_t i = 0; i < rows * cols; i++) {
        if (i % cols == 0) json_array_append_new(matrix, json_array());
        json_array_append_new(json_array_get(matrix, (size_t)(i / cols)), json_real(values[i]));
    }
    free(values);
    return matrix;
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        struct tensor_file *file;
        const status opened = npy_open(&file, argv[i]);
        json_t *answer = file ? rows_of(&file->tensors[0]) : json_string(opened.message);
        json_dumpf(answer, stdout, JSON_ENCODE_ANY);
        putchar('\n');
        json_decref(answer);
        tensor_file_close(file);
    }
    return 0;
}
