/* msgpack.h: MessagePack as a JSON tree, with its bulk left in the file. msgpack-c would need the
 * whole file in memory, and allocates whatever a damaged length asks for. */
#pragma once
#include "io/tensors/tensor_file.h"

#include <jansson.h>

/* Reads the value at the start of `bytes`; release it with json_decref. Reals become null. A binary
 * value or an extension becomes a reference to its bytes. */
status msgpack_read(json_t **out, const struct tensor_file *file, struct range bytes);
/* False if `value` is not such a reference. */
bool msgpack_reference(struct range *bytes, const json_t *value, const struct tensor_file *file);
