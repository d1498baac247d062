/* bench.c: training steps on generated rows, timed. */
#include "diagnostics/diagnostics.h"

#include "base/auto.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "engine/step.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_STEPS = 5, MOST_STEPS = 100000, FIRST_PLAIN_ID = 2 };

struct bench {
    struct session session;
    struct lengths lengths;
    int64_t row_count;
    int32_t *ids;
    struct example *rows;
    const struct batch *batch;
    int64_t step;
};

static void make_rows(struct bench *bench) {
    const struct settings *settings = bench->session.settings;
    const size_t rows = (size_t)bench->row_count;
    const size_t row_length = (size_t)bench->lengths.source + (size_t)bench->lengths.target;
    const uint64_t choices =
        (uint64_t)max_of(1, bench->session.params->architecture.vocab_size - FIRST_PLAIN_ID);
    bench->ids = memory_new(rows * row_length, sizeof *bench->ids);
    bench->rows = memory_new(rows, sizeof *bench->rows);
    for (size_t i = 0; i < rows * row_length; i++)
        bench->ids[i] =
            FIRST_PLAIN_ID + (int32_t)(random_bits((uint64_t)settings->run.seed, i) % choices);
    for (size_t i = 0; i < rows; i++) {
        const int32_t *source = bench->ids + i * row_length;
        bench->rows[i] =
            (struct example){source, source + bench->lengths.source, bench->lengths.source,
                             .target_length = bench->lengths.target};
    }
}

static void build_batch(void *context) {
    struct bench *bench = context;
    bench->batch = batcher_build(bench->session.training_batches, bench->rows, bench->row_count);
}

static status take_step(struct bench *bench, double *loss) {
    struct session *session = &bench->session;
    struct step_result result;
    const int64_t step = ++bench->step;
    const double rate = session->settings->optimizer.learning_rate;
    TRY(step_train(
        &result, session,
        (struct step_request){bench->batch, step, step, rate, NULL, build_batch, bench}));
    *loss = result.loss;
    return OK;
}

static int ascending(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static status time_steps(struct bench_result *out, struct bench *bench, double *seconds,
                         int64_t steps) {
    TRY(take_step(bench, &out->first_loss));
    for (int64_t i = 0; i < steps; i++) {
        const double started = clock_seconds();
        TRY(take_step(bench, &out->last_loss));
        seconds[i] = clock_seconds() - started;
        log_info("step %" PRId64 "/%" PRId64 ": %.4f s", i + 1, steps, seconds[i]);
    }
    qsort(seconds, (size_t)steps, sizeof *seconds, ascending);
    out->step_seconds = (seconds[(steps - 1) / 2] + seconds[steps / 2]) / 2;
    return OK;
}

static status profile_step(struct bench_result *out, struct bench *bench) {
    struct session *session = &bench->session;
    const double communicated = grid_seconds(session->grid);
    const struct sent_bytes before = grid_sent(session->grid);
    session->backend->timing = true;
    TRY(take_step(bench, &out->last_loss));
    session->backend->timing = false;
    memcpy(out->ops, session->backend->times, sizeof out->ops);
    out->communication_seconds = grid_seconds(session->grid) - communicated;
    const struct sent_bytes after = grid_sent(session->grid);
    double sent[] = {after.data - before.data, after.model - before.model};
    grid_host_all_reduce(session->grid, GRID_ALL, sent, COUNT_OF(sent), MPI_DOUBLE, MPI_MAX);
    out->sent = (struct sent_bytes){sent[0], sent[1]};
    return grid_finish(session->grid);
}

static status measure(struct bench_result *out, struct bench *bench) {
    const struct session *session = &bench->session;
    const int64_t asked = session->settings->train.steps;
    const int64_t steps = asked > 0 ? min_of(asked, MOST_STEPS) : DEFAULT_STEPS;
    make_rows(bench);
    build_batch(bench);
    AUTO_FREE double *seconds = memory_new((size_t)steps, sizeof *seconds);
    TRY(time_steps(out, bench, seconds, steps));
    TRY(profile_step(out, bench));

    const struct row_cost cost = session->plan.costs.training;
    out->card = session->plan.time.seconds > 0 ? session->machine.card : NULL;
    out->calculated = session->plan.time;
    out->rows = bench->row_count;
    out->flops = (double)out->rows * row_cost_of(cost, bench->lengths);
    out->matmul_flops = (double)out->rows *
                        row_cost_of((struct row_cost){.s = cost.s, .t = cost.t}, bench->lengths);
    uint64_t peak = session_peak_bytes(session);
    grid_host_all_reduce(session->grid, GRID_ALL, &peak, 1, MPI_UINT64_T, MPI_MAX);
    out->peak_bytes = peak;
    return OK;
}

status bench_run(struct bench_result *out, struct grid *grid, struct settings *settings) {
    *out = (struct bench_result){0};
    struct bench bench = {.lengths = {(int32_t)settings->data.max_source_tokens,
                                      (int32_t)settings->data.max_target_tokens}};
    const struct batch_bounds batch = plan_batch_of(settings, INT64_MAX, bench.lengths);
    bench.row_count = batch.rows;
    const struct model_source_options options = {.without_tokenizer = true};
    struct model_source source;
    status result = model_source_open_settings(&source, grid, settings, options);
    if (result.code == STATUS_OK)
        result = session_open(&bench.session, grid, settings, &source,
                              (struct requirements){.training = batch});
    model_source_close(&source);
    if (result.code == STATUS_OK) result = measure(out, &bench);
    session_close(&bench.session);
    free(bench.rows);
    free(bench.ids);
    return result;
}
