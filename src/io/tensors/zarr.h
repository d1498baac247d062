/* zarr.h: arrays in version 2 of zarr: a folder with a description and compressed chunks. */
#pragma once
#include "io/tensors/ocdbt.h"
#include "io/tensors/stored.h"

/* Open arrays, which share one bounded cache of decompressed chunks. */
struct zarr_set;

struct zarr_set *zarr_set_create(void);
/* Closes its arrays too. Accepts NULL. */
void zarr_set_destroy(struct zarr_set *set);
/* Returns a store for the caller to open, which the set closes. The arrays that are opened next lie
 * in that store, under the last part of their folder's name. */
struct ocdbt *zarr_set_use_store(struct zarr_set *set);
/* Fills in all of `stored` but its name. A missing chunk is refused, unless the array declares a
 * value to fill it with. A damaged one is refused only when it is read. */
status zarr_open(struct stored_tensor *stored, struct zarr_set *set, const char *folder);
