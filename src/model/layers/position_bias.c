#include "model/layers/position_bias.h"

#include "base/auto.h"
#include "base/memory.h"

#include <math.h>
#include <stdlib.h>

void position_bias_declare(struct param_table *table, enum part part) {
    const struct init init = {INIT_NORMAL, 1 / sqrt(table->params->architecture.d_model)};
    table_add(table,
              (struct param_spec){part, DIM_BUCKETS, DIM_HEADS, USED_AS_SCALARS, .init = init});
}

/* Half of the buckets hold one distance each, and the rest widen geometrically. */
static int32_t bucket_of_distance(int32_t distance, int32_t buckets, int32_t max_distance) {
    const int32_t exact = buckets / 2;
    if (distance < exact) return distance;
    if (exact == 0 || distance >= max_distance) return buckets - 1;
    const double fraction = log((double)distance / exact) / log((double)max_distance / exact);
    /* Some distances lie exactly on an edge, where the logarithm may round low. */
    return (int32_t)min_of(buckets - 1, exact + (int64_t)(fraction * (buckets - exact) + 1e-9));
}

static int32_t bucket_of(const struct architecture *a, bool is_causal, int32_t key_minus_query) {
    if (is_causal)
        return bucket_of_distance((int32_t)max_of(-key_minus_query, 0), a->buckets,
                                  a->max_distance);
    const int32_t each_way = a->buckets / 2;
    return bucket_of_distance(abs(key_minus_query), each_way, a->max_distance) +
           (key_minus_query > 0 ? each_way : 0);
}

void position_bias_upload_buckets(const struct params *params, tensor buckets, bool is_causal) {
    const struct architecture *a = &params->architecture;
    AUTO_FREE int32_t *host = memory_new((size_t)buckets.cols, sizeof *host);
    for (int32_t i = 0; i < buckets.cols; i++)
        host[i] = bucket_of(a, is_causal, i - a->max_distance);
    backend_write(params->backend, buckets, host); /* A failure stays, for grid_finish. */
}

tensor position_bias_forward(struct pass *pass, const struct weight *table) {
    struct position_bias *bias = &pass->bias;
    if (!table || table == bias->table) return bias->values;
    OP(pass->backend, spread_bias, bias->values, table->value, bias->buckets);
    bias->table = table;
    return bias->values;
}

void position_bias_backward(struct pass *pass, const struct layer *layer, struct weight *table) {
    const struct position_bias *bias = &pass->bias;
    if (table->trains)
        OP(pass->backend, spread_bias_backward, dp_grad(pass->params, table), bias->grad,
           bias->buckets);
    /* The blocks below have tables of their own. */
    if (layer->spec->block > 0) OP(pass->backend, zero, bias->grad);
}
