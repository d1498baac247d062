#include "train/data_files.h"

#include "base/json_text.h"
#include "base/log.h"
#include "base/model_json.h"
#include "io/digest.h"
#include "io/table/listing.h"
#include "weights/hf/manifest_file.h"

#include <inttypes.h>

enum { MOST_NAMED = 3 };

/* A file that is a link keeps its own name, whatever it comes to point at. */
static char *full_name(const char *path) {
    AUTO_FREE char *parent = path_parent(path), *folder = path_absolute(parent);
    return path_join(folder, path_name(path));
}

/* The token cache knows the training files by number. The others are read at each start anyway. */
static status add_files(json_t *list, const struct task *task, const char *key,
                        const struct data_files *files, const struct stats *stats) {
    const bool is_cached = files == &task->data->train;
    AUTO(data_files_free) struct data_files listed = {0};
    TRY(listing_make(&listed, files, key));
    for (size_t table = 0, file = 0; table < listing_table_count(&listed); table++) {
        const struct string_list paths = listing_table(&listed, table).paths;
        AUTO_FREE char *table_number = string_format("%zu", table);
        const int64_t rows = stats_rows(stats, is_cached ? table_number : paths.items[0]);
        for (size_t i = 0; i < paths.count; i++) {
            AUTO_FREE char *number = string_format("%zu", file++),
                           *path = full_name(paths.items[i]);
            const char *kept = is_cached ? stats_digest(stats, number) : NULL;
            struct digest_text digest;
            if (!kept) TRY(digest_sha256_of_file(&digest, path));
            json_array_append_new(list,
                                  json_pack("{ss ss* so ss sI}", "setting", key, "task", task->name,
                                            "path", json_text(path), "sha256",
                                            kept ? kept : digest.text, "rows", (json_int_t)rows));
        }
    }
    return OK;
}

static status add_tasks(json_t *list, const struct mixture *data) {
    for (const struct task *task = data->tasks; task < data->tasks + data->count; task++) {
        const struct data_settings *own = task->data;
        if (task->cache)
            TRY(add_files(list, task, "data.train", &own->train,
                          &cache_summary(task->cache)->stats));
        if (own->validation.paths.count)
            TRY(add_files(list, task, "data.validation", &own->validation,
                          &task->validation.stats));
        if (own->test.paths.count)
            TRY(add_files(list, task, "data.test", &own->test, &task->test.stats));
    }
    return OK;
}

status data_files_list(json_t **out, const struct grid *grid, const struct mixture *data) {
    *out = grid_is_leader(grid) ? json_array() : NULL;
    return grid_agree_patiently(grid, *out ? add_tasks(*out, data) : OK);
}

/* ---- Comparing with an earlier list ---- */

/* An object from each file's value of `field` to that file. */
static json_t *index_by(const json_t *list, const char *field) {
    json_t *index = json_object();
    for (size_t i = 0; i < json_array_size(list); i++)
        json_object_set(index, model_json_text(json_array_get(list, i), field),
                        json_array_get(list, i));
    return index;
}

static bool has_like(const json_t *index, const json_t *file, const char *field) {
    return json_object_get(index, model_json_text(file, field)) != NULL;
}

static void list_edits(struct string_list *changes, const json_t *now, const json_t *earlier) {
    json_auto_t *by_path = index_by(earlier, "path");
    for (size_t i = 0; i < json_array_size(now); i++) {
        const json_t *file = json_array_get(now, i);
        const char *path = model_json_text(file, "path");
        const json_t *old = json_object_get(by_path, path);
        if (!old || json_equal(json_object_get(old, "sha256"), json_object_get(file, "sha256")))
            continue;
        AUTO_FREE char *change =
            string_format("%s has changed: it gives %" PRId64 " rows, and gave %" PRId64 ".", path,
                          (int64_t)json_integer_value(json_object_get(file, "rows")),
                          (int64_t)json_integer_value(json_object_get(old, "rows")));
        if (!string_list_has(changes, change)) string_list_add(changes, change);
    }
}

/* The files of `list` that `other` has by neither name nor contents. Whoever overrides a setting
 * means other files. */
static void list_unmatched(struct string_list *changes, const json_t *list, const json_t *other,
                           const struct settings *settings, const char *what) {
    static const char *const keys[] = {"data.train", "data.validation", "data.test"};
    json_auto_t *by_path = index_by(other, "path"), *by_digest = index_by(other, "sha256");
    for (size_t k = 0; k < sizeof keys / sizeof *keys; k++) {
        if (settings_on_command_line(settings, keys[k]) ||
            settings_on_command_line(settings, "data.validation_split") ||
            settings_on_command_line(settings, "data.mixture"))
            continue;
        for (size_t i = 0; i < json_array_size(list); i++) {
            const json_t *file = json_array_get(list, i);
            if (strcmp(model_json_text(file, "setting"), keys[k]) != 0 ||
                has_like(by_path, file, "path") || has_like(by_digest, file, "sha256"))
                continue;
            AUTO_FREE char *change =
                string_format("%s %s %s.", model_json_text(file, "path"), what, keys[k]);
            string_list_add(changes, change);
        }
    }
}

static void append_first(struct buffer *text, const struct string_list *changes) {
    for (size_t i = 0; i < changes->count && i < MOST_NAMED; i++)
        buffer_printf(text, "\n%s", changes->items[i]);
    if (changes->count > MOST_NAMED)
        buffer_printf(text, "\n%zu more files differ.", changes->count - MOST_NAMED);
}

void data_files_name_edits(struct buffer *text, const json_t *now, const char *folder) {
    json_auto_t *manifest = manifest_file_read(folder);
    AUTO(string_list_free) struct string_list changes = {0};
    list_edits(&changes, now, json_object_get(manifest, "data"));
    append_first(text, &changes);
}

void data_files_warn_of_rerun(const json_t *now, const struct settings *settings) {
    const char *input = settings_input(settings);
    AUTO_FREE char *folder = path_parent(input);
    json_auto_t *manifest = settings_is_run_file(input) ? manifest_file_read(folder) : NULL;
    if (!manifest) return;
    const json_t *earlier = json_object_get(manifest, "data");
    AUTO(string_list_free) struct string_list changes = {0};
    list_edits(&changes, now, earlier);
    list_unmatched(&changes, now, earlier, settings, "is new in");
    list_unmatched(&changes, earlier, now, settings, "is no longer in");
    AUTO(buffer_free) struct buffer text = {0};
    append_first(&text, &changes);
    if (text.size)
        log_warning("the data is not what %s was trained with, so this does not repeat that run.%s",
                    folder, text.bytes);
}
