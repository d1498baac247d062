/* table.c: the rows that the self-test prints. */
#include "diagnostics/parts.h"

#include <stdarg.h>
#include <stdio.h>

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

const char *selftest_axis_name(enum grid_axis axis) {
    return axis == GRID_DP ? "data parallel" : "tensor parallel";
}
