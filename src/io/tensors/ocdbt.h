/* ocdbt.h: the newest version of one of TensorStore's key-value stores, in which Orbax keeps zarr
 * arrays. Only its index is held in memory. */
#pragma once
#include "io/tensors/extent.h"

#define OCDBT_MANIFEST "manifest.ocdbt"

struct ocdbt {
    struct ocdbt_entry {
        char *key;
        struct extent value;
    } * entries; /* In the order of their keys. */
    size_t count, capacity;
    struct string_list paths; /* What the values point to. */
};

/* Lists the keys that start with `prefix`, and checks that their values lie inside their files.
 * Close `out` whether or not it fails. */
status ocdbt_open(struct ocdbt *out, const char *folder, const char *prefix);
void ocdbt_close(struct ocdbt *store);
/* NULL if there is no such key. */
const struct extent *ocdbt_find(const struct ocdbt *store, const char *key);
