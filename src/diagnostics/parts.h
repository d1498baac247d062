/* parts.h: the stages of the self-test. Each is collective over all ranks. A wrong result
 * goes into the table and the test goes on; a stage fails only when it cannot. */
#pragma once
#include "diagnostics/diagnostics.h"

struct selftest {
    struct grid *grid;
    const struct settings *settings;
    struct backend *backend; /* Connected to the grid; NULL while the training stage has its own. */
    struct backend_request device;
    int checks, failures;
    status first_failure;
};

#define ROW_START "%-44s %-7s "

/* Adds a row that fails if `mine` does on any rank. */
PRINTF_LIKE(4)
void selftest_verdict(struct selftest *test, const char *name, status mine, const char *format,
                      ...);
/* Adds a row for a measurement. */
PRINTF_LIKE(3)
void selftest_figure(const struct selftest *test, const char *name, const char *format, ...);
const char *selftest_axis_name(enum grid_axis axis);

status selftest_collectives(struct selftest *test);
status selftest_training(struct selftest *test);
status selftest_speeds(struct selftest *test);
