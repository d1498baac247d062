/* tensor_file.h: an open file of named tensors. */
#pragma once
#include "io/tensors/stored.h"

struct tensor_file {
    struct storage storage;
    int descriptor;
    int64_t size;
    struct stored_tensor *tensors;
    size_t count, capacity;
};

/* Whether the name ends as PyTorch's files do (.bin, .ckpt, .pt or .pth), or in .safetensors. */
bool tensor_file_is_named(const char *path);
/* Lists the tensors of a PyTorch file, by its name, or else of a safetensors file. All of them lie
 * inside the file. `out` is NULL after a failure. */
status tensor_file_open(struct tensor_file **out, const char *path);
/* npy.c: the same for what numpy.save writes. The array is its only tensor, and is readable. */
status npy_open(struct tensor_file **out, const char *path);
/* Accepts NULL. */
void tensor_file_close(struct tensor_file *file);
/* Returns NULL if there is none of that name. */
const struct stored_tensor *tensor_file_find(const struct tensor_file *file, const char *name);

/* ---- For the readers of each format. ---- */

/* Opens a plain file that is not a Git LFS pointer, and has `list` add its tensors. */
status tensor_file_open_with(struct tensor_file **out, const char *path,
                             status (*list)(struct tensor_file *));
/* torch_file.c: lists what torch.save wrote, in the zip form or the legacy one. Runs none of it. */
status torch_file_list(struct tensor_file *file);
/* Appends a tensor that has only a name and this storage. It may move when the next is added. */
struct stored_tensor *tensor_file_add(struct tensor_file *file, const char *name);
/* Reads bytes that the file itself points to: past its end, it is refused as cut short. */
status tensor_file_read(const struct tensor_file *file, void *bytes, size_t size, int64_t offset);
/* Refuses a file of another size than its header describes. */
status tensor_file_require_size(const struct tensor_file *file, int64_t size);
