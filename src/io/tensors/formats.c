/* Chooses the reader of a weights file. The readers themselves build on tensor_file.c. */
#include "io/tensors/safetensors.h"

status tensor_file_open(struct tensor_file **out, const char *path) {
    return tensor_file_open_with(
        out, path, string_ends_with(path, ".bin") ? torch_file_list : safetensors_list);
}
