#include "report/parts.h"

#include "base/auto.h"
#include "base/memory.h"

#include <math.h>

enum { FIXED_FIELDS = 5 };

/* A missing value is an empty cell. */
static struct field number_field(const char *name, double value, bool is_whole) {
    if (isnan(value)) return (struct field){name, FIELD_TEXT, .text = ""};
    if (is_whole) return (struct field){name, FIELD_INTEGER, .integer = (int64_t)fmin(value, 1e18)};
    return (struct field){name, FIELD_REAL, .real = value};
}

void report_summary(struct report *report, enum records_format format) {
    const struct string_list *names = &report->fields;
    AUTO(string_list_free) struct string_list test_names = {0};
    size_t tested = 0;
    for (size_t i = 0; i < report->count; i++)
        tested += json_object_size(report->runs[i].test.scores);
    for (size_t i = 0; i < names->count && tested; i++) {
        AUTO_FREE char *name = string_format("test/%s", names->items[i]);
        string_list_add(&test_names, name);
    }

    AUTO_FREE struct field *fields = memory_new(FIXED_FIELDS + 2 * names->count, sizeof *fields);
    for (const struct history *run = report->runs; run < report->runs + report->count; run++) {
        const char *state = json_string_value(json_object_get(run->status, "state"));
        const struct scored_step *best = history_best(run, history_criterion(run));
        size_t count = 0;
        fields[count++] = (struct field){"run", FIELD_TEXT, .text = run->name};
        fields[count++] = (struct field){"state", FIELD_TEXT, .text = state ? state : "unknown"};
        fields[count++] = number_field("steps", run->steps, true);
        fields[count++] = (struct field){"best_by", FIELD_TEXT, .text = history_criterion(run)};
        fields[count++] = number_field("best_step", best ? best->step : NAN, true);
        for (size_t i = 0; i < names->count; i++)
            fields[count++] = number_field(
                names->items[i], best ? history_number(best->scores, names->items[i]) : NAN, false);
        for (size_t i = 0; i < test_names.count; i++)
            fields[count++] = number_field(
                test_names.items[i], history_number(run->test.scores, names->items[i]), false);
        if (run == report->runs) records_header(&report->page, format, fields, count);
        records_append(&report->page, format, fields, count);
    }
}
