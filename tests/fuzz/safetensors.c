/* Files of weights. The parts: a header, the data after it, and an index of shards. With no header,
 * the data is the whole file. */
#include "format/safetensors.h"
#include "base/memory.h"
#include "format/shard_index.h"
#include "fuzz.h"

#include <stdlib.h>

enum { HEADER, DATA, INDEX };

static void read_whole(const struct stored_tensor *stored) {
    if (!stored->is_readable || stored->size == 0 || stored->dimensions == 0) return;
    if (stored->dimensions > 2) return;
    const int64_t count = stored->size / (int64_t)dtype_size(stored->type);
    const int64_t cols = stored->shape[stored->dimensions - 1];
    float *values = memory_new((size_t)count, sizeof *values);
    const struct block all = {{0, count / cols}, {0, cols}};
    const tensor host = tensor_of(values, DTYPE_F32, all.rows.count, cols);
    REQUIRE(stored_read(host, stored, all).code == STATUS_OK);
    free(values);
}

static void read_weights(const struct buffer *header, const struct buffer *data) {
    struct buffer contents = {0};
    if (header->size) buffer_append(&contents, &(uint64_t){header->size}, sizeof(uint64_t));
    buffer_append(&contents, header->bytes, header->size);
    buffer_append(&contents, data->bytes, data->size);
    char *path = fuzz_write(WEIGHTS_FILE, &contents);
    struct tensor_file *file = NULL;
    if (fuzz_accepted(tensor_file_open(&file, path)))
        for (size_t i = 0; i < file->count; i++) read_whole(&file->tensors[i]);
    tensor_file_close(file);
    buffer_free(&contents);
    free(path);
}

static void read_index(const struct buffer *index) {
    char *path = fuzz_write(WEIGHTS_INDEX_FILE, index);
    struct string_list shards = {0};
    if (fuzz_accepted(shard_index_read(&shards, path))) REQUIRE(shards.count > 0);
    string_list_free(&shards);
    free(path);
}

void fuzz_one(const struct buffer parts[MOST_PARTS]) {
    read_weights(&parts[HEADER], &parts[DATA]);
    if (parts[INDEX].size) read_index(&parts[INDEX]);
}
