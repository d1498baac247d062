/* exchange.c: the collectives of a step, added up without making them; tests/test_plan.py holds
 * this to what the grid counts. The helpers give the bytes that go round a ring, which those of a
 * sum do twice. */
#include "model/exchange.h"

#include "model/layers.h"

static double bytes_of(tensor x) { return (double)tensor_bytes(x); }

static double sharded_values(const struct params *params, const struct bucket *bucket,
                             bool frozen_too) {
    double bytes = 0;
    for (const struct weight *w = bucket->weights; w < bucket_end(bucket); w++)
        if (w->is_sharded && (w->trains || frozen_too))
            bytes += bytes_of(params_padded(params, w, w->value));
    return bytes;
}

static double sharded_grads(const struct model *model, const struct bucket *bucket) {
    double bytes = 0;
    for (const struct weight *w = bucket->weights; w < bucket_end(bucket); w++)
        if (w->is_sharded && w->trains && model->plan.trains)
            bytes += bytes_of(params_padded(model->params, w, w->grad));
    return bytes;
}

/* A bucket's values are gathered for each use, and its gradients summed once. */
static double visited(const struct model *model, const struct bucket *bucket, int uses) {
    return uses * sharded_values(model->params, bucket, true) + sharded_grads(model, bucket);
}

static double visits_of_a_pass(const struct model *model) {
    double bytes = visited(model, model->head->bucket, 1);
    for (const struct layer_stack *s = model->stacks; s < model->stacks + STACK_COUNT; s++) {
        bytes += visited(model, model->embedding->bucket, 1);
        for (int i = 0; i < s->count; i++)
            bytes += visited(model, s->sublayers[i].bucket, i >= s->lowest ? 2 : 1);
    }
    return bytes;
}

static double of_update_over_data(const struct model *model) {
    const struct params *params = model->params;
    const enum sharding sharding = params->placement.sharding;
    double bytes = 2 * bytes_of(params->small_grads);
    for (const struct bucket *b = params->buckets; b < params->buckets + params->bucket_count;
         b++) {
        if (sharding == SHARDING_NONE) bytes += 2 * bytes_of(b->grads);
        if (sharding == SHARDING_OPTIMIZER)
            bytes += sharded_grads(model, b) + sharded_values(params, b, false);
    }
    return bytes;
}

/* Adafactor sums its rows and columns along each axis that cuts a matrix. */
static double of_factors(const struct params *params, enum grid_axis axis) {
    double bytes = 0;
    for (const struct param *p = params->items; p < params->items + params->count; p++)
        if (axis == GRID_DP ? p->is_sharded : p->is_split)
            bytes += 2 * (bytes_of(p->state[SLOT_ROW]) + bytes_of(p->state[SLOT_COLUMN]));
    return bytes;
}

/* The embedding, each branch forward and backward, and the gradient of the stack's output. */
static double of_a_token(const struct model *model, enum stack which, tensor d_output) {
    const struct layer_stack *stack = &model->stacks[which];
    size_t bytes = dtype_size(model->sublayer_out.type);
    for (int i = 0; i < stack->count; i++) {
        bytes += dtype_size(model->wide_branch.type);
        if (stack->sublayers[i].needs_normed_grad) bytes += dtype_size(model->sublayer_out.type);
    }
    if (stack_has_backward(stack)) bytes += dtype_size(d_output.type);
    return 2 * (double)bytes * model->params->architecture.d_model;
}

struct sent_bytes exchange_of(const struct model *model, struct lengths tokens, int64_t passes) {
    const struct params *params = model->params;
    const struct placement at = params->placement;
    const double summaries = at.tp_size * SUMMARY_COUNT * (double)dtype_size(model->backend->accum);
    double over_model =
        tokens.source * of_a_token(model, STACK_ENCODER, model->d_memory) +
        tokens.target * (of_a_token(model, STACK_DECODER, model->sublayer_out) + summaries);
    double over_data = dp_is_fully_sharded(params) ? (double)passes * visits_of_a_pass(model) : 0;
    if (model->plan.trains) {
        over_data += of_update_over_data(model) + of_factors(params, GRID_DP);
        over_model += 2 * bytes_of(params->partial_grads) + of_factors(params, GRID_TP);
    }
    return (struct sent_bytes){grid_ring_share(over_data, at.dp_size),
                               grid_ring_share(over_model, at.tp_size)};
}
