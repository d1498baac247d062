/* resume.c: takes a run up from its checkpoint, unless it would not be the same run. */
#include "train/run.h"

#include "base/files.h"
#include "base/log.h"
#include "weights/finetune.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static status refuse_change(const struct run *run, const char *key, const char *what) {
    return settings_refuse(run->settings, key,
                           "%s is not what %s was trained with.\nPut it back to resume. To start a "
                           "new run from those weights, set model.from = \"%s\" and another "
                           "run.output.",
                           what, run->resumed_from, run->resumed_from);
}

static const char *shape_difference(const struct architecture *a, const struct architecture *b) {
#define COMPARE(member) \
    if (a->member != b->member) return "the model's " #member
    COMPARE(family);
    COMPARE(experts);
    COMPARE(vocab_size);
    COMPARE(d_model);
    COMPARE(d_ff);
    COMPARE(d_kv);
    COMPARE(heads);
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

/* A model may move to another folder, but one of another name is another model. */
static bool same_name(const char *a, const char *b) {
    char *names[] = {path_absolute(a), path_absolute(b)};
    const bool same = strcmp(path_name(names[0]), path_name(names[1])) == 0;
    free(names[0]);
    free(names[1]);
    return same;
}

/* A resume needs no model.from, so a missing or remote one is opened only if it is new. */
static bool model_may_differ(const struct run *run, const struct settings *stored) {
    const struct settings *settings = run->settings;
    const char *from = settings->model.from;
    const char *old = stored->model.from, *tokenizer = settings->model.tokenizer;
    const bool is_gone = from && old && old[0] == '/' && !path_exists(from) && same_name(from, old);
    const bool moved = from && !same_text(from, old) && !is_gone;
    const bool is_local =
        from ? folder_holds(from, "config.json") : tokenizer && path_exists(tokenizer);
    int may_differ = moved || is_local || !same_text(tokenizer, stored->model.tokenizer);
    grid_host_all_reduce(run->grid, GRID_ALL, &may_differ, 1, MPI_INT, MPI_LAND);
    return may_differ;
}

static status compare_model(const struct run *run, const struct model_source *named) {
    const char *difference = shape_difference(&named->architecture, &run->model.architecture);
    if (difference) return refuse_change(run, "model.from", difference);
    if (tokenizer_fingerprint(named->tokenizer) != tokenizer_fingerprint(run->model.tokenizer))
        return refuse_change(run, "model.tokenizer", "the tokenizer");
    return OK;
}

static bool same_arrays(const struct named_paths *a, const struct named_paths *b) {
    bool same = a->names.count == b->names.count;
    for (size_t i = 0; i < a->names.count && same; i++)
        same = strcmp(a->names.items[i], b->names.items[i]) == 0 &&
               same_name(a->paths.items[i], b->paths.items[i]);
    return same;
}

/* The key that names other files than the run started from, or NULL. LoRA's base has been compared
 * by its contents. */
static const char *other_origin(const struct run *run, const struct settings *stored) {
    const struct settings *settings = run->settings;
    const char *from = settings->model.from;
    if (run->model.adapter.rank) return NULL;
    if (from && stored->model.from && !same_name(from, stored->model.from)) return "model.from";
    return same_arrays(&settings->model.arrays, &stored->model.arrays) ? NULL : "model.arrays";
}

static status check_model(struct run *run, const struct settings *stored) {
    if (model_may_differ(run, stored)) {
        struct model_source named;
        status compared =
            model_source_open_base(&named, run->grid, run->settings,
                                   (struct model_source_options){.without_arrays = true});
        if (compared.code == STATUS_OK) compared = compare_model(run, &named);
        model_source_close(&named);
        TRY(compared);
    }
    const char *key = other_origin(run, stored);
    return grid_agree(run->grid, key ? refuse_change(run, key, key) : OK);
}

static status check_adapters_origin(const struct run *run, const struct settings *stored) {
    const char *from = run->settings->lora.from, *old = stored->lora.from;
    const bool is_same = from && old ? same_name(from, old) : from == old;
    return grid_agree(run->grid, is_same ? OK : refuse_change(run, "lora.from", "lora.from"));
}

static void forget_best_if_scoring_changed(struct run *run) {
    struct train_state *progress = &run->progress;
    const uint64_t fingerprint = train_data_scoring_fingerprint(&run->data, run->settings);
    if (progress->validation_fingerprint == fingerprint) return;
    if (progress->best_step >= 0)
        log_info("What is evaluated has changed, so step %" PRId64 " no longer counts as the best.",
                 progress->best_step);
    progress->validation_fingerprint = fingerprint;
    progress->best_step = -1;
    progress->evaluations_since_best = 0;
}

/* An ended run goes on when it is given more steps, or more patience. */
static void reopen_if_extended(struct run *run, const struct settings *stored) {
    struct train_state *progress = &run->progress;
    const int64_t patience = run->settings->eval.patience;
    const bool is_longer = progress->ending == ENDING_PATIENCE &&
                           run->total_steps > order_total_steps(&run->order, &stored->train);
    const bool has_patience = patience == 0 || progress->evaluations_since_best < patience;
    if (progress->step < run->total_steps &&
        (progress->ending == ENDING_COMPLETE || is_longer || has_patience))
        progress->ending = run->saved.ending = ENDING_NONE; /* That alone is not worth a save. */
}

static status check_resume(struct run *run, const struct settings *stored) {
    struct train_state *progress = &run->progress;
    TRY(check_adapters_origin(run, stored));
    TRY(settings_check_resume(run->settings, stored, false));
    TRY(model_source_add_base(&run->model, run->grid, run->settings));
    TRY(check_model(run, stored));
    TRY(train_data_open(&run->data, &run->order, run->grid, run->settings, run->model.tokenizer));
    run->total_steps = order_total_steps(&run->order, &run->settings->train);
    const uint64_t fingerprint = mixture_fingerprint(&run->data);
    if (progress->step > 0 && progress->train_fingerprint != fingerprint)
        return refuse_change(run, "data.train", "the training data");
    progress->train_fingerprint = fingerprint;

    reopen_if_extended(run, stored);
    if (progress->ending != ENDING_NONE) {
        log_enable(false); /* The changes have been logged. */
        const status checked = settings_check_resume(run->settings, stored, true);
        log_enable(grid_is_leader(run->grid));
        return checked;
    }
    forget_best_if_scoring_changed(run);
    return OK;
}

status run_resume(struct run *run) {
    TRY(model_source_open_checkpoint(&run->model, run->grid, run->resumed_from));
    run->progress = run->saved = run->model.train_state;
    struct settings *stored;
    TRY(settings_from_toml(&stored, run->model.settings, run->resumed_from));
    const status checked = check_resume(run, stored);
    settings_free(stored);
    TRY(checked);
    TRY(model_source_apply_rates(&run->model.architecture, run->settings));
    return finetune_apply(&run->model, run->settings);
}
