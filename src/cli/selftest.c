/* t5mpi selftest: checks this machine's back end and collectives against the reference. */
#include "run/selftest.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "grid/watchdog.h"

static status selftest(struct grid *grid, const struct string_list *overrides) {
    struct settings *settings = NULL;
    status result = settings_load(&settings, NULL, overrides->items, (int)overrides->count);
    result = grid_agree(grid, result);
    if (result.code == STATUS_OK) {
        watchdog_start(grid_comm(grid, GRID_ALL), settings->run.stall_timeout.seconds);
        result = selftest_run(grid, settings);
    }
    settings_free(settings);
    return result;
}

status command_selftest(struct grid *grid, int argc, char **argv) {
    const struct syntax syntax = {.usage = "selftest [key=value ...]", .takes_overrides = true};
    struct arguments arguments = {0};
    status result = arguments_parse(&arguments, &syntax, argc, argv);
    if (result.code == STATUS_OK) result = selftest(grid, &arguments.overrides);
    arguments_free(&arguments);
    return result;
}
