/* memory.c: where the parameters and their gradients lie. */
#include "param/params.h"

enum { ROOMS = 2 };

/* Norm scales and bias tables are read in the wide type. */
static bool is_multiplied(const struct weight *weight) {
    return weight->role != ROLE_BIAS && !weight->params->is_vector;
}

/* A whole matrix among slices: each model rank finds only a part of its gradient. */
static bool is_partial(const struct weight *weight) {
    return is_multiplied(weight) && !weight->params->is_split;
}

bool params_travels(const struct params *params, const struct weight *weight) {
    if (params->placement.sharding != SHARDING_NONE) return weight->is_sharded;
    return weight->role != ROLE_ADAPTER && is_multiplied(weight) && !is_partial(weight);
}

/* Between uses, only this rank's rows of it exist. */
static bool is_transient(const struct params *params, const struct weight *weight) {
    return weight->is_sharded && params->placement.sharding == SHARDING_PARAMETERS;
}

static int64_t stacked_rows(const struct weight *weight) {
    const int64_t rows = weight->param_count * weight->params->slice.rows.count;
    const bool is_vocabulary = weight->role == ROLE_EMBEDDING || weight->role == ROLE_HEAD;
    return is_vocabulary ? round_up(rows, PARAMS_WIDTH_MULTIPLE) : rows;
}

static int64_t holders(const struct params *params, const struct weight *weight) {
    return weight->is_sharded ? params->placement.dp_size : 1;
}

static struct range held_rows(const struct params *params, const struct weight *weight) {
    const int64_t each = divide_up(stacked_rows(weight), holders(params, weight));
    return (struct range){weight->is_sharded ? params->placement.dp_rank * each : 0, each};
}

tensor params_padded(const struct params *params, const struct weight *weight, tensor slices) {
    slices.rows = round_up(slices.rows, holders(params, weight));
    return slices;
}

tensor params_own_rows(const struct params *params, const struct weight *weight, tensor slices) {
    const struct range rows = held_rows(params, weight);
    return tensor_rows(params_padded(params, weight, slices), rows.first, rows.count);
}

static tensor take_slices(const struct params *params, const struct weight *weight,
                          struct arena *arena, enum dtype type) {
    const int64_t rows = stacked_rows(weight);
    const tensor padded = arena_tensor(arena, type, round_up(rows, holders(params, weight)),
                                       weight->params->slice.cols.count);
    return tensor_rows(padded, 0, rows);
}

static tensor take_held(const struct params *params, const struct weight *weight,
                        struct arena *arena, enum dtype type) {
    return arena_tensor(arena, type, held_rows(params, weight).count,
                        weight->params->slice.cols.count);
}

/* Sets the share of a weight's parameter number `index`, and returns its part of `held`. */
static tensor share_of(const struct params *params, const struct weight *weight, int index,
                       tensor held) {
    struct param *param = &weight->params[index];
    const struct range own = held_rows(params, weight), slice = param->slice.rows;
    const int64_t start = index * slice.count; /* Among the weight's rows. */
    const int64_t first = max_of(start, own.first);
    const int64_t count = min_of(start + slice.count, own.first + own.count) - first;
    param->share.rows =
        count > 0 ? (struct range){slice.first + first - start, count} : (struct range){0, 0};
    return tensor_rows(held, count > 0 ? first - own.first : 0, param->share.rows.count);
}

/* Transient weights of buckets with one room start at one place. */
static void lay_out_rooms(const struct params *params, struct arena *arena, bool grads) {
    for (int room = 0; room < ROOMS; room++) {
        const struct arena start = *arena;
        for (int b = 0; b < params->bucket_count; b++) {
            const struct bucket *bucket = &params->buckets[b];
            struct arena own = start;
            for (struct weight *w = bucket->weights; w < bucket_end(bucket); w++) {
                if (bucket->room != room || !is_transient(params, w)) continue;
                if (!grads) w->value = take_slices(params, w, &own, params->backend->compute);
                if (grads && w->trains)
                    w->grad = take_slices(params, w, &own, params->backend->accum);
            }
            if (own.used > arena->used) arena->used = own.used;
        }
    }
}

static void lay_out_value(const struct params *params, struct weight *weight, struct arena *arena) {
    const struct backend *backend = params->backend;
    const enum dtype read = is_multiplied(weight) ? backend->compute : backend->accum;
    const enum dtype held = weight->params->is_saved ? backend->accum : read;
    const bool stays = !is_transient(params, weight);
    if (stays) weight->value = take_slices(params, weight, arena, read);
    const tensor own = stays ? params_own_rows(params, weight, weight->value) : (tensor){0};
    weight->held = stays && held == read ? own : take_held(params, weight, arena, held);
    for (int i = 0; i < weight->param_count; i++) {
        struct param *param = &weight->params[i];
        param->master = share_of(params, weight, i, weight->held);
        if (stays && held != read) param->copy = share_of(params, weight, i, own);
    }
}

void params_forgo_masters(struct params *params) {
    for (int i = 0; i < params->count; i++) params->items[i].is_saved = false;
}

void params_lay_out_values(struct params *params, struct backend *backend, struct arena *arena) {
    params->backend = backend;
    for (int w = 0; w < params->weight_count; w++)
        lay_out_value(params, &params->weights[w], arena);
    lay_out_rooms(params, arena, false);
}

static void lay_out_grad(const struct params *params, struct weight *weight, struct arena *arena) {
    if (!weight->trains) return;
    if (is_transient(params, weight)) {
        weight->held_grad = take_held(params, weight, arena, params->backend->accum);
    } else {
        weight->grad = take_slices(params, weight, arena, params->backend->accum);
        weight->held_grad = params_own_rows(params, weight, weight->grad);
    }
    for (int i = 0; i < weight->param_count; i++)
        weight->params[i].grad = share_of(params, weight, i, weight->held_grad);
}

void params_lay_out_grads(struct params *params, struct arena *arena) {
    const enum dtype accum = params->backend->accum;
    for (struct bucket *b = params->buckets; b < params->buckets + params->bucket_count; b++) {
        const struct arena before = *arena;
        for (struct weight *w = b->weights; w < bucket_end(b); w++)
            if (params_travels(params, w)) lay_out_grad(params, w, arena);
        b->grads = arena_taken_since(arena, before, accum);
    }
    const struct arena before = *arena;
    struct weight *end = params->weights + params->weight_count;
    for (struct weight *w = params->weights; w < end; w++)
        if (is_partial(w)) lay_out_grad(params, w, arena);
    params->partial_grads = arena_taken_since(arena, before, accum);
    for (struct weight *w = params->weights; w < end; w++)
        if (!is_partial(w) && !params_travels(params, w)) lay_out_grad(params, w, arena);
    params->small_grads = arena_taken_since(arena, before, accum);
    lay_out_rooms(params, arena, true);
}
