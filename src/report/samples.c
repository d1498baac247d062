#include "report/parts.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"

#include <math.h>
#include <string.h>

enum { SHOWN_ROWS = 8, SHOWN_REFERENCES = 3, MOST_RUNS = 8 };

/* The indices with the highest keys so far, highest first. Among equals the earlier stays. */
struct top_rows {
    size_t indices[SHOWN_ROWS + 1], count;
    double keys[SHOWN_ROWS + 1];
};

static void offer(struct top_rows *top, size_t index, double key) {
    size_t at = top->count;
    for (; at && key > top->keys[at - 1]; at--)
        top->indices[at] = top->indices[at - 1], top->keys[at] = top->keys[at - 1];
    top->indices[at] = index, top->keys[at] = key;
    top->count += top->count < SHOWN_ROWS;
}

/* A score that both records have: the run's criterion, or else the first metric, or else the loss;
 * or NULL. A row's loss says little about its prediction, so it comes last even as the criterion.
 */
static const char *row_field(const struct history *run, json_t *record, const json_t *other) {
    const char *key = path_name(history_criterion(run));
    if (metrics_reporting(key) && !isnan(number_of(record, key) + number_of(other, key)))
        return key;
    json_t *value;
    json_object_foreach(record, key, value) {
        if (metrics_reporting(key) && !isnan(number_of(record, key) + number_of(other, key)))
            return key;
    }
    return isnan(number_of(record, "loss") + number_of(other, "loss")) ? NULL : "loss";
}

/* ---- Cells ---- */

static void put_source(struct buffer *page, const json_t *record, const struct settings *settings) {
    html_append_brief(page, "\n<tr><td><p dir='auto'>", text_of(record, "source"),
                      "</p><p class='quiet'>");
    if (*text_of(record, "task")) html_append_brief(page, "", text_of(record, "task"), ", ");
    if (!isnan(number_of(record, "row"))) buffer_printf(page, "row %.0f", number_of(record, "row"));
    for (size_t i = 0; settings && i < settings->eval.keep.count; i++) {
        const char *column = settings->eval.keep.items[i];
        AUTO_FREE char *renamed = string_format("column:%s", column);
        html_append_brief(page, ", ", column, ": ");
        html_append_brief(page, "",
                          text_of(record, json_object_get(record, renamed) ? renamed : column), "");
    }
    buffer_printf(page, "</p></td>");
}

static void put_prediction(struct buffer *page, const json_t *record, const char *field) {
    html_append_brief(page, "<td><p dir='auto'>", text_of(record, "prediction"),
                      "</p><p class='quiet'>");
    if (field) buffer_printf(page, "%s %.2f ", field, number_of(record, field));
    const double log_probability = number_of(record, "log_probability");
    if (!isnan(log_probability))
        buffer_printf(page, "%slog-probability %.2f ", field ? "&middot; " : "", log_probability);
    if (json_is_true(json_object_get(record, "truncated")))
        buffer_printf(page, "<span class='tag bad'>cut at the limit</span>");
    buffer_printf(page, "</p></td>");
}

static void put_references(struct buffer *page, const json_t *record) {
    const json_t *references = json_object_get(record, "references");
    const size_t count = json_array_size(references);
    buffer_printf(page, "<td>");
    for (size_t i = 0; i < count && i < SHOWN_REFERENCES; i++)
        html_append_brief(page, "<p dir='auto'>", json_string_value(json_array_get(references, i)),
                          "</p>");
    if (count > SHOWN_REFERENCES)
        buffer_printf(page, "<p class='quiet'>and %zu more</p>", count - SHOWN_REFERENCES);
    buffer_printf(page, "</td></tr>");
}

/* ---- The worst rows ---- */

/* Where many rows score 0, as with accuracy, those with the highest loss are the worst of them. */
static double badness(const json_t *record, const char *field) {
    const double loss = fmax(number_of(record, "loss"), 0);
    if (!field || strcmp(field, "loss") == 0) return loss;
    return fmax(1e-9 * loss - number_of(record, field), -INFINITY);
}

static status put_worst(struct report *report, const struct history *run, size_t *shown) {
    const struct scored_step *best = history_scored(run, SPLIT_VALIDATION);
    double step = best ? best->step : 0;
    json_auto_t *of_best = NULL, *newest = NULL;
    TRY(predictions_read(&of_best, run, SPLIT_VALIDATION));
    if (!json_array_size(of_best)) TRY(predictions_read_newest(&newest, &step, run));
    const json_t *records = newest ? newest : of_best;
    if (!json_array_size(records)) return OK;
    const char *field = row_field(run, json_array_get(records, 0), json_array_get(records, 0));
    struct top_rows top = {0};
    for (size_t i = 0; i < json_array_size(records); i++)
        offer(&top, i, badness(json_array_get(records, i), field));

    struct buffer *page = &report->page;
    const bool is_open = report->chosen ? run == report->chosen->runs[0] : *shown == 0;
    if ((*shown)++ == 0)
        buffer_printf(page, "<h2>%s</h2>", field ? "Worst rows" : "Sample predictions");
    buffer_printf(page, "<details%s><summary>", is_open ? " open=''" : "");
    report_run_label(report, (size_t)(run - report->runs));
    buffer_printf(page, " <span class='quiet'>%s%s, on validation at step %.0f</span></summary>",
                  field ? "by " : "the first rows", field ? field : "", step);
    buffer_printf(page,
                  "<div class='card'><table "
                  "class='samples'><tr><th>Source</th><th>Prediction</th><th>References</th></tr>");
    for (size_t i = 0; i < top.count; i++) {
        const json_t *record = json_array_get(records, top.indices[i]);
        put_source(page, record, run->settings);
        put_prediction(page, record, field);
        put_references(page, record);
    }
    buffer_printf(page, "</table></div></details>\n");
    return OK;
}

/* ---- Where two systems differ most. Each is shown by its first run ---- */

static status put_contrast(struct report *report, const struct system *system,
                           const struct system *base, size_t *shown) {
    const enum split split = baseline_shared_split(system, base);
    if (split == SPLITS) return OK;
    const struct history *runs[] = {base->runs[0], system->runs[0]};
    json_auto_t *theirs = NULL, *ours = NULL;
    TRY(predictions_read(&theirs, runs[0], split));
    TRY(predictions_read(&ours, runs[1], split));
    const struct history *trained = runs[runs[0]->file != NULL];
    const char *field = row_field(trained, json_array_get(theirs, 0), json_array_get(ours, 0));
    if (!field || predictions_first_mismatch(theirs, ours) >= 0) return OK;
    struct top_rows top = {0};
    for (size_t i = 0; i < json_array_size(ours); i++) {
        const double gap = fabs(badness(json_array_get(ours, i), field) -
                                badness(json_array_get(theirs, i), field));
        if (number_of(json_array_get(ours, i), field) !=
                number_of(json_array_get(theirs, i), field) &&
            gap > 0)
            offer(&top, i, gap);
    }
    if (!top.count) return OK;

    struct buffer *page = &report->page;
    if ((*shown)++ == 0) buffer_printf(page, "<h2>Where systems differ most</h2>");
    buffer_printf(page, "<details%s>", *shown == 1 ? " open=''" : "");
    html_append_brief(page, "<summary>", system->name, " <span class='quiet'>against ");
    html_append_brief(page, "", base->name, ", ");
    buffer_printf(
        page, "by %s%s</span></summary><div class='card'><table class='samples'><tr><th>Input</th>",
        split_prefix(split), field);
    for (size_t i = 0; i < COUNT_OF(runs); i++)
        html_append_brief(page, "<th>", runs[i]->name, "</th>");
    buffer_printf(page, "<th>References</th></tr>");
    for (size_t i = 0; i < top.count; i++) {
        const json_t *records[] = {json_array_get(theirs, top.indices[i]),
                                   json_array_get(ours, top.indices[i])};
        put_source(page, records[trained == runs[1]], trained->settings);
        put_prediction(page, records[0], field);
        put_prediction(page, records[1], field);
        put_references(page, records[0]);
    }
    buffer_printf(page, "</table></div></details>\n");
    return OK;
}

status report_samples(struct report *report) {
    const struct system *end = report->systems + report->system_count;
    const struct system *base =
        report->baseline || report->system_count != 2 ? report->baseline : report->systems;
    size_t worst = 0, contrasts = 0;
    for (const struct system *s = report->systems; s < end; s++) {
        const size_t runs = report->count <= MOST_RUNS ? s->count : 1;
        for (size_t i = 0; system_is_featured(report, s) && !s->runs[0]->file && i < runs; i++)
            TRY(put_worst(report, s->runs[i], &worst));
    }
    for (const struct system *s = report->systems; base && s < end; s++)
        if (s != base && system_is_featured(report, s))
            TRY(put_contrast(report, s, base, &contrasts));
    return OK;
}
