/* report.h: a self-contained HTML page about one run or several, or a table of their scores. */
#pragma once
#include "base/status.h"
#include "base/strings.h"

#include <jansson.h>

#define REPORT_START "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>\n"
#define REPORT_MARKDOWN_START "<!-- t5mpi report -->\n"
#define REPORT_LATEX_START "% t5mpi report\n"

enum report_format { REPORT_PAGE, REPORT_CSV, REPORT_TSV, REPORT_MARKDOWN, REPORT_LATEX };

struct report_request {
    const char *path;
    enum report_format format;
    const struct string_list *folders;              /* Of runs, which need not have begun. */
    json_t *(*read_status)(const char *run_folder); /* Gives a run's status.json, or NULL. */
    const char *baseline;                           /* Or NULL. */
    bool by_run;                                    /* Seeds are not grouped. */
};

/* True for a folder that has a run, or scores of another system's file. */
bool report_can_read(const char *folder);
/* Reads what the runs have left so far, and replaces the file. For one rank. */
status report_write(struct report_request request);
