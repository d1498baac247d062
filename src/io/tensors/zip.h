/* zip.h: where the members of a zip file lie. Zip libraries only stream them, and do not say. */
#pragma once
#include "io/tensors/tensor_file.h"

struct zip_member {
    char *name;
    bool is_compressed;
    int64_t header_offset, size;
};

struct zip {
    const struct tensor_file *file;
    struct zip_member *members; /* By name. */
    size_t count, capacity;
};

/* Reads the directory, ZIP64's too. Close `out` whether or not it fails. */
status zip_open(struct zip *out, const struct tensor_file *file);
void zip_close(struct zip *zip);
/* Returns NULL if there is none of that name. */
const struct zip_member *zip_find(const struct zip *zip, const char *name);
/* Finds a member's bytes, all inside the file. A compressed member is refused. */
status zip_locate(struct range *bytes, const struct zip *zip, const struct zip_member *member);
