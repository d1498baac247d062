#include "report/parts.h"

#include "base/auto.h"
#include "base/memory.h"

#include <math.h>

struct record {
    struct field *fields;
    size_t count, capacity;
    struct string_list names;
};

static void record_free(struct record *record) {
    free(record->fields);
    string_list_free(&record->names);
}

static void add(struct record *record, struct field field) {
    string_list_add(&record->names, field.name);
    field.name = record->names.items[record->count];
    record->fields =
        memory_reserve(record->fields, &record->capacity, record->count + 1, sizeof field);
    record->fields[record->count++] = field;
}

static void add_text(struct record *record, const char *name, const char *text) {
    add(record, (struct field){name, FIELD_TEXT, .text = text});
}

/* A missing value is an empty cell. */
static void add_count(struct record *record, const char *name, double value) {
    if (isnan(value))
        add_text(record, name, "");
    else
        add(record, (struct field){name, FIELD_INTEGER, .integer = llround(fmin(value, 1e18))});
}

static void add_score(struct record *record, enum split split, const char *field,
                      const char *suffix, double value) {
    AUTO_FREE char *name = string_format("%s%s%s", split_prefix(split), field, suffix);
    add(record, (struct field){name, isnan(value) ? FIELD_TEXT : FIELD_REAL, "", .real = value});
}

static bool is_scored(const struct report *report, enum split split) {
    for (size_t i = 0; i < report->count + report->file_count; i++)
        if (history_scored(&report->runs[i], split)) return true;
    return false;
}

static void add_difference(struct record *record, const struct report *report,
                           const struct system *system, enum split split, const char *field) {
    struct difference own = {.verdict = {NAN, NAN, NAN}};
    bool is_column = false;
    for (size_t i = 0; i < report->difference_count; i++) {
        const struct difference *d = &report->differences[i];
        if (d->split != split || d->field != field) continue;
        is_column = true;
        if (d->system == system) own = *d;
    }
    if (!is_column) return;
    add_score(record, split, field, "_diff", own.verdict.difference);
    add_score(record, split, field, "_se", own.verdict.standard_error);
    add_score(record, split, field, "_p", own.verdict.p);
    AUTO_FREE char *name = string_format("%s%s_covers", split_prefix(split), field);
    add_text(record, name, difference_covers(&own));
}

/* `n` is 0 for a run that has not finished, and so stands alone. */
static void append_record(struct report *report, enum records_format format,
                          const struct system *system, size_t n) {
    AUTO(record_free) struct record record = {0};
    const struct history *first = system->runs[0];
    double steps = 0, best_step = 0;
    for (size_t i = 0; i < system->finished; i++) {
        const struct scored_step *best = history_scored(system->runs[i], SPLIT_VALIDATION);
        steps += first->file ? NAN : system->runs[i]->steps;
        best_step += best && !first->file ? best->step : NAN;
    }
    add_text(&record, "run", system->name);
    add_text(&record, "state", history_state(first));
    add_count(&record, "steps", steps / (double)system->finished);
    add_text(&record, "best_by", first->file ? "" : history_criterion(first));
    add_count(&record, "best_step", best_step / (double)system->finished);
    add_count(&record, "n", (double)n);
    for (size_t i = 0; i < report->varied.count; i++)
        add_text(&record, report->varied.items[i], system_setting(system, report->varied.items[i]));
    for (enum split split = 0; split < SPLITS; split++) {
        for (size_t i = 0; i < report->fields.count && is_scored(report, split); i++) {
            const char *field = report->fields.items[i];
            const struct spread spread = system_spread(system, split, field);
            add_score(&record, split, field, "", spread.mean);
            add_score(&record, split, field, "_sd", spread.deviation);
            add_difference(&record, report, system, split, field);
        }
    }
    if (!report->page.size) records_header(&report->page, format, record.fields, record.count);
    records_append(&report->page, format, record.fields, record.count);
}

void report_summary(struct report *report, enum records_format format) {
    const struct system *end = report->systems + report->system_count;
    for (const struct system *s = report->systems; s < end; s++)
        if (s->finished) append_record(report, format, s, s->finished);
    for (const struct system *s = report->systems; s < end; s++)
        for (size_t i = s->finished; i < s->count; i++)
            append_record(report, format, &(struct system){s->runs[i]->name, &s->runs[i], 1, 1}, 0);
}
