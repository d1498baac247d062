#include "infer/results.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "infer/earlier_output.h"
#include "infer/eval_tally.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

enum { LONGEST_STEM = 40, RESULTS_LIMIT = 1 << 30 };

struct short_text results_fingerprint(const struct validation *validation) {
    struct short_text digits;
    snprintf(digits.text, sizeof digits.text, "%016" PRIx64,
             dataset_fingerprint(&validation->rows));
    return digits;
}

static void name_data(struct evaluation *evaluation, struct scores *scores) {
    const struct string_list *patterns = &scores->rows->files->paths;
    AUTO(string_list_free) struct string_list paths = {0};
    for (size_t i = 0; i < patterns->count; i++) {
        AUTO_FREE char *path = path_absolute(patterns->items[i]);
        string_list_add(&paths, path);
    }
    AUTO(buffer_free) struct buffer list = {0};
    json_append_strings(&list, &paths);
    scores_add_text(evaluation, scores, "data", FIELD_JSON, list.bytes);
    scores_add_text(evaluation, scores, "data_fingerprint", FIELD_TEXT,
                    results_fingerprint(scores->rows).text);
}

void results_name_inputs(struct evaluation *evaluation, struct scored_weights weights) {
    AUTO_FREE char *model =
        path_exists(weights.model) ? path_absolute(weights.model) : string_copy(weights.model);
    for (struct scores *s = evaluation->tasks; s < evaluation->tasks + evaluation->task_count;
         s++) {
        scores_add_text(evaluation, s, "weights", FIELD_TEXT, weights.which);
        scores_add_text(evaluation, s, "model", FIELD_TEXT, model);
        name_data(evaluation, s);
    }
}

/* As "eval-best-300-dev-5be0c2f1". The hash is of the predictions, so equal names mean equal files.
 */
static char *predictions_name(const struct evaluation *evaluation, struct scored_weights weights) {
    const struct scores *first = evaluation->tasks;
    const char *data = first->task ? "tasks" : path_name(first->rows->files->paths.items[0]);
    int stem = 0;
    while (stem < LONGEST_STEM && (isalnum((unsigned char)data[stem]) || data[stem] == '_')) stem++;
    const struct buffer *predictions = &evaluation->predictions;
    return string_format("%s-%s-%" PRId64 "-%.*s-%08" PRIx32, first->fields[0].text, weights.which,
                         weights.step, stem, data, XXH32(predictions->bytes, predictions->size, 0));
}

/* True if one of the folder's files is named after the contents of `path`. */
static bool is_kept(const char *folder, const char *path) {
    AUTO(buffer_free) struct buffer text = {0};
    DIR *listing = file_read(&text, path, RESULTS_LIMIT).code == STATUS_OK ? opendir(folder) : NULL;
    if (!listing) return false;
    AUTO_FREE char *end = string_format("-%08" PRIx32 ".jsonl", XXH32(text.bytes, text.size, 0));
    bool is_found = false;
    for (const struct dirent *entry; !is_found && (entry = readdir(listing));)
        is_found = string_ends_with(entry->d_name, end);
    closedir(listing);
    return is_found;
}

/* Scripts find the latest predictions under a fixed name, as "eval-best". */
static status save_as_latest(const struct evaluation *evaluation, const char *output,
                             const char *which, const char *successor) {
    AUTO_FREE char *name =
        string_format("eval-%s", strcmp(which, "named") == 0 ? "initial" : which);
    AUTO_FREE char *folder = path_join(output, "evaluations");
    AUTO_FREE char *path = string_format("%s/%s.jsonl", folder, name);
    AUTO_FREE char *later = path_join(output, successor);
    if (!is_kept(folder, path)) TRY(earlier_output_set_aside(path, later));
    return evaluation_save(evaluation, output, name);
}

static status keep_predictions(struct evaluation *evaluation, const char *output,
                               struct scored_weights weights) {
    if (evaluation->predictions.size == 0) return OK;
    AUTO_FREE char *name = predictions_name(evaluation, weights);
    TRY(evaluation_save(evaluation, output, name));
    AUTO_FREE char *path = string_format("evaluations/%s.jsonl", name);
    for (size_t i = 0; i < evaluation->task_count; i++)
        scores_add_text(evaluation, &evaluation->tasks[i], "predictions", FIELD_TEXT, path);
    log_info("Wrote the predictions to %s/%s.", output, path);
    return string_starts_with(name, "eval-")
               ? save_as_latest(evaluation, output, weights.which, path)
               : OK;
}

static void append_result(struct buffer *lines, struct scores scores) {
    AUTO(string_list_free) struct string_list words = {0};
    AUTO(buffer_free) struct buffer list = {0};
    settings_list_scoring(scores.settings, &words);
    json_append_strings(&list, &words);
    scores_add(&scores, (struct field){"settings", FIELD_JSON, .text = list.bytes});
    records_append(lines, RECORDS_JSONL, scores.fields, scores.count);
}

/* In one write, so that jobs which end together do not mix their lines. */
static status append_once(const char *path, const struct buffer *lines) {
    AUTO(buffer_free) struct buffer earlier = {0};
    if (path_exists(path)) TRY(file_read(&earlier, path, RESULTS_LIMIT));
    if (strstr(buffer_text(&earlier), lines->bytes)) return OK;
    if (earlier.size && !string_starts_with(earlier.bytes, "{\"event\": "))
        return fail(STATUS_BAD_INPUT, "%s is not a run's, so the scores are not added to it.",
                    path);
    AUTO_CLOSE const int descriptor = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    const bool is_written = descriptor >= 0 &&
                            write(descriptor, lines->bytes, lines->size) == (ssize_t)lines->size &&
                            fsync(descriptor) == 0;
    return is_written ? OK : fail_errno("%s: cannot write it", path);
}

status results_keep(struct evaluation *evaluation, const struct settings *settings,
                    struct scored_weights weights) {
    const char *output = settings->run.output;
    TRY(folder_create(output));
    TRY(keep_predictions(evaluation, output, weights));
    AUTO(buffer_free) struct buffer lines = {0};
    for (size_t i = 0; i < evaluation->task_count; i++) append_result(&lines, evaluation->tasks[i]);
    AUTO_FREE char *path = path_join(output, "results.jsonl");
    return append_once(path, &lines);
}
