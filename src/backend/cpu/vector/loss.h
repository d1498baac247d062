/* loss.h: the summaries of the logits, the loss and its gradient. */
#pragma once
#include "backend/cpu/vector/span.h"

struct capping {
    tensor logits;
    float cap;
};

static void cap_rows(const void *context, struct part part) {
    const struct capping *job = context;
    for (int64_t t = part.first; t < part.end; t++)
        cap_span(floats_at(floats_of(job->logits, t), job->logits.cols), job->cap);
}

static void cap_logits(struct backend *backend, tensor logits, double cap) {
    cpu_split(backend, logits.rows, logits.cols, cap_rows, &(struct capping){logits, (float)cap});
}

struct summary_job {
    tensor summary, logits;
    const int32_t *labels;
    int32_t first_id;
};

/* As for a token with no label. */
static void summarize(float *summary, struct span row) {
    const struct span logits = floats_at(row.data, row.count);
    vec most = splat(-INFINITY), sum = {0}, exp_sum = {0};
    FOR_VECTORS(i, logits.count) {
        most = larger(load_or(logits, i, -INFINITY), most);
        sum += load(logits, i);
    }
    const float largest = largest_of(most), shift = largest > -INFINITY ? largest : 0;
    FOR_VECTORS(i, logits.count) exp_sum += exponential(load_or(logits, i, -INFINITY) - shift);
    summary[SUMMARY_MAX] = largest;
    summary[SUMMARY_EXP_SUM] = sum_of(exp_sum);
    summary[SUMMARY_LABEL] = 0;
    summary[SUMMARY_SUM] = sum_of(sum);
}

static void summarize_rows(const void *context, struct part part) {
    const struct summary_job *job = context;
    for (int64_t t = part.first; t < part.end; t++) {
        float *values = floats_of(job->logits, t), *summary = floats_of(job->summary, t);
        const int64_t label = job->labels ? (int64_t)job->labels[t] - job->first_id : -1;
        summarize(summary, floats_at(values, job->logits.cols));
        if (label >= 0 && label < job->logits.cols) summary[SUMMARY_LABEL] = values[label];
    }
}

static void summarize_logits(struct backend *backend, tensor summary, tensor logits,
                             const int32_t *labels, int32_t first_id) {
    const struct summary_job job = {summary, logits, labels, first_id};
    cpu_split(backend, logits.rows, logits.cols, summarize_rows, &job);
}

/* Writes a labelled token's losses, and returns its Z. */
static double write_losses(const struct token_loss *l, int64_t token) {
    double largest = -INFINITY, exp_sum = 0, label = 0, sum = 0;
    for (int64_t row = token; row < l->ranks * l->losses.rows; row += l->losses.rows)
        largest = fmax(largest, floats_of(l->summaries, row)[SUMMARY_MAX]);
    for (int64_t rank = 0; rank < l->ranks; rank++) {
        const float *summary = floats_of(l->summaries, rank * l->losses.rows + token);
        exp_sum += summary[SUMMARY_EXP_SUM] * exp(summary[SUMMARY_MAX] - largest);
        label += summary[SUMMARY_LABEL];
        sum += summary[SUMMARY_SUM];
    }
    const double z = largest + log(exp_sum);
    const double aimed = label + l->smoothing * (sum / l->vocab_size - label);
    float *losses = floats_of(l->losses, token);
    losses[LOSS_CROSS_ENTROPY] = (float)(z - label);
    losses[LOSS_OBJECTIVE] = (float)(z - aimed + l->z_loss * z * z);
    return z;
}

static void write_gradient(const struct token_loss *l, int64_t token, double z) {
    const int64_t entries = l->logits.cols, label = (int64_t)l->labels[token] - l->first_id;
    const struct span logits = floats_at(floats_of(l->logits, token), entries);
    const struct span d_logits = span_in(l->d_logits, token, 0, entries);
    const double slope = l->weight * (1 + 2 * l->z_loss * z);
    const double spread = l->weight * l->smoothing / l->vocab_size;
    const bool held = label >= 0 && label < entries;
    /* Before the logits are overwritten; and in double, as p is often within rounding of 1. */
    const double label_logit = held ? tensor_get(l->logits, token, label) : 0;
    const double label_p = exp(label_logit - z), inverse_cap = l->cap ? 1 / l->cap : 0;
    FOR_VECTORS(i, entries) {
        const vec p = exponential(load(logits, i) - (float)z);
        const vec d = multiply_add(p, splat((float)slope), splat((float)-spread));
        const vec tangent = load(logits, i) * (float)inverse_cap;
        store(d_logits, i, l->cap ? d * (1 - tangent * tangent) : d);
    }
    if (held)
        tensor_set(l->d_logits, token, label,
                   (slope * label_p - spread - l->weight * (1 - l->smoothing)) *
                       (1 - square(label_logit * inverse_cap)));
}

static void loss_rows(const void *context, struct part part) {
    const struct token_loss *l = context;
    for (int64_t t = part.first; t < part.end; t++) {
        const bool counts = l->labels[t] >= 0;
        if (!counts) clear_span(row_of(l->losses, t));
        const double z = counts ? write_losses(l, t) : 0;
        if (!l->d_logits.rows) continue;
        if (counts) write_gradient(l, t, z);
        const int64_t written = counts ? l->logits.cols : 0;
        clear_span(span_in(l->d_logits, t, written, l->d_logits.cols - written));
    }
}

static void token_loss(struct backend *backend, const struct token_loss *l) {
    cpu_split(backend, l->losses.rows, l->d_logits.rows ? l->logits.cols : 1, loss_rows, l);
}
