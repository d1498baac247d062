/* tables.h: the tables of a report. Each function appends HTML to the page. */
#pragma once
#include "base/strings.h"
#include "report/history.h"

struct report {
    struct buffer page;
    struct history *runs;
    size_t count;
    struct string_list fields; /* Of the evaluations of all runs. */
};

/* A run's name after a dot of its colour. */
void report_run_label(struct report *report, size_t run);
/* Its state and the reason for it. */
void report_run_state(struct report *report, size_t run);
/* A row for each run: its state and totals. */
void report_overview_table(struct report *report);
/* A row for each run: its best evaluation. */
void report_comparison_table(struct report *report);
/* A row for each evaluation of a run or, of very many, for the best and an even choice. */
void report_evaluation_table(struct report *report, size_t run);
void report_sample_table(struct report *report, size_t run);
/* A column for each run: the settings that differ between runs, or those that they share. */
void report_settings_table(struct report *report, bool differing);
