#include "diagnostics/parts.h"

#include "backend/check.h"
#include "device/binding.h"
#include "engine/plan.h"

#include <stdarg.h>
#include <stdio.h>

#define ROW_START "%-34s %-7s "

static void print_row(const struct selftest *test, const char *name, const char *result,
                      const char *format, va_list details) {
    if (!grid_is_leader(test->grid)) return;
    printf(ROW_START, name, result);
    vprintf(format, details);
    putchar('\n');
    fflush(stdout);
}

void selftest_verdict(struct selftest *test, const char *name, status mine, const char *format,
                      ...) {
    const status agreed =
        grid_agree(test->grid, status_within(mine, "rank %d", grid_rank(test->grid, GRID_ALL)));
    const bool passed = agreed.code == STATUS_OK;
    test->checks++;
    if (!passed && test->failures++ == 0) test->first_failure = agreed;
    va_list details;
    va_start(details, format);
    print_row(test, name, passed ? "ok" : "FAILED", format, details);
    va_end(details);
}

void selftest_figure(const struct selftest *test, const char *name, const char *format, ...) {
    va_list details;
    va_start(details, format);
    print_row(test, name, "-", format, details);
    va_end(details);
}

const char *selftest_axis_name(enum grid_axis axis) { return axis == GRID_DP ? "data" : "model"; }

static void report_op(void *context, const struct check_result *result) {
    struct selftest *test = context;
    const status mine = result->error <= 1
                            ? OK
                            : fail(STATUS_DEVICE, "%s fails on %s, in the case \"%s\"", result->op,
                                   test->backend->description, result->worst_case);
    double worst = result->error;
    grid_host_all_reduce(test->grid, GRID_ALL, &worst, 1, MPI_DOUBLE, MPI_MAX);
    selftest_verdict(test, result->op, mine, "%d cases, the worst at %.2g of its tolerance",
                     result->cases, worst);
}

static status selftest_ops(struct selftest *test) {
    if (grid_is_leader(test->grid)) printf(ROW_START "%s\n", "check", "result", "details");
    const status checked =
        grid_agree(test->grid, check_ops(test->backend, CHECK_FULL, NULL, report_op, test));
    if (checked.code != STATUS_OK) {
        if (test->failures == 0) return checked;
        test->first_failure = checked; /* It says more than the row did. */
    }
    return grid_finish(test->grid);
}

/* Unless grid.model says otherwise, both axes get several ranks where there are enough. */
static status arrange_grid(struct grid *grid, struct settings *settings) {
    const int ranks = grid_size(grid, GRID_ALL);
    if (settings->grid.model == SETTING_UNSET)
        settings->grid.model = ranks >= 4 && ranks % 2 == 0 ? 2 : 1;
    int model_ranks = 1;
    TRY(plan_model_ranks(&model_ranks, settings, INT32_MAX, ranks));
    grid_arrange(grid, model_ranks);
    return OK;
}

static status test_device(struct selftest *test) {
    struct machine machine;
    TRY(binding_open(&test->backend, &machine, test->grid, test->settings));
    TRY(binding_connect(test->backend, test->grid));
    test->device = test->backend->request;
    TRY(selftest_ops(test));
    TRY(selftest_collectives(test));
    return selftest_speeds(test);
}

status selftest_run(struct grid *grid, struct settings *settings) {
    struct selftest test = {.grid = grid, .settings = settings};
    TRY(arrange_grid(grid, settings));
    const status tested = test_device(&test);
    binding_close(test.backend, grid);
    test.backend = NULL;
    TRY(tested);
    if (test.failures == 0) TRY(selftest_training(&test));
    if (test.failures > 0)
        return fail(STATUS_DEVICE, "%d of %d checks failed. The first: %s", test.failures,
                    test.checks, test.first_failure.message);
    if (grid_is_leader(grid)) printf("All %d checks passed.\n", test.checks);
    return OK;
}
