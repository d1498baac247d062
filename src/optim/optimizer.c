#include "optim/optimizer.h"

#include "base/memory.h"
#include "param/data_parallel.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

enum { LEAST_FACTORED_SIDE = 128 };
static const double adafactor_decay_exponent = -0.8;
static const double clip_epsilon = 1e-6;

struct optimizer {
    const struct optimizer_settings *settings;
    struct params *params;
    struct grid *grid;
    /* The parameters that train: those sharded over both axes, then over TP alone, then the rest.
     * So one all-reduce over each axis completes their statistics. */
    struct param **members;
    struct update *updates;
    tensor *grads, *masters;
    int count, dp_count, tp_count;
    tensor factor_sums, dp_sums, tp_sums; /* Their row_sums and column_sums, as one row. */
    tensor squares, host_squares;
    int64_t next_number; /* The update for which row 1 of `squares` has measured the masters. */
};

/* Returns the count so far. */
static int enlist(struct optimizer *optimizer, bool over_dp, bool over_tp) {
    const struct params *params = optimizer->params;
    for (struct param *p = params->items; p < params->items + params->count; p++)
        if (p->trains && param_is_sharded(p, GRID_DP) == over_dp &&
            param_is_sharded(p, GRID_TP) == over_tp)
            optimizer->members[optimizer->count++] = p;
    return optimizer->count;
}

struct optimizer *optimizer_create(const struct optimizer_settings *settings, struct params *params,
                                   struct grid *grid) {
    const size_t most = (size_t)params->count;
    struct optimizer *optimizer = memory_new(1, sizeof *optimizer);
    *optimizer = (struct optimizer){
        .settings = settings,
        .params = params,
        .grid = grid,
        .members = memory_new(most, sizeof(struct param *)),
        .updates = memory_new(most, sizeof(struct update)),
        .grads = memory_new(most, sizeof(tensor)),
        .masters = memory_new(most, sizeof(tensor)),
    };
    optimizer->dp_count = enlist(optimizer, true, true);
    optimizer->tp_count = enlist(optimizer, false, true);
    enlist(optimizer, false, false);
    return optimizer;
}

void optimizer_destroy(struct optimizer *optimizer) {
    if (!optimizer) return;
    free(optimizer->members);
    free(optimizer->updates);
    free(optimizer->grads);
    free(optimizer->masters);
    free(optimizer);
}

static bool is_adafactor(const struct optimizer *optimizer) {
    return optimizer->settings->name == OPTIMIZER_ADAFACTOR;
}

static bool is_factored(const struct optimizer *optimizer, const struct param *param) {
    return is_adafactor(optimizer) && min_of(param->rows, param->cols) >= LEAST_FACTORED_SIDE;
}

static void lay_out_state(const struct optimizer *optimizer, struct param *param,
                          struct arena *arena) {
    const tensor shard = param->master;
    const bool factors = is_factored(optimizer, param);
    bool *has = param->has_state;
    has[SLOT_ROW] = has[SLOT_COLUMN] = factors;
    has[SLOT_V] = !factors;
    has[SLOT_M] = optimizer->settings->name == OPTIMIZER_ADAMW;
    if (has[SLOT_ROW]) param->state[SLOT_ROW] = arena_tensor(arena, shard.type, 1, param->rows);
    if (has[SLOT_COLUMN])
        param->state[SLOT_COLUMN] = arena_tensor(arena, shard.type, 1, param->cols);
    if (has[SLOT_V]) param->state[SLOT_V] = arena_tensor(arena, shard.type, shard.rows, shard.cols);
    if (has[SLOT_M]) param->state[SLOT_M] = arena_tensor(arena, shard.type, shard.rows, shard.cols);
}

static struct update update_of(const struct param *param) {
    return (struct update){
        .master = param->master,
        .value = param->copy,
        .grad = param->grad,
        .m = param->state[SLOT_M],
        .v = param->state[SLOT_V],
        .row = param->state[SLOT_ROW],
        .column = param->state[SLOT_COLUMN],
        .first_row = param->shard.rows.first,
        .first_col = param->shard.cols.first,
        .whole_count = param->rows * param->cols,
        .decays = param->usage != USED_AS_SCALARS,
    };
}

void optimizer_lay_out(struct optimizer *optimizer, struct arena *device, struct arena *pinned) {
    const int count = optimizer->count;
    const enum dtype accum = optimizer->params->backend->accum;
    for (int i = 0; i < count; i++) {
        struct param *param = optimizer->members[i];
        lay_out_state(optimizer, param, device);
        optimizer->updates[i] = update_of(param);
        optimizer->grads[i] = param->grad;
        optimizer->masters[i] = param->master;
    }
    const struct arena before_sums = *device;
    for (int i = 0; i < count; i++) {
        struct update *update = &optimizer->updates[i];
        update->row_sums = arena_tensor(device, accum, update->row.rows, update->row.cols);
        update->column_sums = arena_tensor(device, accum, update->column.rows, update->column.cols);
        optimizer->factor_sums = arena_taken_since(device, before_sums, accum);
        if (i < optimizer->dp_count) optimizer->dp_sums = optimizer->factor_sums;
        if (i < optimizer->tp_count) optimizer->tp_sums = optimizer->factor_sums;
    }
    optimizer->squares = arena_tensor(device, DTYPE_F64, 2, count);
    optimizer->host_squares = arena_tensor(pinned, DTYPE_F64, 1, count);
}

static void complete_squares(const struct optimizer *optimizer, tensor squares) {
    grid_all_reduce(optimizer->grid, GRID_TP, tensor_cols(squares, 0, optimizer->tp_count));
    grid_all_reduce(optimizer->grid, GRID_DP, tensor_cols(squares, 0, optimizer->dp_count));
}

static void fetch_squares(const struct optimizer *optimizer, tensor squares) {
    complete_squares(optimizer, squares);
    OP(optimizer->params->backend, download, optimizer->host_squares.data, squares.data,
       tensor_bytes(squares));
}

static void measure(const struct optimizer *optimizer, const tensor *tensors) {
    const tensor squares = tensor_rows(optimizer->squares, 0, 1);
    OP(optimizer->params->backend, sum_squares, squares, tensors, optimizer->count);
    fetch_squares(optimizer, squares);
}

/* Adafactor's sums come from the same pass over the gradients as their norm. */
void optimizer_measure_grads(struct optimizer *optimizer) {
    if (!is_adafactor(optimizer)) {
        measure(optimizer, optimizer->grads);
        return;
    }
    struct backend *backend = optimizer->params->backend;
    const tensor squares = tensor_rows(optimizer->squares, 0, 1);
    OP(backend, zero, optimizer->factor_sums);
    OP(backend, adafactor_sums, squares, optimizer->updates, optimizer->count);
    fetch_squares(optimizer, squares);
}

void optimizer_measure_weights(struct optimizer *optimizer) {
    measure(optimizer, optimizer->masters);
}

struct norm_report optimizer_report(const struct optimizer *optimizer) {
    const double *squares = optimizer->host_squares.data;
    struct norm_report report = {0};
    /* Past this, the sum of one of Adafactor's columns may have overflowed. */
    const double most = is_adafactor(optimizer) ? FLT_MAX / 2 : DBL_MAX;
    for (int i = 0; i < optimizer->count; i++) {
        const double square = squares[i] > most ? INFINITY : squares[i];
        report.norm += square;
        if (!isfinite(square) && report.not_finite++ == 0) report.first = optimizer->members[i];
    }
    report.norm = sqrt(report.norm);
    return report;
}

static void adafactor(struct optimizer *optimizer, struct update_rule rule, int64_t number) {
    rule.beta2 = 1 - pow((double)number, adafactor_decay_exponent);
    rule.scale_by_parameter = optimizer->settings->scale_by_parameter;
    struct backend *backend = optimizer->params->backend;
    const struct update *updates = optimizer->updates;
    const int count = optimizer->count;
    grid_all_reduce(optimizer->grid, GRID_TP, optimizer->tp_sums);
    grid_all_reduce(optimizer->grid, GRID_DP, optimizer->dp_sums);

    const tensor step_squares = tensor_rows(optimizer->squares, 0, 1);
    OP(backend, adafactor_moments, step_squares, updates, count, &rule);
    complete_squares(optimizer, step_squares);
    if (rule.scale_by_parameter) {
        /* Each step measures the masters for the next. A run that starts or resumes takes a step of
         * no size first, which adds in the same order and so finds the same bits. A dry run
         * stands for a later step. */
        if (number != optimizer->next_number && !backend->counts)
            OP(backend, adafactor_step, updates, count,
               &(struct update_rule){.grad_scale = rule.grad_scale}, optimizer->squares);
        complete_squares(optimizer, tensor_rows(optimizer->squares, 1, 1));
        optimizer->next_number = number + 1;
    }
    OP(backend, adafactor_step, updates, count, &rule, optimizer->squares);
}

static void adamw(const struct optimizer *optimizer, struct update_rule rule, int64_t number) {
    const struct optimizer_settings *settings = optimizer->settings;
    rule.beta1 = settings->betas.first;
    rule.beta2 = settings->betas.second;
    rule.epsilon = settings->epsilon;
    rule.correction1 = 1 - pow(rule.beta1, (double)number);
    rule.correction2 = 1 - pow(rule.beta2, (double)number);
    OP(optimizer->params->backend, adamw, optimizer->updates, optimizer->count, &rule);
}

void optimizer_update(struct optimizer *optimizer, double learning_rate, int64_t number,
                      double grad_norm, double loss_scale) {
    const struct optimizer_settings *settings = optimizer->settings;
    const double clip = settings->clip_norm;
    const struct update_rule rule = {
        .grad_scale = (clip > 0 ? fmin(1, clip / (grad_norm + clip_epsilon)) : 1) / loss_scale,
        .learning_rate = learning_rate,
        .weight_decay = settings->weight_decay,
    };
    if (is_adafactor(optimizer))
        adafactor(optimizer, rule, number);
    else
        adamw(optimizer, rule, number);
    dp_note_update(optimizer->params);
}
