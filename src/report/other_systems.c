/* other_systems.c: the lines that `eval --predictions FILE` adds to results.jsonl. Each is an eval
 * object, so its data tells whether it stands beside the runs' validation or their test. */
#include "report/parts.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"

#include <string.h>

struct reading {
    struct report *report;
    size_t capacity;
    const char *folder;
};

/* By name alone where `is_loose`, for a project that has moved since. */
static bool names_files(const json_t *paths, const struct data_files *files, bool is_loose) {
    if (json_array_size(paths) != files->paths.count) return false;
    for (size_t i = 0; i < files->paths.count; i++) {
        AUTO_FREE char *whole = path_absolute(files->paths.items[i]);
        const char *path = json_string_value(json_array_get(paths, i));
        if (!path || (is_loose && path_exists(path)) ||
            strcmp(is_loose ? path_name(path) : path, is_loose ? path_name(whole) : whole) != 0)
            return false;
    }
    return true;
}

static enum split split_of(const struct report *report, const json_t *paths) {
    for (int is_loose = 0; is_loose <= 1; is_loose++) {
        for (const struct history *run = report->runs; run < report->runs + report->count; run++) {
            const struct data_settings *data = run->settings ? &run->settings->data : NULL;
            if (!data) continue;
            if (names_files(paths, &data->test, is_loose)) return SPLIT_TEST;
            if (names_files(paths, data->validation.paths.count ? &data->validation : &data->train,
                            is_loose))
                return SPLIT_VALIDATION;
        }
    }
    return report->count ? SPLITS : SPLIT_VALIDATION;
}

static struct history *system_of(struct reading *reading, const char *file) {
    struct report *report = reading->report;
    const size_t count = report->count + report->file_count;
    for (size_t i = report->count; i < count; i++)
        if (strcmp(report->runs[i].file, file) == 0) return &report->runs[i];
    report->runs =
        memory_reserve(report->runs, &reading->capacity, count + 1, sizeof *report->runs);
    report->runs[count] = history_begin(path_name(file), "");
    report->runs[count].file = string_copy(file);
    report->file_count++;
    return &report->runs[count];
}

/* A later line replaces an earlier one. */
static void take_result(void *context, json_t *event) {
    struct reading *reading = context;
    if (strcmp(text_of(event, "weights"), "file") != 0) return;
    const char *file = text_of(event, "model"), *records = text_of(event, "predictions");
    const enum split split = split_of(reading->report, json_object_get(event, "data"));
    if (split == SPLITS) {
        report_note(reading->report, "%s is left out: it was scored on other data than these runs.",
                    file);
        return;
    }
    AUTO_FREE char *folder = path_absolute(reading->folder), *path = path_join(folder, records);
    if (*records) json_object_set_new(event, "predictions", json_string_nocheck(path));
    history_set_scores(system_of(reading, file), split, event);
}

status other_systems_read(struct report *report, const struct string_list *folders) {
    struct reading reading = {report, .capacity = report->count};
    for (size_t i = 0; i < folders->count; i++) {
        reading.folder = folders->items[i];
        AUTO_FREE char *path = path_join(reading.folder, "results.jsonl");
        TRY(json_lines_read(path, (struct line_reader){&reading, .take = take_result}));
    }
    return OK;
}
