/* memory.c: where the parameters and their gradients lie. */
#include "param/params.h"

enum { BUFFERS = 2 };

static bool is_partial(const struct weight *weight) {
    return weight->params->placement[GRID_TP] == PARTIAL;
}

bool params_is_large(const struct params *params, const struct weight *weight) {
    if (params->position.sharding != SHARDING_NONE) return weight->is_dp_sharded;
    const enum usage usage = weight->params->usage;
    return (usage == USED_AS_LINEAR || usage == USED_AS_LOOKUP) && !is_partial(weight);
}

/* Between uses, only this rank's rows of it exist. */
static bool is_transient(const struct params *params, const struct weight *weight) {
    return weight->is_dp_sharded && params->position.sharding == SHARDING_PARAMETERS;
}

static int64_t stacked_rows(const struct params *params, const struct weight *weight) {
    const int64_t rows = weight->param_count * weight->params->tp_shard.rows.count;
    const bool is_vocabulary =
        weight->params->part == PART_TABLE && weight->params->usage != USED_AS_ADAPTER;
    return is_vocabulary ? round_up(rows, params->vocab_multiple) : rows;
}

static int64_t owners(const struct params *params, const struct weight *weight) {
    return weight->is_dp_sharded ? params->position.dp_size : 1;
}

static bool is_head(const struct params *params, const struct weight *weight) {
    const struct layer_spec *last = &params->layers.items[params->layers.count - 1];
    return last->kind == LAYER_LM_HEAD && params_unit(params, last)->weights == weight;
}

/* The type in which ops read a weight. */
static enum dtype value_type(const struct params *params, const struct weight *weight) {
    const struct backend *backend = params->backend;
    const struct param *param = weight->params;
    if (param->usage == USED_AS_SCALARS) return backend->accum;
    const bool is_multiplied = param->part != PART_TABLE || is_head(params, weight);
    if (!params->is_for_inference || !is_multiplied) return backend->compute;
    /* These are small, and a router's rounding would send tokens to other experts. */
    const bool stays_wide = param->part == PART_ROUTER || param->usage == USED_AS_ADAPTER ||
                            param->usage == USED_ON_VECTORS;
    return backend->packed == DTYPE_INT8_PANELS && stays_wide ? DTYPE_F32_PANELS : backend->packed;
}

static struct range local_rows(const struct params *params, const struct weight *weight) {
    const int64_t each = round_up(divide_up(stacked_rows(params, weight), owners(params, weight)),
                                  dtype_is_panels(value_type(params, weight)) ? PANEL_ROWS : 1);
    return (struct range){weight->is_dp_sharded ? params->position.dp_rank * each : 0, each};
}

tensor params_padded(const struct params *params, const struct weight *weight, tensor tp_shards) {
    tp_shards.rows = local_rows(params, weight).count * owners(params, weight);
    return tp_shards;
}

tensor params_own_rows(const struct params *params, const struct weight *weight, tensor tp_shards) {
    const struct range rows = local_rows(params, weight);
    return tensor_rows(params_padded(params, weight, tp_shards), rows.first, rows.count);
}

static tensor take_rows(const struct weight *weight, struct arena *arena, enum dtype type,
                        int64_t rows) {
    const int64_t cols = weight->params->tp_shard.cols.count;
    if (!dtype_is_panels(type)) return arena_tensor(arena, type, rows, cols);
    tensor panels = panels_of(type, rows, cols);
    panels.data = arena_tensor(arena, type, rows, panels.stride).data;
    return panels;
}

static tensor take_tp_shards(const struct params *params, const struct weight *weight,
                             struct arena *arena, enum dtype type) {
    const int64_t padded = local_rows(params, weight).count * owners(params, weight);
    return tensor_rows(take_rows(weight, arena, type, padded), 0, stacked_rows(params, weight));
}

static tensor take_local(const struct params *params, const struct weight *weight,
                         struct arena *arena, enum dtype type) {
    return take_rows(weight, arena, type, local_rows(params, weight).count);
}

/* Sets the local shard of a weight's parameter number `index`, and returns its part of `local`. */
static tensor shard_of(const struct params *params, const struct weight *weight, int index,
                       tensor local) {
    struct param *param = &weight->params[index];
    const struct range own = local_rows(params, weight), tp_shard = param->tp_shard.rows;
    const int64_t start = index * tp_shard.count; /* Among the weight's rows. */
    const int64_t first = max_of(start, own.first);
    const int64_t count = min_of(start + tp_shard.count, own.first + own.count) - first;
    param->shard.rows =
        count > 0 ? (struct range){tp_shard.first + first - start, count} : (struct range){0, 0};
    const int64_t place = count > 0 ? first - own.first : 0;
    if (!dtype_is_panels(local.type)) return tensor_rows(local, place, param->shard.rows.count);
    param->first_packed_row = place;
    return local;
}

/* The transient weights of all units that use one buffer start at the same address. */
static void lay_out_buffers(const struct params *params, struct arena *arena, bool grads) {
    for (int buffer = 0; buffer < BUFFERS; buffer++) {
        const struct arena start = *arena;
        for (int b = 0; b < (int)params->layers.count; b++) {
            const struct unit *unit = &params->units[b];
            struct arena own = start;
            for (struct weight *w = unit->weights; w < unit_end(unit); w++) {
                if (unit->buffer != buffer || !is_transient(params, w)) continue;
                if (!grads) w->value = take_tp_shards(params, w, &own, value_type(params, w));
                if (grads && w->trains)
                    w->grad = take_tp_shards(params, w, &own, params->backend->accum);
            }
            if (own.used > arena->used) arena->used = own.used;
        }
    }
}

static void lay_out_value(const struct params *params, struct weight *weight, struct arena *arena) {
    const struct backend *backend = params->backend;
    const enum dtype read = value_type(params, weight);
    const enum dtype local = weight->params->is_saved ? backend->accum : read;
    const bool stays = !is_transient(params, weight);
    if (stays) weight->value = take_tp_shards(params, weight, arena, read);
    const tensor own = stays ? params_own_rows(params, weight, weight->value) : (tensor){0};
    weight->local = stays && local == read ? own : take_local(params, weight, arena, local);
    for (int i = 0; i < weight->param_count; i++) {
        struct param *param = &weight->params[i];
        param->master = shard_of(params, weight, i, weight->local);
        if (stays && local != read) param->copy = shard_of(params, weight, i, own);
    }
}

void params_forgo_masters(struct params *params) {
    for (int i = 0; i < params->count; i++) params->items[i].is_saved = false;
    params->is_for_inference = true;
}

void params_lay_out_values(struct params *params, struct backend *backend, struct arena *arena) {
    params->backend = backend;
    for (int w = 0; w < params->weight_count; w++)
        lay_out_value(params, &params->weights[w], arena);
    lay_out_buffers(params, arena, false);
}

static void lay_out_grad(const struct params *params, struct weight *weight, struct arena *arena) {
    if (!weight->trains) return;
    if (is_transient(params, weight)) {
        weight->local_grad = take_local(params, weight, arena, params->backend->accum);
    } else {
        weight->grad = take_tp_shards(params, weight, arena, params->backend->accum);
        weight->local_grad = params_own_rows(params, weight, weight->grad);
    }
    for (int i = 0; i < weight->param_count; i++)
        weight->params[i].grad = shard_of(params, weight, i, weight->local_grad);
}

void params_lay_out_grads(struct params *params, struct arena *arena) {
    const enum dtype accum = params->backend->accum;
    const struct arena before_large = *arena;
    for (struct unit *b = params->units; b < params->units + params->layers.count; b++) {
        const struct arena before = *arena;
        for (struct weight *w = b->weights; w < unit_end(b); w++)
            if (params_is_large(params, w)) lay_out_grad(params, w, arena);
        b->grads = arena_taken_since(arena, before, accum);
    }
    params->wired_grads = arena_taken_since(arena, before_large, accum);
    const struct arena before = *arena;
    struct weight *end = params->weights + params->weight_count;
    for (struct weight *w = params->weights; w < end; w++)
        if (is_partial(w)) lay_out_grad(params, w, arena);
    params->partial_grads = arena_taken_since(arena, before, accum);
    for (struct weight *w = params->weights; w < end; w++)
        if (!is_partial(w) && !params_is_large(params, w)) lay_out_grad(params, w, arena);
    params->small_grads = arena_taken_since(arena, before, accum);
    const struct arena before_buffers = *arena;
    lay_out_buffers(params, arena, true);
    if (params->position.sharding == SHARDING_PARAMETERS)
        params->wired_grads = arena_taken_since(arena, before_buffers, accum);
    if (params->narrows_grads)
        params->wire = arena_tensor(arena, params->backend->compute, 1, params->wired_grads.cols);
}
