/* bias.c: the relative position bias, which all self-attention layers of a stack share. */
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
    int32_t *buckets = stack->host_buckets.data;
    for (int32_t i = 0; i < stack->buckets.cols; i++)
        buckets[i] = bucket_of(a, stack->which, i - a->max_distance);
    OP(model->backend, upload, stack->buckets.data, buckets, tensor_bytes(stack->buckets));
}

void bias_forward(const struct model *model, const struct layer_stack *stack) {
    OP(model->backend, spread_bias, stack->bias, stack->bias_table->value, stack->buckets.data);
}

void bias_backward(const struct model *model, const struct layer_stack *stack) {
    OP(model->backend, spread_bias_backward, params_grad(model->params, stack->bias_table),
       stack->d_bias, stack->buckets.data);
}
