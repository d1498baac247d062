#include "fuzz.h"

enum { CORNER = 20 };

void fuzz_read_tensors(const struct tensor_file *file) {
    for (size_t i = 0; i < file->count; i++) {
        const struct stored_tensor *stored = &file->tensors[i];
        REQUIRE(stored->offset >= 0 && stored->offset + stored->size <= file->size);
        if (!stored->is_readable || stored->dimensions < 1 || stored->dimensions > 2) continue;
        const int64_t rows = stored->dimensions == 2 ? stored->shape[0] : 1;
        const int64_t cols = stored->shape[stored->dimensions - 1];
        float values[CORNER * CORNER];
        const tensor host =
            tensor_of(values, DTYPE_F32, min_of(rows, CORNER), min_of(cols, CORNER));
        for (int64_t is_last = 0; is_last <= 1; is_last++) {
            const struct block corner = {{is_last * (rows - host.rows), host.rows},
                                         {is_last * (cols - host.cols), host.cols}};
            REQUIRE(stored_read(host, stored, corner).code == STATUS_OK);
        }
    }
}
