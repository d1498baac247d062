/* parts.h: what the files of a report share, each section using only those above it. */
#pragma once
#include "io/table/writer.h"
#include "settings/settings.h"

#include <jansson.h>

/* ---- html.c: any text, made safe to stand in a page ---- */

/* Appends `text` as the content of an HTML element, on one line: a line feed becomes <br>. */
void html_append_text(struct buffer *out, const char *text);

/* ---- curve.c: a series of any length, thinned to a fixed size as it arrives ---- */

enum { CURVE_CAPACITY = 400 };

/* Consecutive values. Their extremes are kept, so that thinning hides no spike. */
struct bin {
    double step, value; /* Means. */
    double low, high;
    int64_t count;
};

/* Zeroed, it is empty. */
struct curve {
    struct bin bins[CURVE_CAPACITY];
    size_t count;
    int halvings; /* A full bin holds 2 to this power values. */
    double last_value;
};

/* Passes over a value that is not a number. */
void curve_add(struct curve *curve, double step, double value);

/* ---- history.c: what a report shows of one run, read from its folder ---- */

enum train_curve { CURVE_LOSS, CURVE_RATE, CURVE_GRADIENT, CURVE_SPEED, TRAIN_CURVES };

struct scored_step {
    double step;
    json_t *scores;     /* By field or, in a mixture, by "task/field". */
    json_t *confusions; /* By task, or under "". */
    bool is_outdated;   /* What is evaluated has changed since, so it cannot be the best. */
};

struct history {
    char *name;
    struct settings *settings; /* NULL when they cannot be read. */
    json_t *status;            /* status.json, or NULL. */

    struct curve curves[TRAIN_CURVES];
    double steps, skipped_steps, seconds, tokens, last_time;
    double *restarts; /* The first step after each. */
    size_t restart_count, restart_capacity;

    struct scored_step *evaluations;
    size_t evaluation_count, evaluation_capacity;
    struct string_list fields; /* All that the evaluations have. */
    struct scored_step test;   /* On data.test. It may have no scores. */

    json_t *samples; /* The first records of the newest evaluation. */
    int64_t sample_step;
};

/* Takes what there is, since a run may be young, live or killed. Free `out` either way. */
status history_read(struct history *out, const char *folder);
void history_free(struct history *history);

/* A number of a JSON object, or NAN. */
double history_number(const json_t *object, const char *key);
/* True when `value` is a number and beats `other`, which may be NAN. */
bool history_is_better(const char *field, double value, double other);
/* As eval.best counts it: in a mixture, a field without its task is the tasks' mean. Or NAN. */
double history_score(const struct scored_step *evaluation, const char *field);
/* The evaluation with the best value of `field`, and of those the least loss; or NULL. */
const struct scored_step *history_best(const struct history *history, const char *field);
/* The field by which the run chooses its best checkpoint. */
const char *history_criterion(const struct history *history);

/* ---- chart.c: one quantity of one or more runs against the step, as inline SVG ---- */

enum { REPORT_COLOURS = 8 }; /* The classes c0, c1 and so on of the page's style. */

struct chart {
    const char *title;
    const struct history *runs;
    const struct curve *curves; /* One for each run; some may be empty. */
    size_t count;
    bool from_zero; /* Else the axis fits the values, and is logarithmic if they range widely. */
};

/* Appends a <figure>, or nothing when all the curves are empty. */
void chart_draw(struct buffer *page, const struct chart *chart);
/* Three or four digits of a number: "0.00123", "1e-5", "25.4", "120k". */
struct short_text brief_number(double value);

/* ---- tables.c: the tables of a report. Each function appends HTML to the page ---- */

struct report {
    struct buffer page;
    struct history *runs;
    size_t count;
    struct string_list fields; /* Of the evaluations and tests of all runs. */
};

/* A run's name after a dot of its colour. */
void report_run_label(struct report *report, size_t run);
/* Its state and the reason for it. */
void report_run_state(struct report *report, size_t run);
/* A row for each run: its state and totals. */
void report_overview_table(struct report *report);
/* A row for each run: its best evaluation. */
void report_comparison_table(struct report *report);
/* A row for each run that was scored on data.test. */
void report_test_table(struct report *report);
/* A row for each evaluation of a run or, of very many, for the best and an even choice. */
void report_evaluation_table(struct report *report, size_t run);
void report_sample_table(struct report *report, size_t run);
/* A column for each run: the settings that differ between runs, or those that they share. */
void report_settings_table(struct report *report, bool differing);

/* ---- confusion.c ---- */

/* Appends a section with each run's confusion matrices, if any has one. */
void report_confusions(struct report *report);

/* ---- summary.c: the runs as data ---- */

/* Appends a record for each run: its state, its best evaluation and its test scores. */
void report_summary(struct report *report, enum records_format format);
