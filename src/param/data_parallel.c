#include "param/data_parallel.h"

/* A ring of 64 GPUs spends a third as long on its latency as on a group of this size. */
enum { GROUP_BYTES = 128 << 20 };
/* All-gathers in flight beyond the one in use. NCCL begins kernels in the order of the calls, so a
 * TP collective would wait for all of them but the last. */
enum { GROUPS_AHEAD = 16, GROUPS_AHEAD_OF_TP = 1 };

static const struct mask unmasked;

static struct unit *units_end(const struct params *params) {
    return params->units + params->layers.count;
}

/* Nothing overlaps a step's first all-gather or its last reduction, so groups shrink towards that
 * end of the model. `beyond` is the bytes between the group and that end. */
static bool fills_group(int64_t bytes, int64_t beyond) {
    return bytes > 0 && bytes >= min_of(GROUP_BYTES, beyond / 4);
}

static void start_all_gather(const struct params *params, struct grid *grid,
                             const struct weight *weight) {
    const tensor all = params_padded(params, weight, weight->value);
    grid_start_all_gather(grid, GRID_DP, dtype_is_panels(all.type) ? panels_words(all) : all);
}

/* ---- ZeRO-1: new values arrive in the order of the forward pass. ---- */

static bool is_gathered(const struct weight *weight) {
    return weight->is_dp_sharded && weight->trains;
}

static int64_t gathered_bytes(const struct unit *unit) {
    int64_t bytes = 0;
    for (const struct weight *w = unit->weights; w < unit_end(unit); w++)
        if (is_gathered(w)) bytes += (int64_t)tensor_bytes(w->value);
    return bytes;
}

static struct unit *first_stale(const struct params *params) {
    return units_end(params) - params->stale_units;
}

static void gather_next_group(struct params *params, struct grid *grid) {
    struct unit *first = first_stale(params), *unit = params->units;
    int64_t before = 0;
    for (; unit < first && before / 4 < GROUP_BYTES; unit++) before += gathered_bytes(unit);
    grid_begin_group(grid);
    for (int64_t bytes = 0; params->stale_units && !fills_group(bytes, before);) {
        unit = first_stale(params);
        for (const struct weight *w = unit->weights; w < unit_end(unit); w++)
            if (is_gathered(w)) start_all_gather(params, grid, w);
        bytes += gathered_bytes(unit);
        params->stale_units--;
    }
    grid_end_group(grid);
    for (unit = first; unit < first_stale(params); unit++)
        unit->gather_mark = grid_mark(grid, GRID_DP);
}

static void wait_for_values(struct params *params, struct grid *grid, const struct unit *unit) {
    REQUIRE(params->is_in_step || !params->stale_units);
    const int64_t ahead = params->position.tp_size > 1 ? GROUPS_AHEAD_OF_TP : GROUPS_AHEAD;
    while (params->stale_units &&
           (first_stale(params) <= unit || grid_mark(grid, GRID_DP) < unit->gather_mark + ahead))
        gather_next_group(params, grid);
    grid_wait_mark(grid, GRID_DP, unit->gather_mark);
}

void dp_note_update(struct params *params) {
    if (params->position.sharding == SHARDING_OPTIMIZER)
        params->stale_units = (int)params->layers.count;
}

void dp_complete_update(struct params *params, struct grid *grid) {
    while (params->stale_units) gather_next_group(params, grid);
    grid_wait_collectives(grid, GRID_DP);
}

void dp_refresh(struct params *params, struct grid *grid) {
    for (const struct param *p = params->items; p < params->items + params->count; p++)
        if (!tensor_is_empty(p->copy)) OP(params->backend, convert, p->copy, p->master, unmasked);
    if (params->position.sharding != SHARDING_OPTIMIZER) return;
    for (const struct weight *w = params->weights; w < params->weights + params->weight_count; w++)
        if (w->is_dp_sharded) start_all_gather(params, grid, w);
    params->stale_units = 0;
    grid_wait_collectives(grid, GRID_DP);
}

/* ---- Gradients ---- */

tensor dp_grad(const struct params *params, struct weight *weight) {
    if (weight->grad_is_stale) OP(params->backend, zero, weight->grad);
    weight->grad_is_stale = false;
    return weight->grad;
}

/* What travels for a part of the large gradients. */
static tensor on_wire(const struct params *params, tensor grad) {
    if (!params->narrows_grads) return grad;
    const size_t offset = (uintptr_t)grad.data - (uintptr_t)params->wired_grads.data;
    const tensor wire = tensor_cols(params->wire, (int64_t)(offset / dtype_size(grad.type)), 0);
    return tensor_of(wire.data, wire.type, grad.rows, grad.cols);
}

/* Under SHARDING_NONE it only readies them, since neighbouring units share an all-reduce. */
static void send_grads(const struct params *params, struct grid *grid, const struct unit *unit) {
    for (struct weight *w = unit->weights; w < unit_end(unit); w++) {
        if (!w->trains || !params_is_large(params, w)) continue;
        const tensor grad = dp_grad(params, w), wire = on_wire(params, grad);
        if (params->narrows_grads) OP(params->backend, convert, wire, grad, unmasked);
        if (w->is_dp_sharded)
            grid_start_reduce_scatter(grid, GRID_DP, params_padded(params, w, wire));
    }
}

static void receive_grads(const struct params *params, const struct unit *unit) {
    for (struct weight *w = unit->weights; params->narrows_grads && w < unit_end(unit); w++) {
        if (!w->trains || !params_is_large(params, w)) continue;
        const tensor own = params_own_rows(params, w, w->grad);
        OP(params->backend, convert, own, on_wire(params, own), unmasked);
    }
}

/* The units' gradients lie one after another, in the units' order. */
static void all_reduce_written(const struct params *params, struct grid *grid) {
    for (const struct unit *unit = params->units; unit < units_end(params);) {
        const tensor first = unit->grads;
        int64_t count = 0;
        for (; unit < units_end(params) && (unit->stage == GRADS_WRITTEN || !unit->grads.cols);
             unit++)
            count += unit->grads.cols;
        grid_start_all_reduce(grid, GRID_DP,
                              on_wire(params, tensor_of(first.data, first.type, 1, count)));
        if (unit < units_end(params)) unit++;
    }
}

static void send_written(struct params *params, struct grid *grid) {
    grid_begin_group(grid);
    for (const struct unit *unit = params->units; unit < units_end(params); unit++)
        if (unit->stage == GRADS_WRITTEN) send_grads(params, grid, unit);
    if (params->position.sharding == SHARDING_NONE) all_reduce_written(params, grid);
    grid_end_group(grid);
    for (struct unit *unit = params->units; unit < units_end(params); unit++)
        if (unit->stage == GRADS_WRITTEN) unit->stage = GRADS_SENT;
    params->grad_bytes.written = 0;
}

static void note_written(struct params *params, struct unit *unit) {
    unit->stage = GRADS_WRITTEN;
    params->grad_bytes.open -= (int64_t)tensor_bytes(unit->grads);
    params->grad_bytes.written += (int64_t)tensor_bytes(unit->grads);
}

/* ---- FSDP: a unit is a group, and is in one of two buffers while its layer runs. ---- */

static void start_gathering(struct params *params, struct grid *grid, struct unit *unit) {
    grid_begin_group(grid);
    for (const struct weight *w = unit->weights; w < unit_end(unit); w++) {
        if (!w->is_dp_sharded) continue;
        const tensor own = params_own_rows(params, w, w->value);
        if (dtype_is_panels(own.type))
            OP(params->backend, upload, own.data, w->local.data, tensor_bytes(panels_words(own)));
        else
            OP(params->backend, convert, own, w->local, unmasked);
        start_all_gather(params, grid, w);
    }
    grid_end_group(grid);
    params->in_flight.gathering = unit;
}

static void keep_own_grads(const struct params *params, const struct unit *unit) {
    receive_grads(params, unit);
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
    grid_wait_collectives(grid, GRID_DP);
    if (flight->reducing) keep_own_grads(params, flight->reducing);
    grid_begin_group(grid);
    if (flight->written) send_grads(params, grid, flight->written);
    grid_end_group(grid);
    *flight = (struct in_flight){.reducing = flight->written};
}

static void drain(struct params *params, struct grid *grid) {
    while (params->in_flight.written || params->in_flight.reducing) advance(params, grid);
}

/* ---- A step ---- */

void dp_unshard(struct params *params, struct grid *grid, struct unit *unit, enum unit_use use,
                struct unit *next) {
    if (params->position.sharding == SHARDING_OPTIMIZER) wait_for_values(params, grid, unit);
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
    if (dp_is_fully_sharded(params)) {
        params->in_flight.written = unit;
    } else if (is_last) {
        note_written(params, unit);
        if (fills_group(params->grad_bytes.written, params->grad_bytes.open))
            send_written(params, grid);
    }
}

void dp_begin_step(struct params *params, struct grid *grid) {
    drain(params, grid); /* Of a step that was dropped. */
    for (struct weight *w = params->weights; w < params->weights + params->weight_count; w++)
        w->grad_is_stale = w->local_grad_is_stale = true;
    params->grad_bytes.open = 0;
    for (struct unit *unit = params->units; unit < units_end(params); unit++) {
        unit->stage = GRADS_OPEN;
        params->grad_bytes.open += (int64_t)tensor_bytes(unit->grads);
    }
    params->is_in_step = true;
}

void dp_end_step(struct params *params, struct grid *grid) {
    const bool keeps_all_grads = !dp_is_fully_sharded(params);
    drain(params, grid);
    for (struct unit *unit = params->units; keeps_all_grads && unit < units_end(params); unit++)
        if (unit->stage == GRADS_OPEN) note_written(params, unit);
    send_written(params, grid);
    for (struct weight *w = params->weights; w < params->weights + params->weight_count; w++)
        if (w->trains && !params_is_large(params, w)) dp_grad(params, w);
    grid_all_reduce(grid, GRID_TP, params->partial_grads); /* They are among the small ones. */
    grid_all_reduce(grid, GRID_DP, params->small_grads);
    for (struct unit *unit = params->units; keeps_all_grads && unit < units_end(params); unit++)
        receive_grads(params, unit);
    params->is_in_step = false;
}
