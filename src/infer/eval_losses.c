#include "infer/eval_losses.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/stop.h"

#include <string.h>

enum { NO_ROW = -1 };

struct source {
    struct example example;
    int64_t input;
};

static int compare_sources(const void *left, const void *right) {
    const struct example a = ((const struct source *)left)->example,
                         b = ((const struct source *)right)->example;
    if (a.source_length != b.source_length) return a.source_length - b.source_length;
    return memcmp(a.source, b.source, (size_t)a.source_length * sizeof *a.source);
}

/* An input takes its own row. Any other row goes to an input that has the same source. */
struct eval_losses eval_losses_of(struct session *session, struct stopping *stopping,
                                  const struct validation *validation, bool decodes) {
    const struct dataset *rows = &validation->rows;
    const size_t inputs = decodes && session_scores_prefills(session) ? validation->input_count : 0;
    struct eval_losses losses = {
        session,
        stopping,
        rows,
        .losses = memory_new((size_t)rows->count, sizeof(double)),
        .first_rows = memory_new(inputs, sizeof(int64_t)),
        .first_other = NO_ROW,
        .next_rows = memory_new((size_t)rows->count, sizeof(int64_t)),
    };
    AUTO_FREE struct source *sources = memory_new(inputs, sizeof *sources);
    for (size_t i = 0; i < inputs; i++) {
        const int64_t row = losses.first_rows[i] = validation->inputs[i].row;
        losses.next_rows[row] = NO_ROW;
        sources[i] = (struct source){dataset_row(rows, row), (int64_t)i};
    }
    qsort(sources, inputs, sizeof *sources, compare_sources);
    for (int64_t row = rows->count - 1; row >= 0; row--) {
        if (losses.next_rows[row] == NO_ROW) continue;
        const struct source key = {.example = dataset_row(rows, row)};
        const struct source *same = bsearch(&key, sources, inputs, sizeof key, compare_sources);
        int64_t *first = same ? &losses.first_rows[same->input] : &losses.first_other;
        losses.next_rows[row] = *first;
        *first = row;
    }
    return losses;
}

/* Rows that wait for a pass, and where each one's source starts among the prefill's tokens. */
struct pending {
    int64_t *rows, count;
    int32_t *starts;
};

static status score_pending(struct eval_losses *losses, struct pending *pending) {
    struct session *session = losses->session;
    const int64_t count = pending->count;
    AUTO_FREE struct example *examples = memory_new((size_t)count, sizeof *examples);
    AUTO_FREE double *sums = memory_new((size_t)count, sizeof *sums);
    for (int64_t i = 0; i < count; i++) examples[i] = dataset_row(losses->rows, pending->rows[i]);
    TRY(grid_agree(session->grid, stop_check()));
    const struct micro_batch *micro = batcher_build(session->eval_batches, examples, count)->micros;
    TRY(inference_sum_losses(
        sums, session, micro,
        model_evaluate_prefilled(session->eval_model, micro, pending->starts)));
    for (int64_t i = 0; i < count; i++) losses->losses[pending->rows[i]] = sums[i];
    pending->count = 0;
    return OK;
}

static status score_prefilled(void *context, const struct decode_job *jobs, size_t count) {
    struct eval_losses *losses = context;
    const int64_t most = losses->session->eval_plan.rows;
    AUTO_FREE int64_t *rows = memory_new((size_t)most, sizeof *rows);
    AUTO_FREE int32_t *starts = memory_new((size_t)most, sizeof *starts);
    struct pending pending = {rows, 0, starts};
    int32_t start = 0;
    for (const struct decode_job *job = jobs; job < jobs + count; job++) {
        for (int64_t row = losses->first_rows[job->row]; row != NO_ROW;
             row = losses->next_rows[row]) {
            rows[pending.count] = row;
            starts[pending.count++] = start;
            if (pending.count == most) TRY(score_pending(losses, &pending));
        }
        start += job->example.source_length;
    }
    return pending.count ? score_pending(losses, &pending) : OK;
}

struct prefill_hook eval_losses_hook(struct eval_losses *losses) {
    return (struct prefill_hook){session_scores_prefills(losses->session) ? score_prefilled : NULL,
                                 losses};
}

status eval_losses_complete(double **rows_losses, struct eval_losses *losses) {
    const struct grid *grid = losses->session->grid;
    const int replicas = grid_size(grid, GRID_DP);
    const size_t most = (size_t)divide_up(losses->rows->count, replicas);
    AUTO_FREE struct example *examples = memory_new(most, sizeof *examples);
    AUTO_FREE int64_t *rows = memory_new(most, sizeof *rows);
    AUTO_FREE double *sums = memory_new(most, sizeof *sums);
    int64_t others = 0, own = 0;
    for (int64_t row = losses->first_other; row != NO_ROW; row = losses->next_rows[row]) {
        if (others++ % replicas != grid_rank(grid, GRID_DP)) continue;
        rows[own] = row;
        examples[own++] = dataset_row(losses->rows, row);
    }
    if (others)
        TRY(inference_losses_own(sums, losses->session, losses->stopping, examples, own,
                                 (struct task_progress){"evaluating", 0, others}));
    for (int64_t i = 0; i < own; i++) losses->losses[rows[i]] = sums[i];
    grid_host_all_reduce(grid, GRID_DP, losses->losses, (int)losses->rows->count, MPI_DOUBLE,
                         MPI_SUM);
    *rows_losses = losses->losses;
    losses->losses = NULL;
    return OK;
}

void eval_losses_free(struct eval_losses *losses) {
    free(losses->losses);
    free(losses->first_rows);
    free(losses->next_rows);
}
