/* safetensors.h: the file of named tensors that Hugging Face folders hold. */
#pragma once
#include "io/tensors/tensor_file.h"

/* Lists the tensors in the order of their data, and checks that they fill the file exactly. */
status safetensors_list(struct tensor_file *file);

/* Appends the header for `tensors`, given their names, types and shapes, and sets their offsets and
 * sizes. Returns the size of the whole file. */
int64_t safetensors_write_header(struct buffer *header, struct stored_tensor *tensors,
                                 size_t count);
