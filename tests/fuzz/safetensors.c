/* Files of weights. The parts: a header, the data after it, and an index of shards. With no header,
 * the data is the whole file. */
#include "fuzz.h"
#include "io/tensors/shard_index.h"

#include <stdlib.h>

enum { HEADER, DATA, INDEX };

static void read_weights(const struct buffer *header, const struct buffer *data) {
    struct buffer contents = {0};
    if (header->size) buffer_append(&contents, &(uint64_t){header->size}, sizeof(uint64_t));
    buffer_append(&contents, header->bytes, header->size);
    buffer_append(&contents, data->bytes, data->size);
    char *path = fuzz_write(WEIGHTS_FILE, &contents);
    struct tensor_file *file = NULL;
    if (fuzz_accepted(tensor_file_open(&file, path))) fuzz_read_tensors(file);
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
