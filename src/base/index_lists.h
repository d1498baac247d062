/* index_lists.h: lists of int32 that the host writes one after another, and uploads at once. */
#pragma once
#include "base/tensor.h"

struct index_lists {
    tensor device, host; /* [1, room]; the host's is pinned. */
    int64_t used;
};

/* Returns the host's side of a new list. `on_device`, unless NULL, gets where it will be there. */
static inline int32_t *index_lists_add(struct index_lists *lists, const int32_t **on_device,
                                       int64_t count) {
    if (on_device) *on_device = tensor_cols(lists->device, lists->used, count).data;
    lists->used += count;
    return tensor_cols(lists->host, lists->used - count, count).data;
}

/* Returns the bytes to upload. The next list starts afresh. */
static inline size_t index_lists_end(struct index_lists *lists) {
    const size_t bytes = (size_t)lists->used * sizeof(int32_t);
    lists->used = 0;
    return bytes;
}
