/* torch_file.h: what torch.save writes for a dictionary of tensors, such as pytorch_model.bin. */
#pragma once
#include "io/tensors/tensor_file.h"

/* Lists the tensors of the zip form or the legacy one. Nothing in the file is executed. */
status torch_file_list(struct tensor_file *file);
