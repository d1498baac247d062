#include "cli/input.h"

#include "grid/watchdog.h"

status input_open(struct settings **out, const struct grid *grid, const struct syntax *syntax,
                  int argc, char **argv) {
    struct arguments arguments;
    struct settings *settings = NULL;
    status loaded = arguments_parse(&arguments, syntax, argc, argv);
    if (loaded.code == STATUS_OK)
        loaded = settings_load(&settings, arguments.words.count ? arguments.words.items[0] : NULL,
                               arguments.overrides.items, (int)arguments.overrides.count);
    arguments_free(&arguments);
    loaded = grid_agree(grid, loaded);
    if (loaded.code != STATUS_OK) {
        settings_free(settings);
        return loaded;
    }
    watchdog_start(grid_comm(grid, GRID_ALL), settings->run.stall_timeout.seconds);
    *out = settings;
    return OK;
}

void input_close(struct settings *settings) {
    watchdog_stop();
    settings_free(settings);
}
