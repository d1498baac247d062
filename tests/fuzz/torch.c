/* pytorch_model.bin. The parts: the whole file, or else a pickle. That is put in a sound zip file,
 * so that it can change its length. */
#include "fuzz.h"

#include <stdlib.h>
#include <string.h>

enum { WHOLE, PICKLE };

/* These records hold only the fields that the reader uses. Their numbers are little-endian. */
static void add_member(struct buffer *zip, struct buffer *directory, const char *name,
                       const void *bytes, size_t size) {
    char header[30] = "PK\3\4", entry[46] = "PK\1\2";
    header[26] = entry[28] = (char)strlen(name);
    memcpy(entry + 24, &size, 4);
    memcpy(entry + 42, &zip->size, 4);
    buffer_append(directory, entry, sizeof entry);
    buffer_printf(directory, "%s", name);
    buffer_append(zip, header, sizeof header);
    buffer_printf(zip, "%s", name);
    buffer_append(zip, bytes, size);
}

static void wrap_in_zip(struct buffer *zip, const struct buffer *pickle) {
    static const char zeros[48];
    struct buffer directory = {0};
    add_member(zip, &directory, "a/data.pkl", buffer_text(pickle), pickle->size);
    for (char name[] = "a/data/0"; name[7] <= '4'; name[7]++)
        add_member(zip, &directory, name, zeros, sizeof zeros);
    char end[22] = "PK\5\6";
    memcpy(end + 12, &directory.size, 4);
    memcpy(end + 16, &zip->size, 4);
    buffer_append(zip, directory.bytes, directory.size);
    buffer_append(zip, end, sizeof end);
    buffer_free(&directory);
}

void fuzz_one(const struct buffer parts[MOST_PARTS]) {
    struct buffer wrapped = {0};
    if (!parts[WHOLE].size) wrap_in_zip(&wrapped, &parts[PICKLE]);
    char *path = fuzz_write("pytorch_model.bin", wrapped.size ? &wrapped : &parts[WHOLE]);
    struct tensor_file *file;
    if (fuzz_accepted(tensor_file_open(&file, path))) fuzz_read_tensors(file);
    tensor_file_close(file);
    buffer_free(&wrapped);
    free(path);
}
