#include "report/parts.h"

#include "base/auto.h"
#include "base/memory.h"

#include <math.h>
#include <string.h>

enum { MOST_VALUES = 40 };

struct slice {
    enum split split;
    const char *task, *column;
};

static json_t *columns_of(const struct history *run, struct slice slice) {
    const struct scored_step *scored = history_scored(run, slice.split);
    return scored ? json_object_get(json_object_get(scored->events, slice.task), "breakdown")
                  : NULL;
}

static json_t *values_of(const struct history *run, struct slice slice) {
    return json_object_get(columns_of(run, slice), slice.column);
}

/* A run that is alone shows its scores before it has finished. */
static struct spread slice_spread(const struct system *system, struct slice slice,
                                  const char *value, const char *field) {
    const size_t count = system->finished ? system->finished : 1;
    AUTO_FREE double *scores = memory_new(count, sizeof *scores);
    for (size_t i = 0; i < count; i++)
        scores[i] = number_of(json_object_get(values_of(system->runs[i], slice), value), field);
    return spread_of(scores, count);
}

static bool shows(const struct report *report, const struct system *system) {
    return system_is_featured(report, system) && (system->finished || report->system_count == 1);
}

static int by_version(const void *a, const void *b) {
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

static void put_slice(struct report *report, const struct history *first, struct slice slice) {
    AUTO(markup_free) struct text_table table = {0};
    AUTO(string_list_free) struct string_list values = {0}, fields = {0};
    const char *key;
    json_t *member;
    json_object_foreach(values_of(first, slice), key, member) { string_list_add(&values, key); }
    if (!values.count) return;
    qsort(values.items, values.count, sizeof *values.items, by_version);
    json_object_foreach(json_object_get(values_of(first, slice), values.items[0]), key, member) {
        if (strcmp(key, "inputs") != 0) string_list_add(&fields, key);
    }
    markup_cell(&table, CELL_WORDS, "%s", slice.column);
    if (report->system_count > 1) markup_cell(&table, CELL_WORDS, "System");
    markup_cell(&table, CELL_NUMBER, "Inputs");
    for (size_t i = 0; i < fields.count; i++)
        markup_cell(&table, CELL_NUMBER, "%s%s%s%s", split_prefix(slice.split), slice.task,
                    *slice.task ? "/" : "", fields.items[i]);
    markup_end_headings(&table);
    for (size_t v = 0; v < values.count && v < MOST_VALUES; v++) {
        for (const struct system *s = report->systems; s < report->systems + report->system_count;
             s++) {
            const double inputs = slice_spread(s, slice, values.items[v], "inputs").mean;
            if (!shows(report, s) || isnan(inputs)) continue;
            markup_cell(&table, CELL_WORDS, "%s", values.items[v]);
            if (report->system_count > 1) markup_cell(&table, CELL_WORDS, "%s", s->name);
            score_cell(&table, inputs, 0);
            for (size_t i = 0; i < fields.count; i++)
                score_cell_spread(&table, slice_spread(s, slice, values.items[v], fields.items[i]),
                                  score_decimals(fields.items[i]));
        }
    }
    markup_table(&report->page, MARKUP_HTML, &table);
    if (values.count > MOST_VALUES)
        buffer_printf(&report->page,
                      "<p class='quiet'>%d of %zu values. metrics.jsonl has them all.</p>\n",
                      MOST_VALUES, values.count);
}

/* `shown` has the slices that are on the page already. */
static void put_slices(struct report *report, const struct history *run, enum split split,
                       struct string_list *shown) {
    const struct scored_step *scored = history_scored(run, split);
    if (!scored) return;
    struct slice slice = {.split = split};
    json_t *event, *values;
    json_object_foreach(scored->events, slice.task, event) {
        json_object_foreach(columns_of(run, slice), slice.column, values) {
            AUTO_FREE char *name =
                string_format("%s%s/%s", split_prefix(split), slice.task, slice.column);
            if (string_list_has(shown, name)) continue;
            if (!shown->count) buffer_printf(&report->page, "<h2>Breakdown</h2>");
            string_list_add(shown, name);
            put_slice(report, run, slice);
        }
    }
}

void report_breakdown(struct report *report) {
    AUTO(string_list_free) struct string_list shown = {0};
    for (enum split split = 0; split < SPLITS; split++)
        for (const struct system *s = report->systems; s < report->systems + report->system_count;
             s++)
            if (shows(report, s)) put_slices(report, s->runs[0], split, &shown);
}
