/* tfds.h: what a TensorFlow Datasets folder says about a shard that lies in it. */
#pragma once
#include "base/status.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

struct tfds_shard {
    bool is_in_folder; /* Otherwise the other members say nothing. */
    int64_t rows;      /* -1 where that is not known. */
    json_t *labels; /* For each class label or boolean, by its feature's name, what 0, 1 and so on
                       stand for. */
};

/* Free `out` either way. */
status tfds_describe(struct tfds_shard *out, const char *path);
void tfds_shard_free(struct tfds_shard *shard);
