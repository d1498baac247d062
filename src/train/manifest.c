/* manifest.c: run.json, which says what made a run: the program, the data and the base model. */
#include "train/run.h"

#include "base/environment.h"
#include "base/json_text.h"
#include "base/log.h"
#include "base/model_json.h"
#include "io/digest.h"
#include "version/version.h"
#include "weights/hf/manifest_file.h"

#include <inttypes.h>
#include <time.h>

static json_t *program(void) {
    AUTO_FREE char *back_ends = version_back_ends(), *libraries = version_libraries();
    return json_pack("{ss ss? so so}", "version", version_number, "commit",
                     version_commit[0] ? version_commit : NULL, "back_ends", json_text(back_ends),
                     "libraries", json_text(libraries));
}

static json_t *tokenizer_digests(const struct tokenizer *tokenizer) {
    size_t count;
    const struct tokenizer_file *files = tokenizer_files(tokenizer, &count);
    json_t *digests = json_object();
    for (size_t i = 0; i < count; i++)
        json_object_set_new(digests, files[i].name,
                            json_string(digest_sha256(&files[i].contents).text));
    return digests;
}

static json_t *base(const struct run *run, bool is_public) {
    const struct train_state *progress = &run->progress;
    if (!run->settings->model.from) return json_null();
    const char *commit = run->settings->model.revision;
    AUTO_FREE char *path = path_absolute(progress->origin);
    const char *name = commit || !is_public ? progress->origin : path_name(path);
    const uint64_t hash = progress->base_fingerprint | progress->from_fingerprint;
    return json_pack("{so ss? so?}", "name", json_text(name), "commit", commit, "fingerprint",
                     hash ? json_sprintf("%016" PRIx64, hash) : NULL);
}

/* The public one names no folder, and nothing that differs between two runs made alike. */
static json_t *manifest_of(const struct run *run, bool is_public) {
    json_t *manifest = json_pack("{ss}", "program", "t5mpi"), *files = json_deep_copy(run->files);
    json_object_update_new(manifest, program());
    for (size_t i = 0; is_public && i < json_array_size(files); i++) {
        json_t *file = json_array_get(files, i);
        json_object_set_new(file, "path", json_string(path_name(model_json_text(file, "path"))));
    }
    json_object_update_new(manifest, json_pack("{so so so}", "data", files, "tokenizer",
                                               tokenizer_digests(run->model.tokenizer), "base",
                                               base(run, is_public)));
    return manifest;
}

static struct short_text utc_now(void) {
    struct short_text now;
    strftime(now.text, sizeof now.text, "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    return now;
}

/* A job that only exports takes no device. */
static json_t *start_of(const struct run *run) {
    json_t *start =
        json_pack("{ss sI so si}", "time", utc_now().text, "step", (json_int_t)run->progress.step,
                  "host", json_text(host_name().text), "ranks", grid_size(run->grid, GRID_ALL));
    json_object_update_new(start, program());
    const struct backend *backend = run->session.backend;
    if (!backend) return start;
    const struct parallel_config grid = run->session.plan.parallel_config;
    json_object_update_new(
        start, json_pack("{so ss s{si si ss}}", "device", json_text(backend->description),
                         "precision", precision_name(backend->request.precision), "grid", "data",
                         grid.data, "model", grid.model, "shard", plan_shard_name(grid)));
    return start;
}

static status write_manifest(const struct run *run) {
    const char *output = run->settings->run.output;
    if (!manifest_file_may_replace(output)) return OK;
    json_auto_t *earlier = run->resumed_from ? manifest_file_read(output) : NULL;
    json_t *manifest = manifest_of(run, false), *starts = json_array();
    json_array_extend(starts, json_object_get(earlier, "starts"));
    json_array_append_new(starts, start_of(run));
    json_object_set_new(manifest, "starts", starts);
    AUTO(buffer_free) struct buffer text = {0};
    model_json_write(&text, manifest);
    AUTO_FREE char *path = path_join(output, MANIFEST_FILE);
    return file_replace(path, text.bytes, text.size);
}

status run_record_start(struct run *run) {
    AUTO_FREE char *log = path_join(run->settings->run.output, "log.txt"), *title = version_title();
    AUTO_FREE char *heading =
        string_format("==== %s, started %s on %s", title, utc_now().text, host_name().text);
    log_copy_to(log, heading);
    json_auto_t *for_export = manifest_of(run, true);
    manifest_file_carry(&run->model.extras, for_export);
    return write_manifest(run);
}
