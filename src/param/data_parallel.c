#include "param/data_parallel.h"

static const struct mask unmasked;

static void start_all_gather(const struct params *params, struct grid *grid,
                             const struct weight *weight) {
    grid_start_all_gather(grid, GRID_DP, params_padded(params, weight, weight->value));
}

static void gather_lasting(const struct params *params, struct grid *grid, bool frozen_too) {
    if (params->placement.sharding != SHARDING_OPTIMIZER) return;
    for (const struct weight *w = params->weights; w < params->weights + params->weight_count; w++)
        if (w->is_sharded && (w->trains || frozen_too)) start_all_gather(params, grid, w);
    grid_wait_collectives(grid);
}

void dp_refresh(const struct params *params, struct grid *grid) {
    for (const struct param *p = params->items; p < params->items + params->count; p++)
        if (!tensor_is_empty(p->copy)) OP(params->backend, convert, p->copy, p->master, unmasked);
    gather_lasting(params, grid, true);
}

void dp_all_gather_params(const struct params *params, struct grid *grid) {
    gather_lasting(params, grid, false);
}

tensor dp_grad(const struct params *params, struct weight *weight) {
    if (weight->grad_is_stale) OP(params->backend, zero, weight->grad);
    weight->grad_is_stale = false;
    return weight->grad;
}

static void start_summing(const struct params *params, struct grid *grid, struct bucket *bucket) {
    for (struct weight *w = bucket->weights; w < bucket_end(bucket); w++) {
        if (!w->trains || !params_travels(params, w)) continue;
        const tensor grad = dp_grad(params, w);
        if (w->is_sharded) grid_start_reduce_scatter(grid, GRID_DP, params_padded(params, w, grad));
    }
    if (params->placement.sharding == SHARDING_NONE)
        grid_start_all_reduce(grid, GRID_DP, bucket->grads);
    bucket->is_summed = true;
}

/* ---- Sharded parameters: a bucket is in its room for one visit. ---- */

static void start_gathering(struct params *params, struct grid *grid, struct bucket *bucket) {
    for (const struct weight *w = bucket->weights; w < bucket_end(bucket); w++) {
        if (!w->is_sharded) continue;
        OP(params->backend, convert, params_own_rows(params, w, w->value), w->held, unmasked);
        start_all_gather(params, grid, w);
    }
    params->in_transit.gathering = bucket;
}

static void keep_own_sums(const struct params *params, const struct bucket *bucket) {
    for (struct weight *w = bucket->weights; w < bucket_end(bucket); w++) {
        if (!w->is_sharded || !w->trains) continue;
        const tensor sum = params_own_rows(params, w, w->grad);
        if (w->held_grad_is_stale)
            OP(params->backend, convert, w->held_grad, sum, unmasked);
        else
            OP(params->backend, add, w->held_grad, sum, unmasked);
        w->held_grad_is_stale = false;
    }
}

/* Waits for what the last visit started, and only then starts on the gradients that it wrote. So
 * each collective has a whole visit in which to finish. */
static void advance(struct params *params, struct grid *grid) {
    struct in_transit *transit = &params->in_transit;
    grid_wait_collectives(grid);
    if (transit->summing) keep_own_sums(params, transit->summing);
    if (transit->written) start_summing(params, grid, transit->written);
    *transit = (struct in_transit){.summing = transit->written};
}

void dp_unshard(struct params *params, struct grid *grid, struct bucket *bucket,
                enum bucket_use use, struct bucket *next) {
    if (!dp_is_fully_sharded(params)) return;
    const struct in_transit *transit = &params->in_transit;
    if ((use & USE_VALUES) && transit->gathering != bucket) start_gathering(params, grid, bucket);
    advance(params, grid);
    if (use & USE_GRADS) {
        if (transit->summing && transit->summing->room == bucket->room) advance(params, grid);
        for (struct weight *w = bucket->weights; w < bucket_end(bucket); w++)
            w->grad_is_stale |= w->is_sharded;
    }
    if (next && next->room != bucket->room) start_gathering(params, grid, next);
}

void dp_reduce_grads(struct params *params, struct grid *grid, struct bucket *bucket,
                     bool is_last) {
    if (dp_is_fully_sharded(params))
        params->in_transit.written = bucket;
    else if (is_last)
        start_summing(params, grid, bucket);
}

static void drain(struct params *params, struct grid *grid) {
    while (params->in_transit.written || params->in_transit.summing) advance(params, grid);
}

void dp_begin_step(struct params *params, struct grid *grid) {
    drain(params, grid); /* Of a step that was dropped. */
    for (struct weight *w = params->weights; w < params->weights + params->weight_count; w++)
        w->grad_is_stale = w->held_grad_is_stale = true;
    for (int i = 0; i < params->bucket_count; i++) params->buckets[i].is_summed = false;
}

void dp_end_step(struct params *params, struct grid *grid) {
    drain(params, grid);
    for (int i = 0; i < params->bucket_count && !dp_is_fully_sharded(params); i++)
        if (!params->buckets[i].is_summed) start_summing(params, grid, &params->buckets[i]);
    for (struct weight *w = params->weights; w < params->weights + params->weight_count; w++)
        if (w->trains && !params_travels(params, w)) dp_grad(params, w);
    grid_start_all_reduce(grid, GRID_TP, params->partial_grads);
    grid_start_all_reduce(grid, GRID_DP, params->small_grads);
    grid_wait_collectives(grid);
}
