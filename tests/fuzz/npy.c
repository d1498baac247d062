/* A .npy file, which is the only part. */
#include "fuzz.h"
#include "io/tensors/tensor_file.h"

#include <stdlib.h>

void fuzz_one(const struct buffer parts[MOST_PARTS]) {
    char *path = fuzz_write("array.npy", &parts[0]);
    struct tensor_file *file;
    if (fuzz_accepted(npy_open(&file, path))) {
        REQUIRE(file->count == 1 && file->tensors[0].is_readable);
        fuzz_read_tensors(file);
    }
    tensor_file_close(file);
    free(path);
}
