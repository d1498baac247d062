/* optimizers.c: AdamW and Adafactor. */
#include "backend/reference/reference.h"

#include <math.h>

void reference_sum_squares(struct backend *backend, tensor squares, const tensor *tensors,
                           int count) {
    (void)backend;
    for (int i = 0; i < count; i++) {
        double sum = 0;
        for (int64_t r = 0; r < tensors[i].rows; r++)
            for (int64_t c = 0; c < tensors[i].cols; c++)
                sum += square(tensor_get(tensors[i], r, c));
        tensor_set(squares, 0, i, sum);
    }
}

static double gradient(const struct update *u, const struct update_rule *rule, int64_t r,
                       int64_t c) {
    return rule->grad_scale * tensor_get(u->grad, r, c);
}

/* Moves an element of a running mean towards `target` by 1 - beta, and returns it. */
static double move_towards(tensor mean, int64_t r, int64_t c, double target, double beta) {
    const double moved = beta * tensor_get(mean, r, c) + (1 - beta) * target;
    tensor_set(mean, r, c, moved);
    return moved;
}

static void take_step(const struct update *u, const struct update_rule *rule, int64_t r, int64_t c,
                      double step) {
    const double kept = u->decays ? 1 - rule->learning_rate * rule->weight_decay : 1;
    tensor_set(u->master, r, c, kept * tensor_get(u->master, r, c) - rule->learning_rate * step);
    if (!tensor_is_empty(u->value)) tensor_set(u->value, r, c, tensor_get(u->master, r, c));
}

void reference_adamw(struct backend *backend, const struct update *updates, int count,
                     const struct update_rule *rule) {
    (void)backend;
    for (int i = 0; i < count; i++) {
        const struct update *u = &updates[i];
        for (int64_t r = 0; r < u->grad.rows; r++)
            for (int64_t c = 0; c < u->grad.cols; c++) {
                const double g = gradient(u, rule, r, c);
                const double m = move_towards(u->m, r, c, g, rule->beta1) / rule->correction1;
                const double v = move_towards(u->v, r, c, g * g, rule->beta2) / rule->correction2;
                take_step(u, rule, r, c, m / (sqrt(v) + rule->epsilon));
            }
    }
}

/* ---- Adafactor ---- */

static bool is_factored(const struct update *u) { return !tensor_is_empty(u->row); }

static void sum_rows_and_columns(const struct update *u) {
    for (int64_t r = 0; r < u->grad.rows; r++) {
        double sum = 0;
        for (int64_t c = 0; c < u->grad.cols; c++) sum += square(tensor_get(u->grad, r, c));
        tensor_set(u->row_sums, 0, u->first_row + r, sum);
    }
    for (int64_t c = 0; c < u->grad.cols; c++) {
        double sum = 0;
        for (int64_t r = 0; r < u->grad.rows; r++) sum += square(tensor_get(u->grad, r, c));
        tensor_set(u->column_sums, 0, u->first_col + c, sum);
    }
}

void reference_adafactor_sums(struct backend *backend, tensor squares, const struct update *updates,
                              int count) {
    for (int i = 0; i < count; i++) {
        reference_sum_squares(backend, tensor_cols(squares, i, 1), &updates[i].grad, 1);
        if (is_factored(&updates[i])) sum_rows_and_columns(&updates[i]);
    }
}

static void move_factor(tensor factor, tensor sums, int64_t terms, const struct update_rule *rule) {
    for (int64_t i = 0; i < factor.cols; i++) {
        const double mean = square(rule->grad_scale) * tensor_get(sums, 0, i) / (double)terms;
        move_towards(factor, 0, i, mean + ADAFACTOR_FLOOR, rule->beta2);
    }
}

static void move_moments(const struct update *u, const struct update_rule *rule) {
    if (is_factored(u)) {
        move_factor(u->row, u->row_sums, u->column.cols, rule);
        move_factor(u->column, u->column_sums, u->row.cols, rule);
        return;
    }
    for (int64_t r = 0; r < u->grad.rows; r++)
        for (int64_t c = 0; c < u->grad.cols; c++)
            move_towards(u->v, r, c, square(gradient(u, rule, r, c)) + ADAFACTOR_FLOOR,
                         rule->beta2);
}

static double mean_of_row(const struct update *u) {
    double mean = 0;
    for (int64_t i = 0; i < tensor_count(u->row); i++)
        mean += tensor_get(u->row, 0, i) / (double)u->row.cols;
    return mean;
}

/* An element of U. */
static double direction(const struct update *u, const struct update_rule *rule, double row_mean,
                        int64_t r, int64_t c) {
    const double g = gradient(u, rule, r, c);
    if (!is_factored(u)) return g / sqrt(tensor_get(u->v, r, c));
    return g / sqrt(tensor_get(u->row, 0, u->first_row + r) / row_mean) /
           sqrt(tensor_get(u->column, 0, u->first_col + c));
}

void reference_adafactor_moments(struct backend *backend, tensor squares,
                                 const struct update *updates, int count,
                                 const struct update_rule *rule) {
    (void)backend;
    for (int i = 0; i < count; i++) {
        const struct update *u = &updates[i];
        move_moments(u, rule);
        const double row_mean = mean_of_row(u);
        double sum = 0;
        for (int64_t r = 0; r < u->grad.rows; r++)
            for (int64_t c = 0; c < u->grad.cols; c++)
                sum += square(direction(u, rule, row_mean, r, c));
        tensor_set(squares, 0, i, sum);
    }
}

/* a / max(1, rms(U)) */
static double step_size(const struct update *u, const struct update_rule *rule, tensor squares,
                        int index) {
    const double count = (double)u->whole_count;
    const double clip = fmax(1, sqrt(tensor_get(squares, 0, index) / count));
    if (!rule->scale_by_parameter) return 1 / clip;
    return fmax(ADAFACTOR_LEAST_SCALE, sqrt(tensor_get(squares, 1, index) / count)) / clip;
}

void reference_adafactor_step(struct backend *backend, const struct update *updates, int count,
                              const struct update_rule *rule, tensor squares) {
    for (int i = 0; i < count; i++) {
        const struct update *u = &updates[i];
        const double row_mean = mean_of_row(u);
        const double size = step_size(u, rule, squares, i);
        for (int64_t r = 0; r < u->grad.rows; r++)
            for (int64_t c = 0; c < u->grad.cols; c++)
                take_step(u, rule, r, c, size * direction(u, rule, row_mean, r, c));
        reference_sum_squares(backend, tensor_cols(tensor_rows(squares, 1, 1), i, 1), &u->master,
                              1);
    }
}
