/* t5mpi report: one HTML page of curves for a run, or for several compared. */
#include "run/report.h"

#include "base/files.h"
#include "base/log.h"
#include "cli/arguments.h"
#include "cli/commands.h"

#include <stdint.h>
#include <stdlib.h>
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

static status write_page(const struct string_list *runs, const char *output) {
    char *path = output ? string_copy(output)
                        : path_join(runs->count == 1 ? runs->items[0] : ".", "report.html");
    status result = check_output(path);
    if (result.code == STATUS_OK) result = report_write(path, runs);
    if (result.code == STATUS_OK) log_info("Wrote %s.", path);
    free(path);
    return result;
}

status command_report(struct grid *grid, int argc, char **argv) {
    const char *output = NULL;
    const struct syntax syntax = {.usage = "report RUN... [--output FILE]",
                                  .least_words = 1,
                                  .most_words = SIZE_MAX,
                                  .options = {{.name = "output", .value = &output}}};
    struct arguments arguments = {0};
    status result = arguments_parse(&arguments, &syntax, argc, argv);
    if (result.code == STATUS_OK && grid_is_leader(grid))
        result = write_page(&arguments.words, output);
    arguments_free(&arguments);
    return grid_agree_patiently(grid, result);
}
