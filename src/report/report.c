#include "report/report.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"
#include "report/parts.h"
#include "report/style.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* ---- The top of the page ---- */

static void put_title(struct report *report) {
    if (report->count == 1)
        html_append_text(&report->page, report->runs[0].name);
    else
        buffer_printf(&report->page, "%zu runs compared", report->count);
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
    const struct scored_step *best = history_best(run, criterion);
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
        for (size_t i = 0; i < report->count; i++) {
            buffer_printf(&report->page, "<span>");
            report_run_label(report, i);
            buffer_printf(&report->page, "</span> ");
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
        chart_draw(&report->page, &(struct chart){kinds[kind].title, report->runs, curves,
                                                  report->count, kinds[kind].from_zero});
    }
    buffer_printf(&report->page, "</div>\n");
}

static void put_score_chart(struct report *report, const char *field) {
    AUTO_FREE struct curve *curves = memory_new(report->count, sizeof *curves);
    for (size_t i = 0; i < report->count; i++) {
        const struct scored_step *evaluations = report->runs[i].evaluations;
        for (size_t j = 0; j < report->runs[i].evaluation_count; j++)
            curve_add(&curves[i], evaluations[j].step,
                      history_number(evaluations[j].scores, field));
    }
    chart_draw(&report->page, &(struct chart){field, report->runs, curves, report->count, false});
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

static void put_samples(struct report *report) {
    for (size_t i = 0, shown = 0; i < report->count; i++) {
        if (json_array_size(report->runs[i].samples) == 0) continue;
        if (shown++ == 0) buffer_printf(&report->page, "<h2>Sample predictions</h2>");
        AUTO_FREE char *remark =
            string_format("The first rows at step %" PRId64, report->runs[i].sample_step);
        if (report->count == 1) buffer_printf(&report->page, "<p class='quiet'>%s.</p>", remark);
        put_run_table(report, i, remark, report_sample_table);
    }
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

static void put_page(struct report *report) {
    put_head(report);
    if (report->count == 1)
        put_totals(report);
    else
        report_overview_table(report);
    put_training(report);
    put_evaluation(report);
    put_test(report);
    report_confusions(report);
    put_samples(report);
    put_settings(report);
    buffer_printf(&report->page, "</main></body></html>\n");
}

/* ---- Reading and writing ---- */

static bool names_clash(const struct report *report) {
    for (size_t i = 0; i < report->count; i++)
        for (size_t j = 0; j < i; j++)
            if (strcmp(report->runs[i].name, report->runs[j].name) == 0) return true;
    return false;
}

static status read_runs(struct report *report, const struct string_list *folders,
                        json_t *(*read_status)(const char *)) {
    for (size_t i = 0; i < report->count; i++) {
        TRY(history_read(&report->runs[i], folders->items[i]));
        report->runs[i].status = read_status(folders->items[i]);
        const struct string_list *fields = &report->runs[i].fields;
        for (size_t j = 0; j < fields->count; j++)
            if (!string_list_has(&report->fields, fields->items[j]))
                string_list_add(&report->fields, fields->items[j]);
    }
    if (!names_clash(report)) return OK;
    for (size_t i = 0; i < report->count; i++) {
        free(report->runs[i].name);
        report->runs[i].name = string_copy(folders->items[i]);
    }
    return OK;
}

status report_write(const char *path, const struct string_list *run_folders,
                    json_t *(*read_status)(const char *run_folder)) {
    REQUIRE(run_folders->count > 0);
    struct report report = {.runs = memory_new(run_folders->count, sizeof *report.runs),
                            .count = run_folders->count};
    status result = read_runs(&report, run_folders, read_status);
    if (result.code == STATUS_OK) {
        enum records_format format;
        if (records_format_of(&format, path).code == STATUS_OK)
            report_summary(&report, format);
        else
            put_page(&report);
        result = file_replace(path, report.page.bytes, report.page.size);
    }
    for (size_t i = 0; i < report.count; i++) history_free(&report.runs[i]);
    free(report.runs);
    string_list_free(&report.fields);
    buffer_free(&report.page);
    return result;
}
