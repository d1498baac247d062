/* logits.c: the loss, and top-k. */
#include "backend/reference/reference.h"

#include <math.h>

/* exp(x - largest), which is 0 for -infinity even when that is the largest. */
static double exp_below(double x, double largest) { return x == -INFINITY ? 0 : exp(x - largest); }

void reference_cap_logits(struct backend *backend, tensor logits, double cap) {
    (void)backend;
    for (int64_t t = 0; t < logits.rows; t++)
        for (int64_t c = 0; c < logits.cols; c++)
            tensor_set(logits, t, c, cap * tanh(tensor_get(logits, t, c) / cap));
}

void reference_summarize_logits(struct backend *backend, tensor summary, tensor logits,
                                const int32_t *labels, int32_t first_id) {
    (void)backend;
    for (int64_t t = 0; t < logits.rows; t++) {
        double values[SUMMARY_COUNT] = {[SUMMARY_MAX] = -INFINITY};
        for (int64_t c = 0; c < logits.cols; c++)
            values[SUMMARY_MAX] = fmax(values[SUMMARY_MAX], tensor_get(logits, t, c));
        for (int64_t c = 0; c < logits.cols; c++) {
            const double logit = tensor_get(logits, t, c);
            values[SUMMARY_EXP_SUM] += exp_below(logit, values[SUMMARY_MAX]);
            values[SUMMARY_SUM] += logit;
            if (labels && labels[t] == first_id + c) values[SUMMARY_LABEL] = logit;
        }
        for (int i = 0; i < SUMMARY_COUNT; i++) tensor_set(summary, t, i, values[i]);
    }
}

/* One token's logits over the whole vocabulary. */
struct totals {
    double z, label, sum;
};

static struct totals join_summaries(const struct token_loss *l, int64_t token) {
    const int64_t tokens = l->losses.rows;
    struct totals totals = {0};
    double largest = -INFINITY, exp_sum = 0;
    for (int64_t row = token; row < l->ranks * tokens; row += tokens)
        largest = fmax(largest, tensor_get(l->summaries, row, SUMMARY_MAX));
    for (int64_t row = token; row < l->ranks * tokens; row += tokens) {
        exp_sum += tensor_get(l->summaries, row, SUMMARY_EXP_SUM) *
                   exp_below(tensor_get(l->summaries, row, SUMMARY_MAX), largest);
        totals.label += tensor_get(l->summaries, row, SUMMARY_LABEL);
        totals.sum += tensor_get(l->summaries, row, SUMMARY_SUM);
    }
    totals.z = largest + log(exp_sum);
    return totals;
}

/* Returns the token's Z. */
static double write_losses(const struct token_loss *l, int64_t token) {
    const struct totals totals = join_summaries(l, token);
    const double z = totals.z;
    const double aimed =
        (1 - l->smoothing) * totals.label + l->smoothing / l->vocab_size * totals.sum;
    const bool counts = l->labels[token] >= 0;
    tensor_set(l->losses, token, LOSS_CROSS_ENTROPY, counts ? z - totals.label : 0);
    tensor_set(l->losses, token, LOSS_OBJECTIVE, counts ? z - aimed + l->z_loss * z * z : 0);
    return z;
}

static double d_logit(const struct token_loss *l, int64_t token, int64_t column, double z) {
    if (l->labels[token] < 0 || column >= l->logits.cols) return 0;
    const double logit = tensor_get(l->logits, token, column), p = exp(logit - z);
    const double cap_slope = l->cap ? 1 - square(logit / l->cap) : 1;
    const bool is_label = l->labels[token] == l->first_id + column;
    const double aim = (1 - l->smoothing) * is_label + l->smoothing / l->vocab_size;
    return l->weight * ((1 + 2 * l->z_loss * z) * p - aim) * cap_slope;
}

void reference_token_loss(struct backend *backend, const struct token_loss *l) {
    (void)backend;
    for (int64_t t = 0; t < l->losses.rows; t++) {
        const double z = write_losses(l, t);
        if (!l->d_logits.rows) continue;
        for (int64_t c = 0; c < l->d_logits.cols; c++)
            tensor_set(l->d_logits, t, c, d_logit(l, t, c, z));
    }
}

void reference_sum_columns(struct backend *backend, tensor totals, tensor x) {
    (void)backend;
    for (int64_t c = 0; c < x.cols; c++)
        for (int64_t t = 0; t < x.rows; t++) add_to(totals, 0, c, tensor_get(x, t, c));
}

void reference_take_logits(struct backend *backend, tensor taken, tensor logits,
                           const int32_t *rows, const int32_t *ids, int32_t first_id) {
    (void)backend;
    for (int64_t i = 0; i < taken.cols; i++) {
        const int64_t column = (int64_t)ids[i] - first_id;
        const bool held = column >= 0 && column < logits.cols;
        tensor_set(taken, 0, i, held ? tensor_get(logits, rows[i], column) : 0);
        if (held) tensor_set(logits, rows[i], column, -INFINITY);
    }
}

void reference_top_logits(struct backend *backend, const struct top_k *k) {
    const tensor best = k->best, logits = tensor_cols(k->logits, 0, k->choosable);
    if (k->summary.rows) reference_summarize_logits(backend, k->summary, k->logits, NULL, 0);
    for (int64_t t = 0; t < best.rows; t++) {
        const double floor = tensor_is_empty(k->floors) ? -INFINITY : tensor_get(k->floors, t, 0);
        double previous = INFINITY;
        int64_t chosen = -1;
        for (int64_t place = 0; place < best.cols; place++) {
            const int64_t previous_column = chosen;
            double largest = -INFINITY;
            chosen = -1;
            for (int64_t c = 0; previous > -INFINITY && c < logits.cols; c++) {
                const double logit = tensor_get(logits, t, c);
                const bool is_left = logit < previous || (logit == previous && c > previous_column);
                if (is_left && logit > floor && logit > largest) largest = logit, chosen = c;
            }
            tensor_set(best, t, place, previous = largest);
            tensor_set(k->ids, t, place, chosen < 0 ? -1 : (double)(k->first_id + chosen));
        }
    }
}
