/* optimizers.h: norms of gradients, AdamW and Adafactor. Threads share one parameter at a time. */
#pragma once
#include "backend/cpu/vector/span.h"

enum {
    FLOAT_SUM_TERMS = 2048, /* Longer sums go on in double. */
    COLUMN_SLAB = 4096,     /* Columns whose sums each part keeps at a time. */
};

/* Each part's column sums, or its one total. */
static int64_t optimizer_scratch(const struct backend *backend) {
    return (int64_t)cpu_most_parts(backend) * COLUMN_SLAB;
}

static double *part_totals(const struct backend *backend) {
    return (double *)(void *)cpu_scratch(backend, optimizer_scratch(backend));
}

static double add_totals(const double *totals, int parts) {
    double sum = 0;
    for (int part = 0; part < parts; part++) sum += totals[part];
    return sum;
}

INLINE struct span accum_span(tensor x, int64_t first, int64_t count) {
    return floats_at(floats_of(x, 0) + first, count);
}

struct squares_job {
    tensor x;
    double *totals;
};

static void square_elements(const void *context, struct part part) {
    const struct squares_job *job = context;
    double total = 0;
    for (int64_t first = part.first; first < part.end; first += FLOAT_SUM_TERMS) {
        const struct span x = accum_span(job->x, first, min_of(FLOAT_SUM_TERMS, part.end - first));
        vec sum = {0};
        FOR_VECTORS(i, x.count) {
            const vec value = load(x, i);
            sum = multiply_add(value, value, sum);
        }
        total += sum_of(sum);
    }
    job->totals[part.index] = total;
}

static void sum_squares(struct backend *backend, tensor squares, const tensor *tensors, int count) {
    for (int i = 0; i < count; i++) {
        const struct squares_job job = {tensors[i], part_totals(backend)};
        const int parts = cpu_split(backend, tensor_count(job.x), 1, square_elements, &job);
        tensor_set(squares, 0, i, add_totals(job.totals, parts));
    }
}

/* ---- What both optimizers share ---- */

struct update_job {
    const struct update *u;
    const struct update_rule *rule;
    double *totals;     /* Each part's sum of squares. */
    float *column_sums; /* Each part's, for the columns in `slab`. */
    struct range slab;
    float row_mean, step_size;
};

/* Some of a parameter's weights, and how a step changes them. */
struct weights {
    struct span master, value;
    float decay;
};

INLINE struct weights weights_of(const struct update_job *job, int64_t first, int64_t count) {
    const struct update *u = job->u;
    const struct span none = {0};
    return (struct weights){accum_span(u->master, first, count),
                            tensor_is_empty(u->value) ? none : span_in(u->value, 0, first, count),
                            u->decays ? (float)(job->rule->learning_rate * job->rule->weight_decay)
                                      : 0};
}

/* The decay joins the step first: 1 - decay would round away most of a small one. */
INLINE vec subtract_step(struct weights w, int64_t i, vec step) {
    const vec before = load(w.master, i),
              after = before - multiply_add(before, splat(w.decay), step);
    store(w.master, i, after);
    if (w.value.count) store(w.value, i, after);
    return after;
}

/* Moves a running mean towards `target` by 1 - beta, and returns it. */
INLINE vec move_mean(struct span mean, int64_t i, vec target, double beta) {
    const vec moved = multiply_add(load(mean, i), splat((float)beta), target * (float)(1 - beta));
    store(mean, i, moved);
    return moved;
}

/* ---- AdamW ---- */

static void adamw_elements(const void *context, struct part part) {
    const struct update_job *job = context;
    const struct update_rule rule = *job->rule;
    const int64_t count = part.end - part.first;
    const struct weights weights = weights_of(job, part.first, count);
    const struct span grad = accum_span(job->u->grad, part.first, count);
    const struct span m = accum_span(job->u->m, part.first, count);
    const struct span v = accum_span(job->u->v, part.first, count);
    const float rate = (float)(rule.learning_rate / rule.correction1);
    const vec unbias = splat((float)(1 / sqrt(rule.correction2)));
    FOR_VECTORS(i, count) {
        const vec g = load(grad, i) * (float)rule.grad_scale;
        const vec mean = move_mean(m, i, g, rule.beta1),
                  size = root(move_mean(v, i, g * g, rule.beta2));
        subtract_step(weights, i,
                      rate * mean / multiply_add(size, unbias, splat((float)rule.epsilon)));
    }
}

static void adamw(struct backend *backend, const struct update *updates, int count,
                  const struct update_rule *rule) {
    for (int i = 0; i < count; i++) {
        const struct update_job job = {.u = &updates[i], .rule = rule};
        cpu_split(backend, tensor_count(updates[i].grad), 1, adamw_elements, &job);
    }
}

/* ---- Adafactor ---- */

static bool is_factored(const struct update *u) { return !tensor_is_empty(u->row); }

static struct span column_sums_of(const struct update_job *job, int64_t part) {
    return floats_at(job->column_sums + part * COLUMN_SLAB, job->slab.count);
}

static void sum_slab_rows(const void *context, struct part part) {
    const struct update_job *job = context;
    const struct update *u = job->u;
    const struct span columns = column_sums_of(job, part.index);
    clear_span(columns);
    for (int64_t r = part.first; r < part.end; r++) {
        const struct span grad =
            accum_span(u->grad, r * u->grad.cols + job->slab.first, columns.count);
        vec sum = {0};
        FOR_VECTORS(i, grad.count) {
            const vec g = load(grad, i);
            store(columns, i, multiply_add(g, g, load(columns, i)));
            sum = multiply_add(g, g, sum);
        }
        floats_of(u->row_sums, 0)[u->first_row + r] += sum_of(sum);
    }
}

static void sum_rows_and_columns(struct backend *backend, struct update_job job) {
    const struct update *u = job.u;
    clear_span(accum_span(u->row_sums, u->first_row, u->grad.rows));
    for (int64_t first = 0; first < u->grad.cols; first += COLUMN_SLAB) {
        job.slab = (struct range){first, min_of(COLUMN_SLAB, u->grad.cols - first)};
        const int parts = cpu_split(backend, u->grad.rows, job.slab.count, sum_slab_rows, &job);
        const struct span sums = accum_span(u->column_sums, u->first_col + first, job.slab.count);
        clear_span(sums);
        for (int part = 0; part < parts; part++) add_span(sums, column_sums_of(&job, part));
    }
}

static double total_of(tensor x, int64_t first, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += floats_of(x, 0)[first + i];
    return sum;
}

static void adafactor_sums(struct backend *backend, tensor squares, const struct update *updates,
                           int count) {
    struct update_job job = {.column_sums = cpu_scratch(backend, optimizer_scratch(backend))};
    for (int i = 0; i < count; i++) {
        const struct update *u = job.u = &updates[i];
        if (is_factored(u)) {
            sum_rows_and_columns(backend, job);
            tensor_set(squares, 0, i, total_of(u->row_sums, u->first_row, u->grad.rows));
        } else {
            sum_squares(backend, tensor_cols(squares, i, 1), &u->grad, 1);
        }
    }
}

static void move_factor(tensor factor, tensor sums, int64_t terms, const struct update_rule *rule) {
    const struct span means = row_of(factor, 0), totals = row_of(sums, 0);
    const float scale = (float)rule->grad_scale; /* Its square could underflow. */
    FOR_VECTORS(i, means.count) {
        const vec mean = load(totals, i) * scale * scale / (float)terms;
        move_mean(means, i, mean + (float)ADAFACTOR_FLOOR, rule->beta2);
    }
}

static float mean_of_row(const struct update *u) {
    return is_factored(u) ? (float)(total_of(u->row, 0, u->row.cols) / (double)u->row.cols) : 1;
}

/* One row of U = grad scale / sqrt(moments), where the moments are `column` or a row of `v`. */
struct direction {
    struct span grad, moments;
    float scale;
};

INLINE struct direction direction_of(const struct update_job *job, int64_t r) {
    const struct update *u = job->u;
    const int64_t cols = u->grad.cols;
    const struct span grad = accum_span(u->grad, r * cols, cols);
    if (!is_factored(u))
        return (struct direction){grad, accum_span(u->v, r * cols, cols),
                                  (float)job->rule->grad_scale};
    const double row = floats_of(u->row, 0)[u->first_row + r];
    return (struct direction){grad, accum_span(u->column, u->first_col, cols),
                              (float)(job->rule->grad_scale / sqrt(row / job->row_mean))};
}

INLINE vec direction_at(struct direction d, int64_t i) {
    return load(d.grad, i) * d.scale / root(load_or(d.moments, i, 1));
}

static void measure_rows(const void *context, struct part part) {
    const struct update_job *job = context;
    const bool factored = is_factored(job->u);
    const double beta = job->rule->beta2;
    double total = 0;
    for (int64_t r = part.first; r < part.end; r++) {
        const struct direction d = direction_of(job, r);
        vec sum = {0};
        FOR_VECTORS(i, d.grad.count) {
            if (!factored) {
                const vec g = load(d.grad, i) * d.scale;
                move_mean(d.moments, i, g * g + (float)ADAFACTOR_FLOOR, beta);
            }
            const vec x = direction_at(d, i);
            sum = multiply_add(x, x, sum);
        }
        total += sum_of(sum);
    }
    job->totals[part.index] = total;
}

static void adafactor_moments(struct backend *backend, tensor squares, const struct update *updates,
                              int count, const struct update_rule *rule) {
    for (int i = 0; i < count; i++) {
        const struct update *u = &updates[i];
        if (is_factored(u)) {
            move_factor(u->row, u->row_sums, u->column.cols, rule);
            move_factor(u->column, u->column_sums, u->row.cols, rule);
        }
        const struct update_job job = {
            .u = u, .rule = rule, .totals = part_totals(backend), .row_mean = mean_of_row(u)};
        const int64_t rows = u->grad.cols ? u->grad.rows : 0;
        const int parts = cpu_split(backend, rows, u->grad.cols, measure_rows, &job);
        tensor_set(squares, 0, i, add_totals(job.totals, parts));
    }
}

static void step_rows(const void *context, struct part part) {
    const struct update_job *job = context;
    const int64_t cols = job->u->grad.cols;
    const float step_size = job->step_size;
    double total = 0;
    for (int64_t r = part.first; r < part.end; r++) {
        const struct direction d = direction_of(job, r);
        const struct weights weights = weights_of(job, r * cols, cols);
        vec sum = {0};
        FOR_VECTORS(i, cols) {
            const vec stepped = subtract_step(weights, i, step_size * direction_at(d, i));
            sum = multiply_add(stepped, stepped, sum);
        }
        total += sum_of(sum);
    }
    job->totals[part.index] = total;
}

static void adafactor_step(struct backend *backend, const struct update *updates, int count,
                           const struct update_rule *rule, tensor squares) {
    for (int i = 0; i < count; i++) {
        const struct update *u = &updates[i];
        if (tensor_is_empty(u->grad)) {
            tensor_set(squares, 1, i, 0);
            continue;
        }
        const double elements = (double)u->whole_count;
        double size = rule->learning_rate / fmax(1, sqrt(tensor_get(squares, 0, i) / elements));
        if (rule->scale_by_parameter)
            size *= fmax(ADAFACTOR_LEAST_SCALE, sqrt(tensor_get(squares, 1, i) / elements));
        const struct update_job job = {.u = u,
                                       .rule = rule,
                                       .totals = part_totals(backend),
                                       .row_mean = mean_of_row(u),
                                       .step_size = (float)size};
        const int parts = cpu_split(backend, u->grad.rows, u->grad.cols, step_rows, &job);
        tensor_set(squares, 1, i, add_totals(job.totals, parts));
    }
}
