#include "report/parts.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"
#include "metrics/bootstrap.h"

#include <math.h>
#include <string.h>

enum { RESAMPLES = 1000, WIDTH = 1 + RESAMPLES }; /* As many as sacreBLEU draws. */

/* ---- Which system ---- */

static bool has_name(const struct system *system, const char *name) {
    return strcmp(system->name, name) == 0;
}

static bool has_run(const struct system *system, const char *name) {
    AUTO_FREE char *path = path_absolute(name);
    for (size_t i = 0; i < system->count; i++) {
        const struct history *run = system->runs[i];
        AUTO_FREE char *own = path_absolute(run->file ? run->file : run->folder);
        if (strcmp(run->name, name) == 0 || strcmp(own, path) == 0) return true;
    }
    return false;
}

/* A sweep of only seeds, or a group's name after its sweep's folder. */
static bool lies_in(const struct system *system, const char *name) {
    if (system->runs[0]->file) return false;
    AUTO_FREE char *own = path_absolute(system->runs[0]->folder), *sweep = path_parent(own);
    AUTO_FREE char *parent = path_parent(name);
    AUTO_FREE char *path =
        path_absolute(has_name(system, path_name(name)) && !path_exists(name) ? parent : name);
    return strcmp(path, sweep) == 0;
}

static status find_baseline(struct report *report, const char *name) {
    static bool (*const ways[])(const struct system *, const char *) = {has_name, has_run, lies_in};
    for (size_t way = 0; way < COUNT_OF(ways); way++) {
        size_t found = 0;
        for (size_t i = 0; i < report->system_count; i++)
            if (ways[way](&report->systems[i], name))
                report->baseline = &report->systems[i], found++;
        if (found == 1) return OK;
    }
    AUTO(buffer_free) struct buffer names = {0};
    for (size_t i = 0; i < report->system_count; i++)
        buffer_printf(&names, "\n  %s", report->systems[i].name);
    return fail(STATUS_BAD_INPUT,
                "--baseline %.200s names no one run or group. Give a run's folder, or one of:%s",
                name, buffer_text(&names));
}

static bool is_scored(const struct system *system, enum split split) {
    for (size_t i = 0; i < system->finished; i++)
        if (!history_scored(system->runs[i], split)) return false;
    return system->finished > 0;
}

enum split baseline_shared_split(const struct system *a, const struct system *b) {
    if (is_scored(a, SPLIT_TEST) && is_scored(b, SPLIT_TEST)) return SPLIT_TEST;
    return is_scored(a, SPLIT_VALIDATION) && is_scored(b, SPLIT_VALIDATION) ? SPLIT_VALIDATION
                                                                            : SPLITS;
}

/* ---- The same rows ---- */

struct scored_run {
    const struct history *run;
    enum split split;
    json_t *records;
};

static void scored_run_free(struct scored_run *scored) { json_decref(scored->records); }

static const json_t *event_of(const struct scored_run *scored, const char *task) {
    return json_object_get(history_scored(scored->run, scored->split)->events, task);
}

static enum bleu_tokenizer tokenizer_of(const struct scored_run *scored, const char *task) {
    static const char *const signs[] = {[BLEU_13A] = "|tok:13a|",
                                        [BLEU_INTL] = "|tok:intl|",
                                        [BLEU_ZH] = "|tok:zh|",
                                        [BLEU_CHAR] = "|tok:char|"};
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (strstr(text_of(event_of(scored, task), "bleu_signature"), signs[i]))
            return (enum bleu_tokenizer)i;
    return scored->run->settings ? scored->run->settings->eval.bleu_tokenizer : BLEU_13A;
}

static bool differ(const json_t *a, const json_t *b, const char *key) {
    const json_t *first = json_object_get(a, key), *second = json_object_get(b, key);
    return first && second && !json_equal(first, second);
}

/* Whether each file of the split that `a` had is one that `b` had, under any name. */
static bool has_same_hashes(const struct scored_run *a, const struct scored_run *b,
                            const char *setting) {
    const json_t *ours = json_object_get(a->run->manifest, "data");
    const json_t *theirs = json_object_get(b->run->manifest, "data");
    for (size_t i = 0; theirs && i < json_array_size(ours); i++) {
        bool is_found = strcmp(text_of(json_array_get(ours, i), "setting"), setting) != 0;
        for (size_t j = 0; j < json_array_size(theirs) && !is_found; j++)
            is_found = !differ(json_array_get(ours, i), json_array_get(theirs, j), "sha256");
        if (!is_found) return false;
    }
    return true;
}

/* A new text, or NULL. Predictions tell best; without them, counts and hashes must. */
static char *mismatch_of(const struct scored_run *a, const struct scored_run *b) {
    const bool have_records = json_array_size(a->records) && json_array_size(b->records);
    const bool is_held_out = a->run->settings && a->run->settings->data.validation_split > 0;
    const char *task, *setting = a->split == SPLIT_TEST ? "data.test"
                                 : is_held_out          ? "data.train"
                                                        : "data.validation";
    json_t *event;
    json_object_foreach(history_scored(a->run, a->split)->events, task, event) {
        const json_t *other = event_of(b, task);
        if (differ(event, other, "rows"))
            return string_format("%.0f and %.0f of them", number_of(event, "rows"),
                                 number_of(other, "rows"));
        if (!have_records && differ(event, other, "data_fingerprint"))
            return string_copy("their tokens differ");
    }
    if (!have_records)
        return has_same_hashes(a, b, setting) ? NULL
                                              : string_format("the hashes of %s differ", setting);
    const ptrdiff_t first = predictions_first_mismatch(a->records, b->records);
    return first < 0 ? NULL : string_format("they part at input %td", first + 1);
}

static status check_comparable(const struct scored_run *a, const struct scored_run *b) {
    AUTO_FREE char *mismatch = mismatch_of(a, b);
    if (mismatch)
        return fail(
            STATUS_BAD_INPUT,
            "%s and %s were scored on different %s rows: %s.\nNo test can compare them. Leave "
            "one out, or give both the same data, eval.group_by and eval.max_rows.",
            a->run->name, b->run->name, a->split == SPLIT_TEST ? "test" : "validation", mismatch);
    const char *task;
    json_t *event;
    json_object_foreach(history_scored(a->run, a->split)->events, task, event) {
        if (json_object_get(event, "bleu") && json_object_get(event_of(b, task), "bleu") &&
            tokenizer_of(a, task) != tokenizer_of(b, task))
            return fail(
                STATUS_BAD_INPUT,
                "%s and %s differ in eval.bleu_tokenizer, so no test can compare their BLEU.",
                a->run->name, b->run->name);
    }
    return OK;
}

/* ---- Resamples ---- */

/* Returns the number of inputs, or 0 where the records do not give the score that was logged. */
static size_t resample(double scores[WIDTH], const struct scored_run *scored, const char *field) {
    const char *name = path_name(field);
    AUTO_FREE char *task = string_format("%.*s", name > field ? (int)(name - field) - 1 : 0, field);
    AUTO_FREE struct answered_input *inputs =
        memory_new(json_array_size(scored->records), sizeof *inputs);
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(scored->records); i++) {
        const json_t *record = json_array_get(scored->records, i);
        const json_t *references = json_object_get(record, "references");
        if (strcmp(text_of(record, "task"), task) != 0) continue;
        for (size_t j = 0; json_is_string(json_array_get(references, j)); j++)
            string_list_add(&inputs[count].references,
                            json_string_value(json_array_get(references, j)));
        if (inputs[count].references.count)
            inputs[count++].prediction = text_of(record, "prediction");
    }
    const double logged = number_of(history_scored(scored->run, scored->split)->scores, field);
    const struct answers answers = {inputs, count, tokenizer_of(scored, task)};
    const bool agrees = !isnan(logged) && bootstrap_field(scores, RESAMPLES, name, answers) &&
                        fabs(scores[0] - logged) < 1e-6;
    scores[0] = logged;
    for (size_t i = 0; i < count; i++) string_list_free(&inputs[i].references);
    return agrees ? count : 0;
}

struct side {
    const struct system *system;
    double *scores; /* By field, run and resample. */
    size_t *inputs; /* By field; 0 unless every run's score could be resampled. */
};

static void side_free(struct side *side) {
    free(side->scores);
    free(side->inputs);
}

static status side_read(struct side *out, const struct string_list *fields,
                        const struct system *system, const struct scored_run *standard) {
    *out =
        (struct side){system, memory_new(fields->count * system->finished * WIDTH, sizeof(double)),
                      memory_new(fields->count, sizeof(size_t))};
    for (size_t run = 0; run < system->finished; run++) {
        AUTO(scored_run_free)
        struct scored_run scored = {system->runs[run], .split = standard->split};
        TRY(predictions_read(&scored.records, scored.run, scored.split));
        TRY(check_comparable(&scored, standard));
        for (size_t i = 0; i < fields->count; i++) {
            const size_t inputs = resample(out->scores + (i * system->finished + run) * WIDTH,
                                           &scored, fields->items[i]);
            if (run == 0 || inputs == 0) out->inputs[i] = inputs;
        }
    }
    return OK;
}

static struct system_scores scores_of(const struct side *side, size_t field) {
    const struct system *system = side->system;
    return (struct system_scores){side->scores + field * system->finished * WIDTH, system->finished,
                                  RESAMPLES, !system->runs[0]->file};
}

/* ---- Differences ---- */

static bool has_seeds(const struct report *report, const struct system *system) {
    return system->finished > 1 || report->baseline->finished > 1;
}

/* The index of the finished run with this run's seed, or `finished` if there is none. */
static size_t run_of_seed(const struct system *system, const struct history *run) {
    size_t index = 0;
    while (index < system->finished &&
           system->runs[index]->settings->run.seed != run->settings->run.seed)
        index++;
    return index;
}

/* True for groups that decode the same seeds' weights in two ways. */
static bool shares_weights(const struct report *report, const struct system *a,
                           const struct system *b) {
    if (a->finished < 2 || a->finished != b->finished) return false;
    for (size_t i = 0; i < report->varied.count; i++) {
        const char *key = report->varied.items[i];
        if (!string_starts_with(key, "decode.") &&
            strcmp(system_setting(a, key), system_setting(b, key)) != 0)
            return false;
    }
    for (size_t i = 0; i < a->finished; i++)
        if (run_of_seed(b, a->runs[i]) == b->finished) return false;
    return !data_hashes_conflict(a->runs[0], b->runs[0], NULL);
}

/* What a seed does to both sides is no part of their difference, so each seed's own is tested. */
static struct verdict test_paired_seeds(const struct side *side, const struct side *base,
                                        size_t field, size_t inputs) {
    static const double zeros[WIDTH];
    const size_t runs = side->system->finished;
    const double *ours = scores_of(side, field).scores, *theirs = scores_of(base, field).scores;
    AUTO_FREE double *gaps = memory_new(runs * WIDTH, sizeof *gaps);
    for (size_t run = 0; run < runs; run++) {
        const size_t partner = run_of_seed(base->system, side->system->runs[run]);
        for (size_t r = 0; r < WIDTH; r++)
            gaps[run * WIDTH + r] = ours[run * WIDTH + r] - theirs[partner * WIDTH + r];
    }
    return significance_over_seeds((struct system_scores){gaps, runs, RESAMPLES, true},
                                   (struct system_scores){zeros, 1, RESAMPLES, false}, inputs);
}

static void add_differences(struct report *report, const struct side *side, const struct side *base,
                            enum split split) {
    for (size_t i = 0; i < report->fields.count; i++) {
        const size_t inputs = base->inputs[i] ? side->inputs[i] : 0;
        const struct system_scores ours = scores_of(side, i), theirs = scores_of(base, i);
        struct difference found = {side->system,
                                   split,
                                   report->fields.items[i],
                                   {ours.scores[0] - theirs.scores[0], NAN, NAN},
                                   has_seeds(report, side->system),
                                   inputs > 1};
        if (shares_weights(report, side->system, base->system))
            found.verdict = test_paired_seeds(side, base, i, inputs);
        else if (found.covers_seeds)
            found.verdict = significance_over_seeds(ours, theirs, inputs);
        else if (found.covers_inputs)
            found.verdict = significance_paired_bootstrap(ours, theirs);
        if (isnan(found.verdict.difference)) continue;
        report->differences = memory_reserve(report->differences, &report->difference_capacity,
                                             report->difference_count + 1, sizeof found);
        report->differences[report->difference_count++] = found;
    }
}

static status compare_on(struct report *report, enum split split) {
    AUTO(scored_run_free) struct scored_run standard = {report->baseline->runs[0], .split = split};
    AUTO(side_free) struct side base = {0};
    for (const struct system *s = report->systems; s < report->systems + report->system_count;
         s++) {
        if (s == report->baseline || baseline_shared_split(s, report->baseline) != split) continue;
        if (!base.system) {
            TRY(predictions_read(&standard.records, standard.run, split));
            TRY(side_read(&base, &report->fields, report->baseline, &standard));
        }
        AUTO(side_free) struct side side = {0};
        TRY(side_read(&side, &report->fields, s, &standard));
        add_differences(report, &side, &base, split);
    }
    return OK;
}

status baseline_compare(struct report *report, const char *name) {
    TRY(find_baseline(report, name));
    const struct system *baseline = report->baseline;
    if (baseline_shared_split(baseline, baseline) == SPLITS)
        return fail(STATUS_BAD_INPUT,
                    "--baseline %s has no finished run with scores. Finish it, or name another.",
                    baseline->name);
    if (report->system_count == 1)
        return fail(STATUS_BAD_INPUT, "there is nothing to compare with %s. Name further runs.",
                    baseline->name);
    for (const struct system *s = report->systems; s < report->systems + report->system_count; s++)
        if (s->finished && baseline_shared_split(s, baseline) == SPLITS)
            report_note(report, "%s has no scores on the baseline's rows, so it is not compared.",
                        s->name);
    TRY(compare_on(report, SPLIT_TEST));
    return compare_on(report, SPLIT_VALIDATION);
}
