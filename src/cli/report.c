/* report.c: one HTML page of curves, or a table of scores, for a run or for several compared. */
#include "report/report.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "cli/commands.h"
#include "job/state.h"

#include <string.h>
#include <strings.h>
#include <sys/stat.h>

static bool has_extension(const char *path, const char *extension) {
    const char *dot = strrchr(path_name(path), '.');
    return strcasecmp(dot ? dot : "", extension) == 0;
}

/* The report takes the file's place, which must not happen to a folder, a device or data. */
static status check_output(const char *path, bool is_named) {
    struct stat info;
    const bool exists = stat(path, &info) == 0;
    const bool is_page = has_extension(path, ".html") || has_extension(path, ".htm");
    const bool is_table = has_extension(path, ".csv") || has_extension(path, ".tsv");
    const bool is_earlier = (is_page && (is_named || file_starts_with(path, REPORT_START))) ||
                            (is_table && (file_starts_with(path, "run,state,steps,") ||
                                          file_starts_with(path, "run\tstate\tsteps\t")));
    const char *problem = !*path || (exists && !S_ISREG(info.st_mode)) ? "is not a file"
                          : exists && info.st_size > 0 && !is_earlier  ? "exists, and is no report"
                          : !is_page && !is_table && !has_extension(path, "")
                              ? "names a format that reports do not have"
                              : NULL;
    if (!problem) return OK;
    return fail(STATUS_BAD_INPUT,
                "\"%s\" %s. Give --output a name such as report.html, or report.csv for a table.",
                path, problem);
}

status command_report(const struct invocation *call) {
    if (!grid_is_leader(call->grid)) return OK;
    const struct string_list *runs = &call->arguments.words;
    const char *output = arguments_option(&call->arguments, "--output");
    const char *folder = runs->count == 1 ? runs->items[0] : ".";
    AUTO_FREE char *path = output ? string_copy(output) : path_join(folder, "report.html");
    TRY(check_output(path, output != NULL));
    TRY(report_write(path, runs, state_read));
    log_info("Wrote %s.", path);
    return OK;
}
