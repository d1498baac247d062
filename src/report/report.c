#include "report/report.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "report/parts.h"
#include "report/style.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

/* ---- The top of the page ---- */

static void put_title(struct report *report) {
    if (report->count == 1)
        html_append_text(&report->page, report->runs[0].name);
    else if (report->count)
        buffer_printf(&report->page, "%zu runs compared", report->count);
    else
        buffer_printf(&report->page, "Scores");
}

static void put_last_activity(struct report *report) {
    const double year_3000 = 3.25e10;
    time_t last = 0;
    for (size_t i = 0; i < report->count; i++)
        if (report->runs[i].last_time > (double)last && report->runs[i].last_time < year_3000)
            last = (time_t)report->runs[i].last_time;
    struct tm parts;
    char text[32];
    if (last && gmtime_r(&last, &parts) && strftime(text, sizeof text, "%F %R", &parts))
        buffer_printf(&report->page, " &middot; as of %s UTC", text);
}

static void put_head(struct report *report) {
    buffer_printf(&report->page, REPORT_START
                  "<meta name='viewport' content='width=device-width,initial-scale=1'>\n"
                  "<meta http-equiv='Content-Security-Policy' "
                  "content=\"default-src 'none';style-src 'unsafe-inline'\">\n<title>");
    put_title(report);
    buffer_printf(&report->page,
                  " &middot; t5mpi</title>\n<style>\n%s</style></head>\n"
                  "<body><main><div class='quiet'>t5mpi report",
                  report_style);
    put_last_activity(report);
    buffer_printf(&report->page, "</div><h1>");
    put_title(report);
    buffer_printf(&report->page, "</h1>\n");
}

static void put_total(struct buffer *page, const char *name, const char *value) {
    buffer_printf(page, "<div><span class='quiet'>");
    html_append_text(page, name);
    buffer_printf(page, "</span><b>%s</b></div>", value);
}

static void put_count(struct buffer *page, const char *name, double count) {
    AUTO_FREE char *digits = string_format("%.0f", count);
    put_total(page, name, digits);
}

static void put_totals(struct report *report) {
    struct buffer *page = &report->page;
    const struct history *run = &report->runs[0];
    buffer_printf(page, "<p>");
    report_run_state(report, 0);
    buffer_printf(page, "</p>\n<div class='totals'>");
    put_count(page, "Steps", run->steps);
    if (run->curves[CURVE_LOSS].count)
        put_total(page, "Last training loss",
                  brief_number(run->curves[CURVE_LOSS].last_value).text);
    const char *criterion = history_criterion(run);
    const struct scored_step *best = history_scored(run, SPLIT_VALIDATION);
    if (best) {
        AUTO_FREE char *name = string_format("Best evaluated %s", criterion);
        put_total(page, name, brief_number(history_score(best, criterion)).text);
    }
    if (run->curves[CURVE_SPEED].count)
        put_total(page, "Tokens per second", brief_number(run->tokens / run->seconds).text);
    put_total(page, "Time in steps", human_seconds(run->seconds).text);
    put_count(page, "Restarts", (double)run->restart_count);
    if (run->skipped_steps > 0) put_count(page, "Skipped steps", run->skipped_steps);
    buffer_printf(page, "</div>\n");
}

/* ---- Curves ---- */

static void open_charts(struct report *report) {
    if (report->count > 1) {
        buffer_printf(&report->page, "<p class='legend'>");
        for (const struct system *s = report->systems; s < report->systems + report->system_count;
             s++) {
            if (s->runs[0]->file) continue;
            buffer_printf(&report->page, "<span><i class='dot c%zu'></i>", s->runs[0]->colour);
            html_append_brief(&report->page, "", s->name, "</span> ");
        }
        buffer_printf(&report->page, "</p>");
    }
    buffer_printf(&report->page, "<div class='charts'>\n");
}

static void put_training(struct report *report) {
    static const struct chart kinds[TRAIN_CURVES] = {
        [CURVE_LOSS] = {.title = "Training loss"},
        [CURVE_RATE] = {.title = "Learning rate", .from_zero = true},
        [CURVE_GRADIENT] = {.title = "Gradient norm"},
        [CURVE_SPEED] = {.title = "Tokens per second", .from_zero = true},
    };
    bool trained = false, thinned = false, restarted = false;
    for (size_t i = 0; i < report->count; i++) {
        trained |= report->runs[i].curves[CURVE_RATE].count > 0;
        thinned |= report->runs[i].curves[CURVE_RATE].halvings > 0;
        restarted |= report->runs[i].restart_count > 0;
    }
    buffer_printf(&report->page, "<h2>Training</h2><p class='quiet'>%s%s%s</p>",
                  trained ? "By step." : "No step has been taken.",
                  thinned ? " A line is the mean of nearby steps, and its band their range." : "",
                  restarted ? " Dotted lines mark restarts." : "");
    open_charts(report);
    AUTO_FREE struct curve *curves = memory_new(report->count, sizeof *curves);
    for (size_t kind = 0; kind < TRAIN_CURVES; kind++) {
        for (size_t i = 0; i < report->count; i++) curves[i] = report->runs[i].curves[kind];
        chart_draw(&report->page,
                   &(struct chart){kinds[kind].title, report->runs, curves, report->count,
                                   .from_zero = kinds[kind].from_zero});
    }
    buffer_printf(&report->page, "</div>\n");
}

static void put_score_chart(struct report *report, const char *field) {
    AUTO_FREE struct curve *curves = memory_new(report->count, sizeof *curves);
    for (size_t i = 0; i < report->count; i++) {
        const struct scored_step *evaluations = report->runs[i].evaluations;
        for (size_t j = 0; j < report->runs[i].evaluation_count; j++)
            curve_add(&curves[i], evaluations[j].step, number_of(evaluations[j].scores, field));
    }
    chart_draw(&report->page, &(struct chart){field, report->runs, curves, .count = report->count});
}

/* ---- Sections with a table for each run, folded away when there are several ---- */

static void put_run_table(struct report *report, size_t run, const char *remark,
                          void (*put_table)(struct report *, size_t)) {
    if (report->count == 1) {
        put_table(report, run);
        return;
    }
    buffer_printf(&report->page, "<details><summary>");
    report_run_label(report, run);
    buffer_printf(&report->page, " <span class='quiet'>%s</span></summary>", remark);
    put_table(report, run);
    buffer_printf(&report->page, "</details>\n");
}

static void put_evaluation(struct report *report) {
    size_t evaluations = 0;
    for (size_t i = 0; i < report->count; i++) evaluations += report->runs[i].evaluation_count;
    if (report->fields.count == 0 || evaluations == 0) return;
    buffer_printf(&report->page, "<h2>Evaluation</h2>");
    open_charts(report);
    for (size_t i = 0; i < report->fields.count; i++)
        put_score_chart(report, report->fields.items[i]);
    buffer_printf(&report->page, "</div>\n");
    if (report->count > 1) report_comparison_table(report);
    for (size_t i = 0; i < report->count; i++)
        if (report->runs[i].evaluation_count)
            put_run_table(report, i, "evaluations", report_evaluation_table);
}

static void put_test(struct report *report) {
    size_t scores = 0;
    for (size_t i = 0; i < report->count; i++)
        scores += json_object_size(report->runs[i].test.scores);
    if (scores == 0) return;
    buffer_printf(&report->page, "<h2>Test</h2><p class='quiet'>The exported weights, scored once "
                                 "on data.test.</p>");
    report_test_table(report);
}

static void put_settings(struct report *report) {
    size_t known = 0;
    for (size_t i = 0; i < report->count; i++) known += report->runs[i].settings != NULL;
    if (known == 0) return;
    if (report->count == 1) {
        buffer_printf(&report->page, "<h2>Settings</h2><details><summary>All settings</summary>");
    } else {
        buffer_printf(&report->page, "<h2>Settings that differ</h2>");
        report_settings_table(report, true);
        buffer_printf(&report->page, "<details><summary>Settings in common</summary>");
    }
    report_settings_table(report, false);
    buffer_printf(&report->page, "</details>\n");
}

static bool compares(const struct report *report) {
    return report->count != 1 || report->file_count || report->notes.count;
}

static status put_page(struct report *report) {
    put_head(report);
    if (report->count == 1) put_totals(report);
    if (compares(report)) {
        buffer_printf(&report->page, "<h2>Scores</h2>");
        report_scores(report, MARKUP_HTML);
        report_sweep_charts(report);
    }
    if (report->count > 1) {
        buffer_printf(&report->page, "<h2>Runs</h2>");
        report_overview_table(report);
    }
    if (report->count) put_training(report);
    put_evaluation(report);
    put_test(report);
    report_breakdown(report);
    report_confusions(report);
    TRY(report_samples(report));
    put_settings(report);
    buffer_printf(&report->page, "</main></body></html>\n");
    return OK;
}

static status put_report(struct report *report, enum report_format format) {
    switch (format) {
    case REPORT_PAGE: return put_page(report);
    case REPORT_CSV: report_summary(report, RECORDS_CSV); break;
    case REPORT_TSV: report_summary(report, RECORDS_TSV); break;
    case REPORT_MARKDOWN:
        buffer_printf(&report->page, "%s\n", REPORT_MARKDOWN_START);
        report_scores(report, MARKUP_MARKDOWN);
        break;
    case REPORT_LATEX:
        buffer_printf(&report->page, "%s", REPORT_LATEX_START);
        report_scores(report, MARKUP_LATEX);
        break;
    }
    return OK;
}

/* ---- Reading and writing ---- */

static bool names_clash(const struct report *report) {
    for (size_t i = 0; i < report->count; i++)
        for (size_t j = 0; j < i; j++)
            if (strcmp(report->runs[i].name, report->runs[j].name) == 0) return true;
    return false;
}

static bool holds_run(const char *folder) {
    return folder_holds(folder, "metrics.jsonl") || folder_holds(folder, "settings.toml");
}

bool report_can_read(const char *folder) {
    return holds_run(folder) || folder_holds(folder, "results.jsonl");
}

static status read_runs(struct report *report, struct report_request request) {
    report->runs = memory_new(request.folders->count, sizeof *report->runs);
    for (size_t i = 0; i < request.folders->count; i++) {
        const char *folder = request.folders->items[i];
        if (!holds_run(folder)) continue;
        struct history *run = &report->runs[report->count++];
        TRY(history_read(run, folder));
        run->status = request.read_status(folder);
    }
    const bool clash = names_clash(report);
    for (size_t i = 0; clash && i < report->count; i++) {
        free(report->runs[i].name);
        report->runs[i].name = string_copy(report->runs[i].folder);
    }
    return OK;
}

static void list_fields(struct report *report) {
    for (size_t i = 0; i < report->count + report->file_count; i++) {
        const struct string_list *fields = &report->runs[i].fields;
        for (size_t j = 0; j < fields->count; j++)
            if (!string_list_has(&report->fields, fields->items[j]))
                string_list_add(&report->fields, fields->items[j]);
    }
}

static void note_missing_runs(struct report *report, struct report_request request) {
    for (size_t i = 0; request.folders->count > 1 && i < request.folders->count; i++) {
        const char *folder = request.folders->items[i];
        if (holds_run(folder)) continue;
        json_auto_t *state = request.read_status(folder);
        if (state || !report_can_read(folder))
            report_note(report, "%s has not begun to train. %s", path_name(folder),
                        text_of(state, "reason"));
    }
}

static void report_free(struct report *report) {
    systems_free(report);
    for (size_t i = 0; i < report->count + report->file_count; i++) history_free(&report->runs[i]);
    free(report->runs);
    free(report->differences);
    string_list_free(&report->fields);
    string_list_free(&report->notes);
    buffer_free(&report->page);
}

status report_write(struct report_request request) {
    AUTO(report_free) struct report report = {0};
    TRY(read_runs(&report, request));
    TRY(other_systems_read(&report, request.folders));
    if (report.count + report.file_count == 0)
        return fail(STATUS_BAD_INPUT, "%s: no run has begun here, so there is nothing to report.",
                    request.folders->items[0]);
    list_fields(&report);
    note_missing_runs(&report, request);
    systems_form(&report, request.by_run);
    if (request.baseline && report.system_count == 1) { /* The seeds themselves are compared. */
        systems_free(&report);
        systems_form(&report, true);
    }
    if (request.baseline) TRY(baseline_compare(&report, request.baseline));
    TRY(put_report(&report, request.format));
    for (size_t i = 0; i < report.notes.count; i++) log_warning("%s", report.notes.items[i]);
    return file_replace(request.path, report.page.bytes, report.page.size);
}
