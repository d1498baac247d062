/* diagnostics.h: the benchmark, the tuning and the self-test. Each is collective over all ranks. */
#pragma once
#include "backend/timeline.h"
#include "grid/grid.h"
#include "settings/settings.h"

struct bench_result {
    int64_t rows; /* Of a step. */
    double first_loss, last_loss;
    double step_seconds;        /* The median, after a first step that does not count. */
    double flops, matmul_flops; /* Of one step, over all ranks: in all, and in linear layers. */
    size_t peak_bytes;          /* Of the largest rank. */
    /* From one more step, in which this rank waited for each op. */
    struct op_time ops[BACKEND_OP_SLOTS];
    double communication_seconds;
    struct sent_bytes sent;      /* By the busiest rank. */
    const struct card *card;     /* NULL on the CPU, or if ranks share it. */
    struct step_time calculated; /* For that card. */
};

/* Times train.steps training steps, or 5, on generated rows of full length. */
status bench_run(struct bench_result *out, struct grid *grid, struct settings *settings);
struct tune_result {
    int tried, won, rejected;
    int left;                        /* For which there was no time. */
    double default_seconds, seconds; /* Of one call of each matmul that was tried. */
};

/* Tries cuBLASLt's algorithms, until run.time_limit or for five minutes, on those of the run's
 * training matmuls that its folder has no choice for yet, and adds the choices there. The result is
 * the leader's. */
status tune_run(struct tune_result *out, struct grid *grid, struct settings *settings);
/* Checks and measures the back end and the collectives. Prints a table on stdout, and fails if any
 * of its checks did. */
status selftest_run(struct grid *grid, const struct settings *settings);
