/* training.c: a tiny model trains on the grid, and again on one rank with other code.
 * The grid never changes the result, dropout included, so the losses must agree. */
#include "diagnostics/parts.h"

#include "base/log.h"

#include <math.h>

enum { LEAST_ROWS = 2, MOST_ROWS = 16 };

/* Relative, of a loss. The fraction of fp16 is as long as tf32's. */
static const double tolerances[] = {
    [PRECISION_FP32] = 1e-4, [PRECISION_TF32] = 2e-3, [PRECISION_BF16] = 1e-2,
    [PRECISION_FP16] = 2e-3, [PRECISION_FP8] = 5e-2,  [PRECISION_FP64] = 1e-9};

/* The heads have the usual size, and the sources are longer than a tile, so that attention takes
 * the kernels that real models take. */
static struct settings tiny_job(const struct selftest *test) {
    static char preset[] = "t5-v1_1-small";
    const struct grid *grid = test->grid;
    struct settings job = *test->settings;
    job.model.preset = preset;
    job.model.d_model = job.model.d_kv = 64;
    job.model.heads = max_of(2, grid_size(grid, GRID_TP));
    job.model.d_ff = 32 * job.model.heads;
    job.model.vocab_size = 125 * job.model.heads;
    job.model.encoder_layers = job.model.decoder_layers = 1;
    job.model.dropout = 0.1;
    job.data.max_source_tokens = 70;
    job.data.max_target_tokens = 20;
    job.train.batch_size = max_of(LEAST_ROWS, min_of(grid_size(grid, GRID_DP), MOST_ROWS));
    job.train.steps = 2;
    job.optimizer.learning_rate = 3e-3;
    return job;
}

/* A GPU is compared with the CPU, and the CPU with the reference. */
static struct settings yardstick_for(struct settings job, enum backend_kind tested) {
    job.run.device = tested == BACKEND_CUDA ? BACKEND_CPU : BACKEND_REFERENCE;
    job.run.precision = tested == BACKEND_CUDA ? PRECISION_FP32 : PRECISION_FP64;
    job.run.threads = job.grid.model = job.train.accumulate = 1;
    return job;
}

static status train_alone(struct bench_result *out, struct settings job) {
    struct grid *alone = grid_create(MPI_COMM_SELF);
    const status trained = bench_run(out, alone, &job);
    grid_destroy(alone);
    return trained;
}

static status train_both(struct bench_result *tested, struct bench_result *expected,
                         const struct selftest *test) {
    struct settings job = tiny_job(test);
    TRY(bench_run(tested, test->grid, &job));
    TRY(grid_agree_patiently(test->grid,
                             grid_is_leader(test->grid)
                                 ? train_alone(expected, yardstick_for(job, test->device.kind))
                                 : OK));
    grid_broadcast(test->grid, &expected->first_loss, sizeof expected->first_loss);
    grid_broadcast(test->grid, &expected->last_loss, sizeof expected->last_loss);
    return OK;
}

static void compare(struct selftest *test, const char *name, double tested, double expected) {
    const char *yardstick = test->device.kind == BACKEND_CUDA ? "CPU" : "reference";
    const bool agree = fabs(tested - expected) <= tolerances[test->device.precision] * expected;
    selftest_verdict(test, name,
                     agree ? OK
                           : fail(STATUS_DEVICE, "the %s is %.6f, but the %s's is %.6f.", name,
                                  tested, yardstick, expected),
                     "%.6f, and %.6f on the %s", tested, expected, yardstick);
}

status selftest_training(struct selftest *test) {
    struct bench_result tested = {0}, expected = {0};
    log_enable(false); /* Their progress would break up the table. */
    const status trained = train_both(&tested, &expected, test);
    log_enable(grid_is_leader(test->grid));
    TRY(trained);
    compare(test, "loss before training", tested.first_loss, expected.first_loss);
    compare(test, "loss after training", tested.last_loss, expected.last_loss);
    return OK;
}
