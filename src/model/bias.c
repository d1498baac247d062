/* bias.c: the relative position bias. A stack's layers share one, except in umT5. */
#include "model/layers.h"

#include <math.h>
#include <stdlib.h>

/* Half of the buckets hold one distance each, and the rest widen geometrically. */
static int32_t bucket_of_distance(int32_t distance, int32_t buckets, int32_t max_distance) {
    const int32_t exact = buckets / 2;
    if (distance < exact) return distance;
    if (exact == 0 || distance >= max_distance) return buckets - 1;
    const double spread = log((double)distance / exact) / log((double)max_distance / exact);
    /* Some distances lie exactly on an edge, where the logarithm may round low. */
    return (int32_t)min_of(buckets - 1, exact + (int64_t)(spread * (buckets - exact) + 1e-9));
}

static int32_t bucket_of(const struct architecture *a, enum stack stack, int32_t key_minus_query) {
    if (stack == STACK_DECODER)
        return bucket_of_distance((int32_t)max_of(-key_minus_query, 0), a->buckets,
                                  a->max_distance);
    const int32_t each_way = a->buckets / 2;
    return bucket_of_distance(abs(key_minus_query), each_way, a->max_distance) +
           (key_minus_query > 0 ? each_way : 0);
}

void bias_prepare(const struct model *model, const struct layer_stack *stack) {
    const struct architecture *a = &model->params->architecture;
    int32_t *buckets = stack->bias_buckets.host.data;
    for (int32_t i = 0; i < stack->bias_buckets.host.cols; i++)
        buckets[i] = bucket_of(a, stack->which, i - a->max_distance);
    OP(model->backend, upload, stack->bias_buckets.device.data, buckets,
       tensor_bytes(stack->bias_buckets.host));
}

void bias_forward(const struct model *model, const struct layer_stack *stack,
                  const struct weight *table) {
    OP(model->backend, spread_bias, stack->bias, table->value, stack->bias_buckets.device.data);
}

void bias_backward(const struct model *model, const struct layer_stack *stack,
                   struct weight *table) {
    if (table->trains)
        OP(model->backend, spread_bias_backward, dp_grad(model->params, table), stack->d_bias,
           stack->bias_buckets.device.data);
    if (table->bucket->layer > 0) OP(model->backend, zero, stack->d_bias);
}
