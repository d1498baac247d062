/* Chooses the reader of a weights file. The readers themselves build on tensor_file.c. */
#include "io/tensors/safetensors.h"

static bool is_torch_file(const char *path) {
    return string_ends_with(path, ".bin") || string_ends_with(path, ".ckpt") ||
           string_ends_with(path, ".pt") || string_ends_with(path, ".pth");
}

bool tensor_file_is_named(const char *path) {
    return is_torch_file(path) || string_ends_with(path, ".safetensors");
}

status tensor_file_open(struct tensor_file **out, const char *path) {
    return tensor_file_open_with(out, path,
                                 is_torch_file(path) ? torch_file_list : safetensors_list);
}
