/* report.c: one HTML page of curves for a run, or for several compared. */
#include "report/report.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "cli/commands.h"
#include "job/state.h"

#include <sys/stat.h>

/* The page takes the file's place, which must not happen to a folder, a device or data. */
static status check_output(const char *path) {
    struct stat info;
    const bool exists = stat(path, &info) == 0;
    const char *problem = !*path || (exists && !S_ISREG(info.st_mode)) ? "is not a file"
                          : exists && !string_ends_with(path, ".html")
                              ? "exists, and is not named .html"
                              : NULL;
    if (!problem) return OK;
    return fail(STATUS_BAD_INPUT, "\"%s\" %s. Give --output a name such as report.html.", path,
                problem);
}

status command_report(const struct invocation *call) {
    if (!grid_is_leader(call->grid)) return OK;
    const struct string_list *runs = &call->arguments.words;
    const char *output = arguments_option(&call->arguments, "--output");
    const char *folder = runs->count == 1 ? runs->items[0] : ".";
    AUTO_FREE char *path = output ? string_copy(output) : path_join(folder, "report.html");
    TRY(check_output(path));
    TRY(report_write(path, runs, state_read));
    log_info("Wrote %s.", path);
    return OK;
}
