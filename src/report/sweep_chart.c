#include "report/parts.h"

#include "base/auto.h"
#include "base/memory.h"

#include <math.h>
#include <string.h>

/* A subset may be a share or a count, so its rows are drawn where they are known. */
static bool counts_rows(const struct report *report, const char *key) {
    for (size_t i = 0; i < report->count; i++)
        if (isnan(history_train_rows(&report->runs[i]))) return false;
    return strcmp(key, "data.train_subset") == 0;
}

/* The other settings in which systems differ: each combination of them is a line. */
static char *line_name(const struct report *report, const struct system *system,
                       const char *swept) {
    AUTO(buffer_free) struct buffer name = {0};
    for (size_t i = 0; i < report->varied.count; i++) {
        const char *key = report->varied.items[i];
        if (strcmp(key, swept) != 0)
            buffer_printf(&name, "%s%s=%s", name.size ? "," : "", strchr(key, '.') + 1,
                          system_setting(system, key));
    }
    return string_copy(buffer_text(&name));
}

static void insert_point(struct curve *curve, double x, struct spread score) {
    const double bar = isnan(score.deviation) ? 0 : score.deviation;
    if (curve->count == CURVE_CAPACITY) return;
    size_t at = curve->count++;
    for (; at && curve->bins[at - 1].step > x; at--) curve->bins[at] = curve->bins[at - 1];
    curve->bins[at] = (struct bin){x, score.mean, score.mean - bar, score.mean + bar, 1};
}

static void put_legend(struct buffer *page, const struct string_list *names) {
    buffer_printf(page, "<p class='legend'>");
    for (size_t i = 0; i < names->count; i++) {
        buffer_printf(page, "<span><i class='dot c%zu'></i>", i % REPORT_COLOURS);
        html_append_brief(page, "", names->items[i], "</span> ");
    }
    buffer_printf(page, "</p>");
}

static void put_charts(struct report *report, const char *key, const char *field) {
    const size_t most = report->system_count;
    const bool by_rows = counts_rows(report, key);
    AUTO(string_list_free) struct string_list names = {0};
    AUTO_FREE struct curve *curves = memory_new(SPLITS * most, sizeof *curves);
    bool has_line = false;
    for (const struct system *s = report->systems; s < report->systems + most; s++) {
        const double x =
            by_rows ? history_train_rows(s->runs[0]) : metrics_number(system_setting(s, key));
        if (isnan(x)) continue;
        AUTO_FREE char *name = line_name(report, s, key);
        size_t line = 0;
        while (line < names.count && strcmp(names.items[line], name) != 0) line++;
        if (line == names.count) string_list_add(&names, name);
        for (enum split split = 0; split < SPLITS; split++) {
            const struct spread score = system_spread(s, split, field);
            if (!isnan(score.mean)) insert_point(&curves[split * most + line], x, score);
            has_line |= curves[split * most + line].count > 1;
        }
    }
    if (!has_line) return;
    if (names.count > 1) put_legend(&report->page, &names);
    buffer_printf(&report->page, "<div class='charts'>\n");
    for (enum split split = 0; split < SPLITS; split++) {
        AUTO_FREE char *title =
            string_format("%s %s", split == SPLIT_TEST ? "Test" : "Validation", field);
        chart_draw(&report->page,
                   &(struct chart){title, .curves = curves + split * most, .count = names.count,
                                   .against = by_rows ? "training rows" : key,
                                   .names = names.items});
    }
    buffer_printf(&report->page, "</div>\n");
}

/* Of the score that chooses the best step and, if that is the loss, of the first metric too. */
void report_sweep_charts(struct report *report) {
    if (!report->varied.count) return;
    const char *criterion = history_criterion(report->runs), *metric = NULL;
    for (size_t i = report->fields.count; strcmp(criterion, "loss") == 0 && i-- > 0;)
        if (!string_ends_with(report->fields.items[i], "loss")) metric = report->fields.items[i];
    for (size_t i = 0; i < report->varied.count; i++) {
        put_charts(report, report->varied.items[i], criterion);
        if (metric) put_charts(report, report->varied.items[i], metric);
    }
}
