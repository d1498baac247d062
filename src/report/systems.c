#include "report/parts.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

enum { MOST_NAMING_KEYS = 3, MOST_FEATURED = 8 };

void report_note(struct report *report, const char *format, ...) {
    AUTO_FREE char *note = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&note, format, arguments);
    va_end(arguments);
    REQUIRE(length > 0);
    while (length && note[length - 1] == ' ') note[--length] = '\0';
    if (!string_list_has(&report->notes, note)) string_list_add(&report->notes, note);
}

/* ---- Grouping ---- */

static bool decides_scores(const char *key) {
    static const char *const others[] = {"run.", "checkpoint.", "predict.", "data.cache",
                                         "data.workers"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (string_starts_with(key, others[i])) return strcmp(key, "run.precision") == 0;
    return true;
}

/* A string loses its quotes, and a path in the run's own folder loses that folder. */
static json_t *plain_value(struct buffer *toml, const char *folder) {
    const char *text = buffer_text(toml);
    if (*text == '"') toml->bytes[toml->size - 1] = '\0', text++;
    AUTO(buffer_free) struct buffer value = {0};
    for (const char *found; (found = strstr(text, folder)); text = found + strlen(folder))
        buffer_append(&value, text, (size_t)(found - text));
    buffer_printf(&value, "%s", text);
    return json_string_nocheck(buffer_text(&value));
}

static json_t *recipe_of(const struct history *run) {
    json_t *recipe = json_object();
    AUTO_FREE char *whole = path_absolute(run->folder), *folder = path_join(whole, "");
    AUTO(buffer_free) struct buffer value = {0};
    const char *key;
    for (size_t i = 0; settings_entry(run->settings, i, &key, &value); i++)
        if (decides_scores(key)) json_object_set_new(recipe, key, plain_value(&value, folder));
    return recipe;
}

/* A repeat of a seed says nothing of the spread over seeds. */
static bool belongs(const struct history *run, const struct system *system) {
    if (!json_equal(run->recipe, system->runs[0]->recipe)) return false;
    for (size_t i = 0; i < system->count; i++)
        if (run->settings->run.seed == system->runs[i]->settings->run.seed ||
            data_hashes_conflict(run, system->runs[i], NULL))
            return false;
    return true;
}

static void place_run(struct report *report, struct history *run, bool by_run) {
    size_t index = 0;
    while (index < report->system_count && (by_run || !belongs(run, &report->systems[index])))
        index++;
    struct system *system = &report->systems[index];
    if (index == report->system_count) {
        report->system_count++;
        system->runs = memory_new(report->count + 1, sizeof(struct history *));
    }
    run->colour = index % REPORT_COLOURS;
    system->runs[system->count++] = run;
    if (strcmp(history_state(run), "finished") != 0) return;
    system->runs[system->count - 1] = system->runs[system->finished];
    system->runs[system->finished++] = run;
}

const char *system_setting(const struct system *system, const char *key) {
    return text_of(system->runs[0]->recipe, key);
}

/* Not one that no run gives, and that only follows from another. */
static bool is_varied(const struct report *report, const struct history *first, const char *key) {
    bool differs = false, is_given = false;
    for (const struct history *run = report->runs; run < report->runs + report->count; run++) {
        if (!run->recipe) continue;
        differs |= strcmp(text_of(run->recipe, key), text_of(first->recipe, key)) != 0;
        is_given |= settings_is_given(run->settings, key);
    }
    return differs && is_given;
}

static void list_varied(struct report *report) {
    for (const struct history *run = report->runs; run < report->runs + report->count; run++) {
        const char *key;
        json_t *value;
        json_object_foreach(run->recipe, key, value) {
            if (is_varied(report, run, key)) string_list_add(&report->varied, key);
        }
        if (run->recipe) return;
    }
}

/* ---- Names ---- */

/* The name of a sweep's cell without its seed or, if that is all, the sweep's. NULL for no cell. */
static char *cell_without_seed(const struct history *run) {
    AUTO_FREE char *whole = path_absolute(run->folder), *sweep = path_parent(whole);
    AUTO_FREE char *padded = string_format(",%s,", path_name(whole));
    AUTO_FREE char *seed = string_format(",seed=%" PRId64 ",", run->settings->run.seed);
    const char *found = strstr(padded, seed);
    if (!found) return NULL;
    AUTO_FREE char *rest =
        string_format("%.*s,%s", (int)(found - padded), padded, found + strlen(seed));
    return rest[1] ? string_format("%.*s", (int)strlen(rest) - 2, rest + 1)
                   : string_copy(path_name(sweep));
}

static char *name_of(const struct report *report, const struct system *system, bool by_run) {
    const struct history *first = system->runs[0];
    char *cell = first->settings && !by_run ? cell_without_seed(first) : NULL;
    if (cell || system->count == 1) return cell ? cell : string_copy(first->name);
    if (!report->varied.count || report->varied.count > MOST_NAMING_KEYS)
        return string_format("%s and %zu more", first->name, system->count - 1);
    struct buffer name = {0};
    for (size_t i = 0; i < report->varied.count; i++) {
        const char *key = report->varied.items[i], *value = system_setting(system, key);
        buffer_printf(&name, "%s%s=%s", i ? "," : "", strchr(key, '.') + 1,
                      *value ? value : "default");
    }
    return name.bytes;
}

static void name_systems(struct report *report, bool by_run) {
    AUTO(string_list_free) struct string_list names = {0};
    for (size_t i = 0; i < report->system_count; i++) {
        AUTO_FREE char *name = name_of(report, &report->systems[i], by_run);
        string_list_add(&names, name);
    }
    for (size_t i = 0; i < names.count; i++) {
        const struct history *first = report->systems[i].runs[0];
        size_t alike = 0;
        for (size_t j = 0; j < names.count; j++)
            alike += strcmp(names.items[i], names.items[j]) == 0;
        report->systems[i].name =
            alike == 1
                ? string_copy(names.items[i])
                : string_format("%s (%s)", names.items[i], first->file ? first->file : first->name);
    }
}

/* ---- Scores ---- */

struct spread spread_of(const double *values, size_t count) {
    double mean = 0, squares = 0;
    for (size_t i = 0; i < count; i++) mean += values[i];
    mean /= (double)count;
    for (size_t i = 0; i < count; i++) squares += pow(values[i] - mean, 2);
    return (struct spread){mean, count > 1 ? sqrt(squares / (double)(count - 1)) : NAN};
}

struct spread system_spread(const struct system *system, enum split split, const char *field) {
    AUTO_FREE double *values = memory_new(system->count, sizeof *values);
    for (size_t i = 0; i < system->finished; i++)
        values[i] = history_result(system->runs[i], split, field);
    return spread_of(values, system->finished);
}

/* Only among runs that all choose their checkpoints by one score. */
static const struct system *best_on_validation(const struct report *report) {
    const char *criterion = history_criterion(report->runs);
    const struct system *best = NULL;
    double record = NAN;
    size_t rivals = 0;
    for (const struct system *s = report->systems; s < report->systems + report->system_count;
         s++) {
        if (s->runs[0]->file) continue;
        if (strcmp(history_criterion(s->runs[0]), criterion) != 0) return NULL;
        const double value = system_spread(s, SPLIT_VALIDATION, criterion).mean;
        if (!isnan(value)) rivals++;
        if (history_is_better(criterion, value, record)) best = s, record = value;
    }
    return rivals > 1 ? best : NULL;
}

bool system_is_featured(const struct report *report, const struct system *system) {
    return system < report->systems + MOST_FEATURED || system == report->chosen ||
           system == report->baseline;
}

/* ---- What a reader must know ---- */

static void note_run(struct report *report, const struct history *run) {
    const char *state = history_state(run), *reason = text_of(run->status, "reason");
    if (strcmp(state, "finished") != 0 && report->count + report->file_count > 1)
        report_note(report, "%s is in no mean: its state is %s, at step %.0f. %s", run->name, state,
                    run->steps, reason);
    for (const struct history *other = report->runs; other < run; other++) {
        const char *file = data_hashes_conflict(run, other, NULL);
        if (!file) continue;
        report_note(report, "%s has another hash in %s than in %s.", file, run->name, other->name);
        return;
    }
}

static void note_missing_scores(struct report *report, const struct system *system,
                                enum split split) {
    size_t scored = 0;
    for (size_t i = 0; i < system->finished; i++)
        scored += history_scored(system->runs[i], split) != NULL;
    for (size_t i = 0; scored && i < system->finished; i++)
        if (!history_scored(system->runs[i], split))
            report_note(report, "%s has no %s scores, so its group has no mean of them.",
                        system->runs[i]->name, split == SPLIT_TEST ? "test" : "validation");
}

void systems_form(struct report *report, bool by_run) {
    report->systems = memory_new(report->count + report->file_count, sizeof *report->systems);
    for (struct history *run = report->runs;
         run < report->runs + report->count + report->file_count; run++) {
        if (run->settings && !run->recipe) run->recipe = recipe_of(run);
        place_run(report, run, by_run);
        note_run(report, run);
    }
    list_varied(report);
    name_systems(report, by_run);
    report->chosen = best_on_validation(report);
    for (size_t i = 0; i < report->system_count; i++)
        for (enum split split = 0; split < SPLITS; split++)
            note_missing_scores(report, &report->systems[i], split);
}

void systems_free(struct report *report) {
    for (size_t i = 0; i < report->system_count; i++) {
        free(report->systems[i].name);
        free(report->systems[i].runs);
    }
    free(report->systems);
    report->system_count = 0;
    string_list_free(&report->varied);
}
