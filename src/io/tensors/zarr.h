/* zarr.h: arrays in version 2 of zarr: a folder with a description and compressed chunks. */
#pragma once
#include "io/tensors/stored.h"

/* Open arrays, which share one bounded cache of decompressed chunks. */
struct zarr_set;

struct zarr_set *zarr_set_create(void);
/* Closes its arrays too. Accepts NULL. */
void zarr_set_destroy(struct zarr_set *set);
/* Fills in all of `stored` but its name. A damaged chunk is refused only when it is read. */
status zarr_open(struct stored_tensor *stored, struct zarr_set *set, const char *folder);
