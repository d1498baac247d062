/* npy.h: the file of one array that numpy.save writes. */
#pragma once
#include "io/tensors/tensor_file.h"

/* The array is the file's only tensor, and is readable. Close it with tensor_file_close. */
status npy_open(struct tensor_file **out, const char *path);
