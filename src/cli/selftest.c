/* selftest.c: checks this machine's back end and collectives against the reference. */
#include "cli/commands.h"

#include "cli/input.h"
#include "run/selftest.h"

status command_selftest(struct grid *grid, int argc, char **argv) {
    const struct syntax syntax = {.usage = "selftest [key=value ...]", .takes_overrides = true};
    struct settings *settings = NULL;
    TRY(input_open(&settings, grid, &syntax, argc, argv));
    const status tested = selftest_run(grid, settings);
    input_close(settings);
    return tested;
}
