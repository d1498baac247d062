/* origin.c: the model and the files that a run started from. A resume needs none of them, and they
 * may have moved; but settings that name others describe another run. */
#include "train/run.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/random.h"
#include "model/parameters.h"
#include "weights/peft/peft.h"
#include "weights/transform/fingerprint.h"
#include "weights/warm_start.h"

#include <string.h>
#include <sys/random.h>
#include <xxhash.h>

status run_refuse_change(const struct run *run, const char *key, const char *what) {
    return settings_refuse(run->settings, key,
                           "%s is not what %s was trained with.\nPut it back to resume, or give "
                           "run.output another folder for a new run. For that to go on from these "
                           "weights, also set model.from = \"%s\".",
                           what, run->resumed_from, run->resumed_from);
}

/* ---- Fingerprints ---- */

/* Of the tensors that model.from gives, so that it does not depend on model.arrays. */
static status fingerprint_loaded(uint64_t *out, const struct run *run,
                                 const struct model_source *model) {
    AUTO_PARAMS struct params *params = params_whole(&model->architecture, NULL);
    status read = OK;
    *out = 0;
    for (int i = grid_rank(run->grid, GRID_ALL); i < params->count && read.code == STATUS_OK;
         i += grid_size(run->grid, GRID_ALL)) {
        uint64_t hash = (uint64_t)i;
        if (warm_start_loads(run->settings, params->items[i].name))
            read = fingerprint_tensor(&hash, model->weights, &params->items[i]);
        *out ^= hash;
    }
    TRY(grid_agree_patiently(run->grid, read));
    grid_host_all_reduce(run->grid, GRID_ALL, out, 1, MPI_UINT64_T, MPI_BXOR);
    return OK;
}

static status hash_files(uint64_t *out, const struct string_list *paths) {
    for (size_t i = 0; i < paths->count; i++)
        if (!path_exists(paths->items[i])) return OK;
    for (size_t i = 0; i < paths->count; i++) {
        uint64_t hash;
        TRY(file_hash(&hash, paths->items[i]));
        *out = random_bits(*out, hash);
    }
    return OK;
}

/* It is 0 if there are no files, or one of them is gone. */
static status fingerprint_files(uint64_t *out, const struct grid *grid,
                                const struct string_list *paths) {
    *out = 0;
    TRY(grid_agree_patiently(grid, grid_is_leader(grid) ? hash_files(out, paths) : OK));
    grid_broadcast(grid, out, sizeof *out);
    return OK;
}

static status fingerprint_adapter(uint64_t *out, const struct run *run) {
    const char *folder = run->settings->lora.from;
    char *path = folder ? path_join(folder, peft_tensors_name(folder)) : NULL;
    const status result =
        fingerprint_files(out, run->grid, &(struct string_list){&path, .count = path != NULL});
    free(path);
    return result;
}

static status draw_id(struct run *run) {
    uint64_t *id = &run->progress.random_id;
    TRY(ON_LEADER(run->grid,
                  getentropy(id, sizeof *id) == 0 ? OK : fail_errno("cannot draw the run's id")));
    grid_broadcast(run->grid, id, sizeof *id);
    return OK;
}

static status pin_revision(struct run *run, const char *commit) {
    return settings_adopt(run->settings, "model.revision", commit,
                          settings_place(run->settings, "model.from"));
}

status run_note_origin(struct run *run) {
    struct train_state *progress = &run->progress;
    const struct model_source *model = &run->model;
    const char *from = run->settings->model.from;
    if (from && model_source_locate(run->grid, from) == LOCATION_HUB)
        TRY(pin_revision(run, model->hub_commit));
    if (model->adapter.rank)
        TRY(fingerprint_model(&progress->base_fingerprint, run->grid, model->weights,
                              &model->architecture, NULL));
    else if (run->settings->model.from)
        TRY(fingerprint_loaded(&progress->from_fingerprint, run, model));
    TRY(fingerprint_files(&progress->arrays_fingerprint, run->grid,
                          &run->settings->model.arrays.paths));
    TRY(fingerprint_adapter(&progress->adapter_fingerprint, run));

    /* Nothing random goes into model/, so that a run made twice leaves the same files there. */
    const uint64_t parts[] = {settings_training_fingerprint(run->settings),
                              (uint64_t)run->total_steps,
                              progress->train_fingerprint,
                              progress->validation_fingerprint,
                              progress->base_fingerprint,
                              progress->from_fingerprint,
                              progress->arrays_fingerprint,
                              progress->adapter_fingerprint};
    progress->run_id = XXH64(parts, sizeof parts, 0);
    progress->notes_exports = 1;
    return draw_id(run);
}

/* ---- A resume: by contents where both fingerprints are known, and else by name ---- */

static const char *shape_difference(const struct architecture *a, const struct architecture *b) {
#define COMPARE(member) \
    if (a->member != b->member) return "the model's " #member
    COMPARE(family);
    COMPARE(is_encoder);
    COMPARE(experts);
    COMPARE(vocab_size);
    COMPARE(d_model);
    COMPARE(d_ff);
    COMPARE(d_kv);
    COMPARE(heads);
    COMPARE(key_heads);
    COMPARE(decoder.d_model);
    COMPARE(decoder.d_ff);
    COMPARE(decoder.d_kv);
    COMPARE(decoder.heads);
    COMPARE(decoder.key_heads);
    COMPARE(logit_cap);
    COMPARE(encoder_layers);
    COMPARE(decoder_layers);
    COMPARE(buckets);
    COMPARE(max_distance);
    COMPARE(activation);
    COMPARE(gated);
    COMPARE(scales_output);
#undef COMPARE
    return NULL;
}

static bool same_text(const char *a, const char *b) { return a && b ? strcmp(a, b) == 0 : a == b; }

static bool same_name(const char *a, const char *b) {
    if (!a || !b) return a == b;
    AUTO_FREE char *first = path_absolute(a), *second = path_absolute(b);
    return strcmp(path_name(first), path_name(second)) == 0;
}

/* A missing or remote model.from is opened only if it is new. */
static bool model_may_differ(const struct run *run, const struct settings *stored) {
    const struct settings *settings = run->settings;
    const char *from = settings->model.from;
    const char *old = stored->model.from, *tokenizer = settings->model.tokenizer;
    const bool is_gone = from && old && old[0] == '/' && !path_exists(from) && same_name(from, old);
    AUTO_FREE char *place = from && path_exists(from) ? path_absolute(from) : string_copy(from);
    AUTO_FREE char *old_place = old && path_exists(old) ? path_absolute(old) : string_copy(old);
    const bool moved = from && !same_text(place, old_place) && !is_gone;
    const bool is_local =
        from ? folder_holds(from, "config.json") : tokenizer && path_exists(tokenizer);
    const bool has_new_tokenizer =
        !same_text(tokenizer, stored->model.tokenizer) && (tokenizer || !is_gone);
    int may_differ = moved || is_local || has_new_tokenizer;
    grid_host_all_reduce(run->grid, GRID_ALL, &may_differ, 1, MPI_INT, MPI_LAND);
    return may_differ;
}

static status refuse_other_weights(const struct run *run) {
    return settings_refuse(run->settings, "model.from",
                           "model.from is not what %s was trained with: %s has other weights.\nTo "
                           "train from those, give another run.output. To resume, set model.from = "
                           "the first model, which need not exist any more.",
                           run->resumed_from, run->settings->model.from);
}

static status compare_named(const struct run *run, bool as_release_0_1) {
    AUTO(model_source_close) struct model_source named = {0};
    const struct model_source_options options = {
        .without_arrays = true, .is_reopened = true, .as_release_0_1 = as_release_0_1};
    TRY(model_source_open_base(&named, run->grid, run->settings, options));
    const char *difference = shape_difference(&named.architecture, &run->model.architecture);
    if (difference) return run_refuse_change(run, "model.from", difference);
    if (!tokenizer_shares_ids(named.tokenizer, run->model.tokenizer))
        return run_refuse_change(run, "model.tokenizer", "the tokenizer");
    if (!run->progress.from_fingerprint) return OK;
    uint64_t fingerprint;
    TRY(fingerprint_loaded(&fingerprint, run, &named));
    return fingerprint == run->progress.from_fingerprint ? OK : refuse_other_weights(run);
}

static status check_model(const struct run *run, const struct settings *stored) {
    if (model_may_differ(run, stored)) {
        const status compared = compare_named(run, false);
        /* Release 0.1 stored no fingerprint of model.from. */
        const bool may_be_older =
            compared.code == STATUS_BAD_INPUT && !run->progress.from_fingerprint;
        if (!may_be_older || compare_named(run, true).code != STATUS_OK) TRY(compared);
        if (run->progress.from_fingerprint) return OK;
    }
    const bool is_same =
        run->model.adapter.rank || same_name(run->settings->model.from, stored->model.from);
    return grid_agree(run->grid, is_same ? OK : run_refuse_change(run, "model.from", "model.from"));
}

static status check_arrays(const struct run *run, const struct settings *stored) {
    const struct named_paths *now = &run->settings->model.arrays, *old = &stored->model.arrays;
    uint64_t fingerprint;
    TRY(fingerprint_files(&fingerprint, run->grid, &now->paths));
    const bool by_contents = fingerprint && run->progress.arrays_fingerprint;
    bool is_same = now->names.count == old->names.count &&
                   (!by_contents || fingerprint == run->progress.arrays_fingerprint);
    for (size_t i = 0; i < now->names.count && is_same; i++)
        is_same = strcmp(now->names.items[i], old->names.items[i]) == 0 &&
                  (by_contents || same_name(now->paths.items[i], old->paths.items[i]));
    return grid_agree(run->grid,
                      is_same ? OK : run_refuse_change(run, "model.arrays", "model.arrays"));
}

static status check_adapter(const struct run *run, const struct settings *stored) {
    uint64_t fingerprint;
    TRY(fingerprint_adapter(&fingerprint, run));
    const bool is_same = fingerprint && run->progress.adapter_fingerprint
                             ? fingerprint == run->progress.adapter_fingerprint
                             : same_name(run->settings->lora.from, stored->lora.from);
    return grid_agree(run->grid, is_same ? OK : run_refuse_change(run, "lora.from", "lora.from"));
}

/* The main branch may have moved since the run began. */
static status keep_revision(struct run *run) {
    const struct train_state *progress = &run->progress;
    const char *from = run->settings->model.from, *revision = run->settings->model.revision;
    if (!progress->hub_commit[0] || !same_text(from, progress->origin) ||
        model_source_locate(run->grid, from) != LOCATION_HUB)
        return OK;
    if (!revision) return pin_revision(run, progress->hub_commit);
    return same_text(revision, progress->hub_commit)
               ? OK
               : run_refuse_change(run, "model.revision", "model.revision");
}

/* LoRA's base is part of the model, so adding it compares it, arrays and all. */
status run_check_origin(struct run *run, const struct settings *stored) {
    TRY(keep_revision(run));
    TRY(check_adapter(run, stored));
    TRY(settings_check_resume(run->settings, stored, false));
    if (settings_are_contrastive(stored) && stored->embed.pooling != run->settings->embed.pooling)
        return run_refuse_change(run, "embed.pooling", "embed.pooling");
    TRY(model_source_add_base(&run->model, run->grid, run->settings));
    if (!run->model.adapter.rank) TRY(check_arrays(run, stored));
    return check_model(run, stored);
}
