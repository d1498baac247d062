/* parts.h: what the files of a report share, each section using only those above it. */
#pragma once
#include "io/table/writer.h"
#include "metrics/significance.h"
#include "settings/settings.h"

#include <jansson.h>

/* ---- html.c: any text, made safe to stand in a page ---- */

/* Appends `text` as the content of an HTML element, on one line: a line feed becomes <br>. */
void html_append_text(struct buffer *out, const char *text);
/* The same between two pieces of markup, and cut to a length that suits a table. Accepts NULL. */
void html_append_brief(struct buffer *out, const char *before, const char *text, const char *after);

/* ---- markup.c: a table of texts, as HTML, Markdown or LaTeX ---- */

/* Appends Markdown that reads as `text`, on one line. */
void markup_append_markdown(struct buffer *out, const char *text);

enum markup { MARKUP_HTML, MARKUP_MARKDOWN, MARKUP_LATEX };
enum cell_kind { CELL_WORDS, CELL_BOLD_WORDS, CELL_NUMBER };

/* Zeroed, it is empty. Its first row is the headings, whose kinds align the columns. */
struct text_table {
    struct string_list texts;
    enum cell_kind *kinds;
    size_t capacity, columns;
};

PRINTF_LIKE(3)
void markup_cell(struct text_table *table, enum cell_kind kind, const char *format, ...);
void markup_end_headings(struct text_table *table);
/* Appends nothing for a table of only headings. */
void markup_table(struct buffer *out, enum markup markup, const struct text_table *table);
void markup_paragraph(struct buffer *out, enum markup markup, const char *text);
void markup_free(struct text_table *table);

/* ---- json_lines.c: the objects of a file that may still be growing ---- */

struct line_reader {
    void *context;
    void (*take)(void *context, json_t *object);
    /* Or NULL. Returns true if it has dealt with the line, which is then not parsed. */
    bool (*scan)(void *context, const char *line);
};

/* An absent file has no lines. */
status json_lines_read(const char *path, struct line_reader reader);
/* A number of a JSON object, or NAN. */
double number_of(const json_t *object, const char *key);
/* A string of a JSON object, or "". */
const char *text_of(const json_t *object, const char *key);

/* ---- step_line.c: the train objects, which are nearly all of metrics.jsonl ---- */

enum step_field {
    STEP_NUMBER,
    STEP_LOSS,
    STEP_RATE,
    STEP_GRADIENT,
    STEP_ROWS,
    STEP_SOURCE_TOKENS,
    STEP_TARGET_TOKENS,
    STEP_SECONDS,
    STEP_TIME,
    STEP_SKIPPED,
    STEP_RESUMED,
    STEP_FIELDS
};

/* Both give NAN for a field that is absent, and 1 for true. The first is many times faster, and
 * returns false for any line that is not spelt as a run spells it. */
bool step_line_scan(double values[STEP_FIELDS], const char *line);
void step_line_take(double values[STEP_FIELDS], const json_t *event);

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

enum split { SPLIT_VALIDATION, SPLIT_TEST, SPLITS };
enum { RECENT_STEPS = 100 };

struct scored_step {
    double step;
    json_t *scores;   /* By field or, in a mixture, by "task/field". */
    json_t *events;   /* By task, or under "". Only the best evaluation and the test keep them. */
    bool is_outdated; /* What is evaluated has changed since, so it cannot be the best. */
};

struct history {
    char *name, *folder;
    char *file;                /* For another system, its predictions; NULL for a run. */
    struct settings *settings; /* NULL when they cannot be read. */
    json_t *status, *manifest; /* status.json and run.json, or NULL. */
    json_t *recipe; /* By key, the settings that decide the scores, but for the seed; or NULL. */
    size_t colour;

    struct curve curves[TRAIN_CURVES]; /* The loss's last value is a mean over steps. */
    double steps, skipped_steps, seconds, rows, tokens, last_time;
    double recent_losses[RECENT_STEPS]; /* A ring. */
    size_t loss_count;
    double *restarts; /* The first step after each. */
    size_t restart_count, restart_capacity;

    struct scored_step *evaluations;
    size_t evaluation_count, evaluation_capacity;
    size_t chosen;             /* The best evaluation by the run's criterion. */
    struct string_list fields; /* All that the evaluations have. */
    struct scored_step test;   /* On data.test. It may have no scores. */
};

struct history history_begin(const char *name, const char *folder);
/* Takes what there is, since a run may be young, live or killed. Free `out` either way. */
status history_read(struct history *out, const char *folder);
/* Takes an eval object as all that is known of a split. */
void history_set_scores(struct history *history, enum split split, json_t *event);
void history_free(struct history *history);

/* The chosen evaluation, or the test; NULL if there is none. */
const struct scored_step *history_scored(const struct history *history, enum split split);
/* One of its scores, or NAN. See history_score. */
double history_result(const struct history *history, enum split split, const char *field);
/* "finished" and so on. */
const char *history_state(const struct history *history);
/* The rows of an epoch, or NAN. data.train_subset may have drawn a few more. */
double history_train_rows(const struct history *history);
/* True when `value` is a number and beats `other`, which may be NAN. */
bool history_is_better(const char *field, double value, double other);
/* As eval.best counts it: in a mixture, a field without its task is the tasks' mean. Or NAN. */
double history_score(const struct scored_step *evaluation, const char *field);
/* The evaluation with the best value of `field`, and of those the least loss; or NULL. */
const struct scored_step *history_best(const struct history *history, const char *field);
/* The field by which the run chooses its best checkpoint. */
const char *history_criterion(const struct history *history);

/* ---- predictions.c: the records in evaluations/ ---- */

/* A new array of those behind history_scored. It is empty if nothing was decoded. */
status predictions_read(json_t **out, const struct history *run, enum split split);
/* Those of the newest evaluation that has any, and its step. */
status predictions_read_newest(json_t **out, double *step, const struct history *run);
/* The index of the first record that is of another input in `b` than in `a`, or -1. */
ptrdiff_t predictions_first_mismatch(const json_t *a, const json_t *b);

/* ---- chart.c: one quantity of one or more runs, as inline SVG ---- */

enum { REPORT_COLOURS = 8 }; /* The classes c0, c1 and so on of the page's style. */

struct chart {
    const char *title;
    const struct history *runs;
    const struct curve *curves; /* One for each run; some may be empty. */
    size_t count;
    bool from_zero; /* Else the axis fits the values, and is logarithmic if they range widely. */
    /* NULL for the step. Else there are no runs, but `names`; a bin's step is a value of this
     * setting, and its range an error bar. */
    const char *against;
    char *const *names;
};

/* Appends a <figure>, or nothing when all the curves are empty. */
void chart_draw(struct buffer *page, const struct chart *chart);
/* Three or four digits of a number: "0.00123", "1e-5", "25.4", "120k". */
struct short_text brief_number(double value);

/* ---- systems.c: the runs, grouped over their seeds ---- */

/* Runs that differ only in the seed, or another system's file. */
struct system {
    char *name;
    struct history **runs; /* The finished come first, and only they count. */
    size_t finished, count;
};

struct difference {
    const struct system *system;
    enum split split;
    const char *field;
    struct verdict verdict;
    bool covers_seeds, covers_inputs;
};

struct report {
    struct buffer page;
    struct history *runs;
    size_t count, file_count;  /* The other systems' files follow the runs. */
    struct string_list fields; /* Of the evaluations and tests of all runs. */

    struct system *systems;
    size_t system_count;
    const struct system *chosen, *baseline; /* The best on validation. Either may be NULL. */
    struct string_list varied;              /* The settings in which systems differ. */
    struct string_list notes;               /* What a reader of the scores must know. */
    struct difference *differences;
    size_t difference_count, difference_capacity;
};

struct spread {
    double mean, deviation; /* NAN where a run lacks the score; the latter also for one run. */
};

/* With `by_run`, each run is a system. Call it once. */
void systems_form(struct report *report, bool by_run);
void systems_free(struct report *report);
struct spread system_spread(const struct system *system, enum split split, const char *field);
struct spread spread_of(const double *values, size_t count);
/* A setting as a person would write it, or "". */
const char *system_setting(const struct system *system, const char *key);
/* False for all but a few of very many, so that the page and the time to make it stay small. */
bool system_is_featured(const struct report *report, const struct system *system);
PRINTF_LIKE(2) void report_note(struct report *report, const char *format, ...);

/* ---- data_hashes.c: what run.json says of the data ---- */

/* A file that two runs had with other contents, or NULL. `setting` may be NULL for any. */
const char *data_hashes_conflict(const struct history *a, const struct history *b,
                                 const char *setting);

/* ---- other_systems.c ---- */

/* Adds the files that `eval --predictions` has scored in these folders. Call it after the runs. */
status other_systems_read(struct report *report, const struct string_list *folders);

/* ---- baseline.c: the tests of differences ---- */

/* `name` is a system's or a run's, or a path. */
status baseline_compare(struct report *report, const char *name);
/* The test rows if both were scored on them, else the validation rows; SPLITS for neither. */
enum split baseline_shared_split(const struct system *a, const struct system *b);

/* ---- scores.c: the systems' scores, for people ---- */

/* "test/" or "". */
const char *split_prefix(enum split split);
int score_decimals(const char *field);
/* Both add a dash for NAN. */
void score_cell(struct text_table *table, double value, int decimals);
void score_cell_spread(struct text_table *table, struct spread spread, int decimals);
/* What the standard error and the p-value account for, in words. */
const char *difference_covers(const struct difference *difference);
/* Appends the table of scores, that of differences, and the notes. */
void report_scores(struct report *report, enum markup markup);

/* ---- breakdown.c ---- */

/* Appends a section with the scores for each value of eval.breakdown's columns, if there are any.
 */
void report_breakdown(struct report *report);

/* ---- sweep_chart.c ---- */

/* Appends charts of the score against each number in which the systems differ. */
void report_sweep_charts(struct report *report);

/* ---- samples.c ---- */

/* Appends the sections of the worst rows, and of those on which two systems differ most. */
status report_samples(struct report *report);

/* ---- tables.c: the tables of a report. Each function appends HTML to the page ---- */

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
/* A column for each run: the settings that differ between runs, or those that they share. */
void report_settings_table(struct report *report, bool differing);

/* ---- confusion.c ---- */

/* Appends a section with each run's confusion matrices, if any has one. */
void report_confusions(struct report *report);

/* ---- summary.c: the systems as data ---- */

/* Appends a record for each system, and then one for each run that has not finished. */
void report_summary(struct report *report, enum records_format format);
