/* about.c: `help` and `--version`, in which the program describes itself. */
#include "cli/commands.h"

#include "base/auto.h"
#include "t5mpi/t5mpi.h"
#include "version/version.h"

#include <stdio.h>

status command_help(const struct invocation *call) {
    const struct string_list *words = &call->arguments.words;
    AUTO(buffer_free) struct buffer text = {0};
    const status found = settings_help(&text, words->count ? words->items[0] : NULL);
    if (grid_is_leader(call->grid)) fputs(buffer_text(&text), stdout);
    return found;
}

const char *t5mpi_version(void) { return version_number; }

status command_version(const struct invocation *call) {
    if (!grid_is_leader(call->grid)) return OK;
    AUTO_FREE char *title = version_title(), *back_ends = version_back_ends(),
                   *libraries = version_libraries();
    printf("%s\nback ends: %s\nlibraries: %s\n", title, back_ends, libraries);
    return OK;
}
