/* memory.c: where the parameters and their gradients lie. */
#include "param/params.h"

static bool is_vocabulary(enum role role) { return role == ROLE_EMBEDDING || role == ROLE_HEAD; }

/* Norm scales and bias tables are read in the wide type. */
static bool is_multiplied(const struct params *params, const struct weight *weight) {
    return weight->role != ROLE_BIAS && !params->items[weight->first_param].is_vector;
}

static tensor take_stacked(const struct params *params, const struct weight *weight,
                           struct arena *arena, enum dtype type) {
    const struct block share = params->items[weight->first_param].share;
    const int64_t rows = weight->param_count * share.rows.count;
    return arena_tensor(arena, type,
                        is_vocabulary(weight->role) ? round_up(rows, PARAMS_WIDTH_MULTIPLE) : rows,
                        share.cols.count);
}

static tensor part_of(tensor stacked, const struct param *param, int index) {
    return tensor_rows(stacked, index * param->share.rows.count, param->share.rows.count);
}

static void lay_out_values(const struct params *params, struct weight *weight,
                           struct arena *arena) {
    const struct backend *backend = params->backend;
    const tensor master = take_stacked(params, weight, arena, backend->wide);
    const bool needs_copy = backend->compute != backend->wide && is_multiplied(params, weight);
    weight->value = needs_copy ? take_stacked(params, weight, arena, backend->compute) : master;
    for (int i = 0; i < weight->param_count; i++) {
        struct param *param = &params->items[weight->first_param + i];
        param->master = part_of(master, param, i);
        param->value = part_of(weight->value, param, i);
    }
}

static void lay_out_grads(struct params *params, struct arena *arena) {
    const enum dtype wide = params->backend->wide;
    const struct arena before = *arena;
    for (int w = 0; w < params->weight_count; w++) {
        struct weight *weight = &params->weights[w];
        weight->grad = take_stacked(params, weight, arena, wide);
        for (int i = 0; i < weight->param_count; i++) {
            struct param *param = &params->items[weight->first_param + i];
            param->grad = part_of(weight->grad, param, i);
        }
    }
    params->grads = arena_taken_since(arena, before, wide);
}

void params_lay_out(struct params *params, struct backend *backend, struct arena *arena,
                    bool training) {
    params->backend = backend;
    for (int w = 0; w < params->weight_count; w++)
        lay_out_values(params, &params->weights[w], arena);
    if (training) lay_out_grads(params, arena);
}

void params_refresh(const struct params *params) {
    for (int i = 0; i < params->count; i++) {
        const struct param *param = &params->items[i];
        if (param->value.data != param->master.data)
            OP(params->backend, convert, param->value, param->master, (struct mask){0});
    }
}

void params_forget_grads(struct params *params) {
    for (int w = 0; w < params->weight_count; w++) params->weights[w].grad_is_stale = true;
}

tensor params_grad(const struct params *params, struct weight *weight) {
    if (weight->grad_is_stale) OP(params->backend, zero, weight->grad);
    weight->grad_is_stale = false;
    return weight->grad;
}
