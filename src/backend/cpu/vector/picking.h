/* picking.h: decoding's head and top-k in one pass. Logits are made a slice of the vocabulary at a
 * time, and are summed and ranked while they are in the cache. */
#pragma once
#include "backend/cpu/vector/loss.h"
#include "backend/cpu/vector/panels.h"
#include "backend/cpu/vector/top_logits.h"

enum { SLICE_PANELS = 8, SLICE = SLICE_PANELS * PANEL_ROWS };

/* A thread's slice of the logits, and the best that it has met, for each row of a group. */
struct picker {
    float logits[GROUP_ROWS][SLICE + 16];
    float best[GROUP_ROWS][MOST_FUSED_PICKS];
    int32_t ids[GROUP_ROWS][MOST_FUSED_PICKS];
};

/* The records, each thread's picker, and each slice's summaries. */
static int64_t picking_scratch(const struct backend *backend, int64_t inner, int64_t vocab) {
    if (!inner) return 0;
    return panels_scratch(backend, inner) +
           backend->request.threads * (int64_t)(sizeof(struct picker) / sizeof(float)) +
           divide_up(vocab, SLICE) * GROUP_ROWS * SUMMARY_COUNT;
}

struct picking_job {
    const struct logit_picking *op;
    struct panel_job product;
    int64_t group;
    struct range rows, taken; /* Of the group. */
    struct picker *pickers;
    float (*summaries)[GROUP_ROWS][SUMMARY_COUNT];
};

static void make_slice(const struct picking_job *job, int64_t slice, int thread) {
    _Alignas(64) float sums[GROUP_ROWS * PANEL_ROWS];
    const int64_t first = slice * SLICE_PANELS;
    for (int64_t i = 0; i < min_of(SLICE_PANELS, job->product.panels - first); i++) {
        sum_panel(sums, &job->product, job->group, first + i, thread);
        store_panel((tensor){job->pickers[thread].logits[0] + i * PANEL_ROWS, DTYPE_F32,
                             job->rows.count, PANEL_ROWS, SLICE + 16},
                    sums, (float)job->product.op.alpha, false);
    }
}

static void pick_in_slices(const void *context, struct part part) {
    const struct picking_job *job = context;
    const struct logit_picking *p = job->op;
    struct picker *picker = &job->pickers[part.thread];
    for (int64_t slice = part.first; slice < part.end; slice++) {
        const int64_t first = slice * SLICE, count = min_of(SLICE, p->entries - first);
        make_slice(job, slice, part.thread);
        for (int64_t r = 0; r < job->rows.count; r++) {
            if (p->cap != 0) cap_span(floats_at(picker->logits[r], count), (float)p->cap);
            summarize(job->summaries[slice][r], floats_at(picker->logits[r], count));
        }
        for (int64_t i = job->taken.first; i < job->taken.first + job->taken.count; i++) {
            const int64_t column = p->taken_ids[i] - p->first_id - first;
            if (column < 0 || column >= count) continue;
            float *logit = &picker->logits[p->taken_rows[i] - job->rows.first][column];
            floats_of(p->taken, 0)[i] = *logit;
            *logit = -INFINITY;
        }
        for (int64_t r = 0; r < job->rows.count; r++) {
            const struct ranks ranks = {picker->best[r], picker->ids[r], p->best.cols};
            if (job->summaries[slice][r][SUMMARY_MAX] >= ranks.logits[ranks.count - 1])
                rank_logits(ranks,
                            floats_at(picker->logits[r], min_of(count, p->choosable - first)),
                            -INFINITY, p->first_id + (int32_t)first);
        }
    }
}

static void merge_summaries(float *summary, const struct picking_job *job, int64_t row) {
    const int64_t slices = divide_up(job->op->entries, SLICE);
    float largest = -INFINITY, exp_sum = 0, sum = 0;
    for (int64_t s = 0; s < slices; s++)
        if (job->summaries[s][row][SUMMARY_MAX] > largest)
            largest = job->summaries[s][row][SUMMARY_MAX];
    for (int64_t s = 0; s < slices; s++) {
        const float *part = job->summaries[s][row];
        exp_sum += part[SUMMARY_EXP_SUM] * expf(part[SUMMARY_MAX] - largest);
        sum += part[SUMMARY_SUM];
    }
    summary[SUMMARY_MAX] = largest;
    summary[SUMMARY_EXP_SUM] = exp_sum;
    summary[SUMMARY_LABEL] = 0;
    summary[SUMMARY_SUM] = sum;
}

static void pick_in_group(struct backend *backend, const struct picking_job *job) {
    const struct logit_picking *p = job->op;
    const struct picker *end = job->pickers + backend->request.threads;
    for (struct picker *picker = job->pickers; picker < end; picker++)
        for (int64_t r = 0; r < job->rows.count; r++)
            clear_ranks((struct ranks){picker->best[r], picker->ids[r], p->best.cols});
    cpu_split_guided(backend, divide_up(p->entries, SLICE), SLICE * p->head.b.stride,
                     pick_in_slices, job);
    for (int64_t r = 0; r < job->rows.count; r++) {
        const int64_t row = job->rows.first + r;
        const struct ranks ranks = {floats_of(p->best, row), row_of(p->ids, row).data,
                                    p->best.cols};
        merge_summaries(floats_of(p->summary, row), job, r);
        clear_ranks(ranks);
        for (const struct picker *picker = job->pickers; picker < end; picker++)
            for (int64_t i = 0; i < ranks.count && picker->ids[r][i] >= 0; i++)
                offer_logit(ranks, ranks.count - 1, picker->best[r][i], picker->ids[r][i]);
    }
}

static void pick_logits(struct backend *backend, const struct logit_picking *p) {
    REQUIRE(p->best.cols >= 1 && p->best.cols <= MOST_FUSED_PICKS);
    if (!p->head.a.rows) return;
    float *scratch = cpu_scratch(backend, picking_scratch(backend, p->head.b.cols, p->entries));
    struct picking_job job = {p, .product = begin_panel_job(backend, &p->head)};
    job.pickers = (struct picker *)(scratch + panels_scratch(backend, p->head.b.cols));
    job.summaries = (void *)(job.pickers + backend->request.threads);
    clear_span(row_of(p->taken, 0));
    for (; job.group < job.product.groups; job.group++) {
        job.rows = rows_of_group(&job.product, job.group);
        int64_t end = job.taken.first += job.taken.count;
        while (end < p->taken.cols && p->taken_rows[end] < job.rows.first + job.rows.count) end++;
        job.taken.count = end - job.taken.first;
        pick_in_group(backend, &job);
    }
}
