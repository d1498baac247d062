/* position_bias.h: T5's relative position bias. A table has a value for each bucket of distances
 * and each head; attention reads it expanded to one value for each distance. */
#pragma once
#include "model/layers/layer.h"

void position_bias_declare(struct param_table *table, enum part part);
/* From -max_distance to max_distance. */
static inline int64_t position_bias_distances(const struct architecture *a) {
    return 2 * (int64_t)a->max_distance + 1;
}
/* Fills the device's list of each distance's bucket, and waits. */
void position_bias_upload_buckets(const struct params *params, tensor buckets, bool is_causal);

/* Returns the pass's bias, which is expanded from `table` unless that is NULL. */
tensor position_bias_forward(struct pass *pass, const struct weight *table);
/* Moves the pass's gradient, to which the layers that share the table have added, into its own. */
void position_bias_backward(struct pass *pass, const struct layer *layer, struct weight *table);
