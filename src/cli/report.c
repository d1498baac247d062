/* report.c: one HTML page of curves, or a table of scores, for a run or for several compared. */
#include "report/report.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/commands.h"
#include "job/state.h"
#include "settings/sweep.h"

#include <dirent.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

/* ---- The output ---- */

static const struct output_kind {
    const char *extension;
    enum report_format format;
    const char *start; /* By which an earlier report is known. */
} kinds[] = {
    {".html", REPORT_PAGE, REPORT_START},
    {".htm", REPORT_PAGE, REPORT_START},
    {"", REPORT_PAGE, NULL},
    {".csv", REPORT_CSV, "run,state,steps,"},
    {".tsv", REPORT_TSV, "run\tstate\tsteps\t"},
    {".md", REPORT_MARKDOWN, REPORT_MARKDOWN_START},
    {".tex", REPORT_LATEX, REPORT_LATEX_START},
};

static const struct output_kind *kind_of(const char *path) {
    const char *dot = strrchr(path_name(path), '.');
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (strcasecmp(dot ? dot : "", kinds[i].extension) == 0) return &kinds[i];
    return NULL;
}

/* The report takes the file's place, which must not happen to a folder, a device or data. */
static status check_output(enum report_format *format, const char *path, bool is_named) {
    struct stat info;
    const bool exists = stat(path, &info) == 0;
    const struct output_kind *kind = kind_of(path);
    const bool is_earlier =
        kind && kind->start &&
        ((kind->format == REPORT_PAGE && is_named) || file_starts_with(path, kind->start));
    const char *problem = !*path || (exists && !S_ISREG(info.st_mode)) ? "is not a file"
                          : exists && info.st_size > 0 && !is_earlier  ? "exists, and is no report"
                          : !kind ? "names a format that reports do not have"
                                  : NULL;
    if (problem)
        return fail(STATUS_BAD_INPUT,
                    "\"%s\" %s. Give --output a name such as report.html or, for a table, one that "
                    "ends in .csv, .md or .tex.",
                    path, problem);
    *format = kind->format;
    return OK;
}

/* ---- The runs ---- */

/* A run may hold the cells of a sweep over [decode], and otherwise only folders of its own. */
static void add_runs_in(struct string_list *runs, const char *folder, int depth) {
    const bool is_run = report_can_read(folder);
    if (is_run) string_list_add(runs, folder);
    AUTO_FREE struct dirent **entries = NULL;
    const int count = depth ? scandir(folder, &entries, NULL, versionsort) : 0;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        AUTO_FREE char *path = path_join(folder, name);
        const bool is_cell = strchr(name, '=') && path_is_folder(path);
        if (name[0] != '.' && (is_cell || !is_run)) add_runs_in(runs, path, depth - 1);
        if (is_cell && !report_can_read(path) && folder_holds(path, "status.json"))
            string_list_add(runs, path); /* It failed before its first step. */
        free(entries[i]);
    }
}

/* `home` receives the folder in which a report of only this word belongs. */
static status add_runs(struct string_list *runs, char **home, const char *word) {
    if (path_exists(word) && !path_is_folder(word)) {
        AUTO(sweep_free) struct sweep sweep = {0};
        TRY(sweep_load(&sweep, word, NULL, 0));
        for (size_t i = 0; i < sweep.count; i++)
            string_list_add(runs, sweep.cells[i].settings->run.output);
        *home = string_copy(sweep.folder ? sweep.folder : sweep.cells->settings->run.output);
        return OK;
    }
    const size_t before = runs->count;
    add_runs_in(runs, word, 2);
    *home = string_copy(word);
    if (runs->count > before) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: not the folder of a run or of a sweep: there is no metrics.jsonl in it. Name "
                "the folder that run.output gives, such as runs/input, or the input file.",
                word);
}

/* The baseline's runs need not be named twice. */
static void add_baseline(struct string_list *runs, const char *baseline) {
    AUTO(string_list_free) struct string_list named = {0}, own = {0};
    for (size_t i = 0; i < runs->count; i++) {
        AUTO_FREE char *whole = path_absolute(runs->items[i]);
        string_list_add(&named, whole);
    }
    add_runs_in(&own, baseline, 1);
    for (size_t i = 0; i < own.count; i++) {
        AUTO_FREE char *whole = path_absolute(own.items[i]);
        if (!string_list_has(&named, whole)) string_list_add(runs, own.items[i]);
    }
}

status command_report(const struct invocation *call) {
    if (!grid_is_leader(call->grid)) return OK;
    const struct string_list *words = &call->arguments.words;
    const char *output = arguments_option(&call->arguments, "--output");
    const char *baseline = arguments_option(&call->arguments, "--baseline");
    AUTO(string_list_free) struct string_list runs = {0};
    AUTO_FREE char *home = NULL;
    for (size_t i = 0; i < words->count; i++) {
        free(home);
        home = NULL;
        TRY(add_runs(&runs, &home, words->items[i]));
    }
    const size_t named = runs.count;
    if (baseline) add_baseline(&runs, baseline);
    const char *folder = words->count == 1 && runs.count == named ? home : ".";
    AUTO_FREE char *path = output ? string_copy(output) : path_join(folder, "report.html");
    struct report_request request = {
        path,       REPORT_PAGE, &runs,
        state_read, baseline,    arguments_option(&call->arguments, "--by-run") != NULL};
    TRY(check_output(&request.format, path, output != NULL));
    TRY(report_write(request));
    log_info("Wrote %s.", path);
    return OK;
}
