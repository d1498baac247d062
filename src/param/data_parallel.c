#include "param/data_parallel.h"

static const struct mask unmasked;

static void start_all_gather(const struct params *params, struct grid *grid,
                             const struct weight *weight) {
    grid_start_all_gather(grid, GRID_DP, params_padded(params, weight, weight->value));
}

static void all_gather_all(const struct params *params, struct grid *grid, bool frozen_too) {
    if (params->position.sharding != SHARDING_OPTIMIZER) return;
    for (const struct weight *w = params->weights; w < params->weights + params->weight_count; w++)
        if (w->is_dp_sharded && (w->trains || frozen_too)) start_all_gather(params, grid, w);
    grid_wait_collectives(grid);
}

void dp_refresh(const struct params *params, struct grid *grid) {
    for (const struct param *p = params->items; p < params->items + params->count; p++)
        if (!tensor_is_empty(p->copy)) OP(params->backend, convert, p->copy, p->master, unmasked);
    all_gather_all(params, grid, true);
}

void dp_all_gather_params(const struct params *params, struct grid *grid) {
    all_gather_all(params, grid, false);
}

tensor dp_grad(const struct params *params, struct weight *weight) {
    if (weight->grad_is_stale) OP(params->backend, zero, weight->grad);
    weight->grad_is_stale = false;
    return weight->grad;
}

static void start_reducing(const struct params *params, struct grid *grid, struct unit *unit) {
    for (struct weight *w = unit->weights; w < unit_end(unit); w++) {
        if (!w->trains || !params_is_large(params, w)) continue;
        const tensor grad = dp_grad(params, w);
        if (w->is_dp_sharded)
            grid_start_reduce_scatter(grid, GRID_DP, params_padded(params, w, grad));
    }
    if (params->position.sharding == SHARDING_NONE)
        grid_start_all_reduce(grid, GRID_DP, unit->grads);
    unit->is_reduced = true;
}

/* ---- FSDP: a unit is in one of two buffers while its layer runs. ---- */

static void start_gathering(struct params *params, struct grid *grid, struct unit *unit) {
    for (const struct weight *w = unit->weights; w < unit_end(unit); w++) {
        if (!w->is_dp_sharded) continue;
        OP(params->backend, convert, params_own_rows(params, w, w->value), w->local, unmasked);
        start_all_gather(params, grid, w);
    }
    params->in_flight.gathering = unit;
}

static void keep_own_grads(const struct params *params, const struct unit *unit) {
    for (struct weight *w = unit->weights; w < unit_end(unit); w++) {
        if (!w->is_dp_sharded || !w->trains) continue;
        const tensor sum = params_own_rows(params, w, w->grad);
        if (w->local_grad_is_stale)
            OP(params->backend, convert, w->local_grad, sum, unmasked);
        else
            OP(params->backend, add, w->local_grad, sum, unmasked);
        w->local_grad_is_stale = false;
    }
}

/* Waits for the collectives that began before the last layer, and only then starts to reduce that
 * layer's gradients. So each collective has a whole layer's time in which to finish. */
static void advance(struct params *params, struct grid *grid) {
    struct in_flight *flight = &params->in_flight;
    grid_wait_collectives(grid);
    if (flight->reducing) keep_own_grads(params, flight->reducing);
    if (flight->written) start_reducing(params, grid, flight->written);
    *flight = (struct in_flight){.reducing = flight->written};
}

void dp_unshard(struct params *params, struct grid *grid, struct unit *unit, enum unit_use use,
                struct unit *next) {
    if (!dp_is_fully_sharded(params)) return;
    const struct in_flight *flight = &params->in_flight;
    if ((use & USE_VALUES) && flight->gathering != unit) start_gathering(params, grid, unit);
    advance(params, grid);
    if (use & USE_GRADS) {
        if (flight->reducing && flight->reducing->buffer == unit->buffer) advance(params, grid);
        for (struct weight *w = unit->weights; w < unit_end(unit); w++)
            w->grad_is_stale |= w->is_dp_sharded;
    }
    if (next && next->buffer != unit->buffer) start_gathering(params, grid, next);
}

void dp_reduce_grads(struct params *params, struct grid *grid, struct unit *unit, bool is_last) {
    if (dp_is_fully_sharded(params))
        params->in_flight.written = unit;
    else if (is_last)
        start_reducing(params, grid, unit);
}

static void drain(struct params *params, struct grid *grid) {
    while (params->in_flight.written || params->in_flight.reducing) advance(params, grid);
}

void dp_begin_step(struct params *params, struct grid *grid) {
    drain(params, grid); /* Of a step that was dropped. */
    for (struct weight *w = params->weights; w < params->weights + params->weight_count; w++)
        w->grad_is_stale = w->local_grad_is_stale = true;
    for (int i = 0; i < (int)params->layers.count; i++) params->units[i].is_reduced = false;
}

void dp_end_step(struct params *params, struct grid *grid) {
    drain(params, grid);
    for (int i = 0; i < (int)params->layers.count && !dp_is_fully_sharded(params); i++)
        if (!params->units[i].is_reduced) start_reducing(params, grid, &params->units[i]);
    for (struct weight *w = params->weights; w < params->weights + params->weight_count; w++)
        if (w->trains && !params_is_large(params, w)) dp_grad(params, w);
    grid_start_all_reduce(grid, GRID_TP, params->partial_grads);
    grid_start_all_reduce(grid, GRID_DP, params->small_grads);
    grid_wait_collectives(grid);
}
