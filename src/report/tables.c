#include "report/parts.h"

#include "base/auto.h"
#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { EVALUATION_ROWS = 24 };

static void open_table(struct buffer *page, const char *kind, const char *headings) {
    buffer_printf(page, "<div class='card'><table class='%s'><tr>%s", kind, headings);
}

static void close_table(struct buffer *page) { buffer_printf(page, "</table></div>\n"); }

/* ---- Runs ---- */

void report_run_label(struct report *report, size_t run) {
    buffer_printf(&report->page, "<i class='dot c%zu'></i>", report->runs[run].colour);
    html_append_brief(&report->page, "", report->runs[run].name, "");
}

void report_run_state(struct report *report, size_t run) {
    const char *state = history_state(&report->runs[run]);
    const char *reason = text_of(report->runs[run].status, "reason");
    const char *tone = strcmp(state, "finished") == 0 ? "good"
                       : strcmp(state, "failed") == 0 ? "bad"
                                                      : "plain";
    buffer_printf(&report->page, "<span class='tag %s'>", tone);
    html_append_brief(&report->page, "", state, "</span>");
    if (*reason) html_append_brief(&report->page, " <span class='quiet'>", reason, "</span>");
}

static void put_brief_cell(struct buffer *page, bool known, double value) {
    buffer_printf(page, "<td>%s</td>", known ? brief_number(value).text : "&ndash;");
}

void report_overview_table(struct report *report) {
    struct buffer *page = &report->page;
    open_table(page, "numbers",
               "<th>Run</th><th class='words'>State</th><th>Steps</th><th>Last loss</th>"
               "<th>Tokens/s</th><th>Time in steps</th><th>Restarts</th></tr>");
    for (size_t i = 0; i < report->count; i++) {
        const struct history *run = &report->runs[i];
        buffer_printf(page, "\n<tr><td>");
        report_run_label(report, i);
        buffer_printf(page, "</td><td class='words'>");
        report_run_state(report, i);
        buffer_printf(page, "</td><td>%.0f</td>", run->steps);
        put_brief_cell(page, run->curves[CURVE_LOSS].count, run->curves[CURVE_LOSS].last_value);
        put_brief_cell(page, run->curves[CURVE_SPEED].count, run->tokens / run->seconds);
        buffer_printf(page, "<td>%s</td><td>%zu</td></tr>", human_seconds(run->seconds).text,
                      run->restart_count);
    }
    close_table(page);
}

/* ---- Scores ---- */

static void open_score_table(struct report *report, const char *headings) {
    open_table(&report->page, "numbers", headings);
    for (size_t i = 0; i < report->fields.count; i++)
        html_append_brief(&report->page, "<th>", report->fields.items[i], "</th>");
    buffer_printf(&report->page, "</tr>");
}

/* The best value of each field among the rows, some of which may be NULL. */
static double *best_values(const struct string_list *fields, const struct scored_step *const *rows,
                           size_t count) {
    double *best = memory_new(fields->count + 1, sizeof *best);
    for (size_t field = 0; field < fields->count; field++) {
        best[field] = NAN;
        for (size_t i = 0; i < count; i++) {
            const double value = rows[i] ? number_of(rows[i]->scores, fields->items[field]) : NAN;
            if (history_is_better(fields->items[field], value, best[field])) best[field] = value;
        }
    }
    return best;
}

static void put_scores(struct report *report, const json_t *scores, const double *best) {
    for (size_t i = 0; i < report->fields.count; i++) {
        const char *field = report->fields.items[i];
        const double value = number_of(scores, field);
        if (isnan(value))
            buffer_printf(&report->page, "<td>&ndash;</td>");
        else
            buffer_printf(&report->page, "<td%s>%.*f</td>", value == best[i] ? " class='best'" : "",
                          score_decimals(field), value);
    }
    buffer_printf(&report->page, "</tr>");
}

void report_comparison_table(struct report *report) {
    AUTO_FREE const struct scored_step **rows =
        memory_new(report->count, sizeof(struct scored_step *));
    for (size_t i = 0; i < report->count; i++)
        rows[i] = history_scored(&report->runs[i], SPLIT_VALIDATION);
    AUTO_FREE double *best = best_values(&report->fields, rows, report->count);
    open_score_table(report, "<th>Run</th><th class='words'>Best by</th><th>Step</th>");
    for (size_t i = 0; i < report->count; i++) {
        if (!rows[i]) continue;
        buffer_printf(&report->page, "\n<tr><td>");
        report_run_label(report, i);
        html_append_brief(&report->page, "</td><td class='words'>",
                          history_criterion(&report->runs[i]), "");
        buffer_printf(&report->page, "</td><td>%.0f</td>", rows[i]->step);
        put_scores(report, rows[i]->scores, best);
    }
    close_table(&report->page);
}

void report_test_table(struct report *report) {
    AUTO_FREE const struct scored_step **rows =
        memory_new(report->count, sizeof(struct scored_step *));
    for (size_t i = 0; i < report->count; i++) rows[i] = &report->runs[i].test;
    AUTO_FREE double *best =
        best_values(&report->fields, rows, report->count > 1 ? report->count : 0);
    open_score_table(report, "<th>Run</th><th>Step</th>");
    for (size_t i = 0; i < report->count; i++) {
        if (json_object_size(rows[i]->scores) == 0) continue;
        buffer_printf(&report->page, "\n<tr><td>");
        report_run_label(report, i);
        buffer_printf(&report->page, "</td><td>%.0f</td>", rows[i]->step);
        put_scores(report, rows[i]->scores, best);
    }
    close_table(&report->page);
}

/* Fills `rows` with the evaluations to show, each in its own place, and leaves the rest NULL. */
static void choose_evaluations(const struct scored_step **rows, const struct history *run) {
    const size_t count = run->evaluation_count;
    const size_t stride = (count + EVALUATION_ROWS - 1) / EVALUATION_ROWS;
    for (size_t i = 0; i < count; i++)
        if (i == 0 || (count - 1 - i) % stride == 0) rows[i] = &run->evaluations[i];
    for (size_t i = 0; i < run->fields.count; i++) {
        const struct scored_step *best = history_best(run, run->fields.items[i]);
        if (best) rows[best - run->evaluations] = best;
    }
}

void report_evaluation_table(struct report *report, size_t run) {
    const struct history *history = &report->runs[run];
    const size_t count = history->evaluation_count;
    AUTO_FREE const struct scored_step **rows = memory_new(count + 1, sizeof(struct scored_step *));
    choose_evaluations(rows, history);
    const struct scored_step *chosen = history_scored(history, SPLIT_VALIDATION);
    AUTO_FREE double *best = best_values(&report->fields, rows, count);
    size_t shown = 0;
    open_score_table(report, "<th>Step</th>");
    for (size_t i = 0; i < count; i++) {
        if (!rows[i]) continue;
        shown++;
        buffer_printf(&report->page, "\n<tr><td>%.0f", rows[i]->step);
        if (rows[i] == chosen)
            html_append_brief(&report->page, " <span class='tag good'>best by ",
                              history_criterion(history), "</span>");
        buffer_printf(&report->page, "</td>");
        put_scores(report, rows[i]->scores, best);
    }
    close_table(&report->page);
    if (shown < count)
        buffer_printf(&report->page,
                      "<p class='quiet'>%zu of %zu evaluations, with the best of each column. "
                      "metrics.jsonl has them all.</p>\n",
                      shown, count);
}

/* ---- Settings ---- */

/* Lists one setting's value in each run that has settings, and returns its key or NULL. */
static const char *setting_values(const struct report *report, size_t index,
                                  struct string_list *values) {
    const char *key = NULL;
    AUTO(buffer_free) struct buffer value = {0};
    string_list_free(values);
    for (size_t i = 0; i < report->count; i++)
        if (report->runs[i].settings &&
            settings_entry(report->runs[i].settings, index, &key, &value))
            string_list_add(values, buffer_text(&value));
    return values->count ? key : NULL;
}

static bool all_equal(const struct string_list *values) {
    for (size_t i = 1; i < values->count; i++)
        if (strcmp(values->items[i], values->items[0]) != 0) return false;
    return true;
}

void report_settings_table(struct report *report, bool differing) {
    struct buffer *page = &report->page;
    open_table(page, "settings", differing ? "<th>Setting</th>" : "<th>Setting</th><th>Value</th>");
    for (size_t i = 0; differing && i < report->count; i++) {
        if (!report->runs[i].settings) continue;
        buffer_printf(page, "<th>");
        report_run_label(report, i);
        buffer_printf(page, "</th>");
    }
    buffer_printf(page, "</tr>");
    struct string_list values = {0};
    const char *key;
    for (size_t index = 0; (key = setting_values(report, index, &values)); index++) {
        if (all_equal(&values) == differing || (!differing && !*values.items[0])) continue;
        html_append_brief(page, "\n<tr><td>", key, "</td>");
        for (size_t i = 0; i < (differing ? values.count : 1); i++)
            html_append_brief(page, "<td>", *values.items[i] ? values.items[i] : "\u2013", "</td>");
        buffer_printf(page, "</tr>");
    }
    close_table(page);
}
