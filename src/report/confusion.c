/* confusion.c: the confusion matrices of a run's test or, without one, of its best evaluation. */
#include "report/parts.h"

#include <math.h>

static bool has_matrix(const struct scored_step *step) {
    const char *task;
    json_t *event;
    if (!step) return false;
    json_object_foreach(step->events, task, event) {
        if (json_object_get(event, "confusion")) return true;
    }
    return false;
}

static const struct scored_step *shown_step(const struct history *run) {
    const struct scored_step *best = history_scored(run, SPLIT_VALIDATION);
    return has_matrix(&run->test) ? &run->test : has_matrix(best) ? best : NULL;
}

static void put_label(struct buffer *page, const json_t *label) {
    buffer_printf(page, "<th dir='auto'>");
    html_append_text(page, json_is_string(label) ? json_string_value(label) : "");
    buffer_printf(page, "</th>");
}

/* A cell's shade is its share of the row, so that a rare class shows as well as a common one. */
static void put_row(struct buffer *page, const json_t *counts, size_t size, size_t own) {
    double total = 0;
    for (size_t i = 0; i < size; i++) total += json_number_value(json_array_get(counts, i));
    for (size_t i = 0; i < size; i++) {
        const double count = json_number_value(json_array_get(counts, i));
        buffer_printf(page, "<td style='background:rgba(%s,%.2f)'>%.0f</td>",
                      i == own ? "20,160,120" : "220,68,88", 0.6 * count / fmax(total, 1), count);
    }
}

static void put_matrix(struct buffer *page, const json_t *matrix) {
    const json_t *labels = json_object_get(matrix, "labels");
    const size_t size = (size_t)fmin((double)json_array_size(labels), METRICS_MOST_CONFUSED);
    buffer_printf(page, "<div class='card'><table class='numbers confusion'><tr><th></th>");
    for (size_t i = 0; i < size; i++) put_label(page, json_array_get(labels, i));
    for (size_t i = 0; i < size; i++) {
        buffer_printf(page, "</tr>\n<tr>");
        put_label(page, json_array_get(labels, i));
        put_row(page, json_array_get(json_object_get(matrix, "counts"), i), size, i);
    }
    buffer_printf(page, "</tr></table></div>\n");
}

void report_confusions(struct report *report) {
    struct buffer *page = &report->page;
    for (size_t i = 0, shown = 0; i < report->count; i++) {
        const struct scored_step *step = shown_step(&report->runs[i]);
        if (!step) continue;
        if (shown++ == 0)
            buffer_printf(page, "<h2>Confusion matrix</h2><p class='quiet'>A row for each label, "
                                "and a column for each prediction.</p>");
        const char *task;
        json_t *event;
        json_object_foreach(step->events, task, event) {
            const json_t *matrix = json_object_get(event, "confusion");
            if (!matrix) continue;
            buffer_printf(page, "<p>");
            if (report->count > 1) report_run_label(report, i);
            buffer_printf(page, " <b>");
            html_append_text(page, task);
            buffer_printf(page, "</b> <span class='quiet'>%s at step %.0f</span></p>",
                          step == &report->runs[i].test ? "Test" : "Evaluation", step->step);
            put_matrix(page, matrix);
        }
    }
}
