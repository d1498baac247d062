#include "diagnostics/parts.h"

#include "backend/check.h"
#include "device/binding.h"
#include "engine/plan.h"

#include <stdio.h>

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

static status test_device(struct selftest *test) {
    struct machine machine;
    TRY(binding_open(&test->backend, &machine, test->grid, &test->settings->run,
                     test->settings->grid.memory.bytes));
    TRY(binding_connect(test->backend, test->grid));
    test->device = test->backend->request;
    TRY(selftest_ops(test));
    TRY(selftest_collectives(test));
    return selftest_speeds(test);
}

status selftest_run(struct grid *grid, const struct settings *settings) {
    struct selftest test = {.grid = grid, .settings = settings};
    TRY(plan_check_tp_size(settings, INT32_MAX, grid_size(grid, GRID_ALL)));
    grid_arrange(grid, (int)settings->grid.model);
    const status tested = test_device(&test);
    binding_close(test.backend, grid);
    test.backend = NULL;
    TRY(tested);
    if (test.failures == 0 && settings->run.precision != PRECISION_INT8)
        TRY(selftest_training(&test));
    if (test.failures > 0)
        return fail(STATUS_DEVICE, "%d of %d checks failed. The first: %s", test.failures,
                    test.checks, test.first_failure.message);
    if (grid_is_leader(grid)) printf("All %d checks passed.\n", test.checks);
    return OK;
}
