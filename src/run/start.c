/* start.c: decides where a job starts from, and refuses a resume that would not be the same run. */
#include "run/run.h"

#include "base/files.h"
#include "base/log.h"
#include "base/random.h"
#include "store/fingerprint.h"
#include "store/peft.h"
#include "store/shelf.h"
#include "store/tuned.h"
#include "store/warm.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

static void note_whether_new(struct run *run) {
    run->made_folder |= grid_is_leader(run->grid) && !path_exists(run->settings->run.output);
}

status run_open_data(struct run *run) {
    const struct settings *settings = run->settings;
    note_whether_new(run);
    const bool trains =
        settings->train.steps != 0 || settings_task(settings, 0).settings->data.train.count;
    TRY(mixture_open(&run->data, run->grid, settings, run->source.tokenizer, trains,
                     stopping_is_due));
    order_create(&run->order, &run->data);
    run->total_steps = order_total_steps(&run->order, settings);
    return OK;
}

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

static bool is_local(const char *path, const char *inner) {
    char *full = path && inner ? path_join(path, inner) : string_copy(path);
    const bool exists = full && path_exists(full);
    free(full);
    return exists;
}

/* A model may move to another folder, but one of another name is another model. */
static bool same_name(const char *a, const char *b) {
    char *names[] = {path_absolute(a), path_absolute(b)};
    const bool same = strcmp(path_name(names[0]), path_name(names[1])) == 0;
    free(names[0]);
    free(names[1]);
    return same;
}

/* A checkpoint needs no source, so one that is gone or far away is left alone unless it is new. */
static bool source_may_differ(const struct run *run, const struct settings *stored) {
    const struct settings *settings = run->settings;
    const char *from = settings->model.from;
    const char *old = stored->model.from;
    const bool is_gone = from && old && old[0] == '/' && !path_exists(from) && same_name(from, old);
    const bool moved = from && !same_text(from, old) && !is_gone;
    int may_differ = moved || !same_text(settings->model.tokenizer, stored->model.tokenizer) ||
                     is_local(from, "config.json") ||
                     (!from && is_local(settings->model.tokenizer, NULL));
    grid_reduce(run->grid, GRID_ALL, &may_differ, 1, MPI_INT, MPI_LAND);
    return may_differ;
}

static status compare_source(const struct run *run, const struct source *named) {
    const char *difference = shape_difference(&named->architecture, &run->source.architecture);
    if (difference) return refuse_change(run, "model.from", difference);
    if (tokenizer_fingerprint(named->tokenizer) != tokenizer_fingerprint(run->source.tokenizer))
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
    if (run->source.adapter.rank) return NULL;
    if (from && stored->model.from && !same_name(from, stored->model.from)) return "model.from";
    return same_arrays(&settings->model.arrays, &stored->model.arrays) ? NULL : "model.arrays";
}

static status check_source(struct run *run, const struct settings *stored) {
    if (source_may_differ(run, stored)) {
        struct source named;
        status compared = source_open_base(&named, run->grid, run->settings,
                                           (struct source_options){.without_arrays = true});
        if (compared.code == STATUS_OK) compared = compare_source(run, &named);
        source_close(&named);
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

/* Scores can be compared only while this stays the same. */
static uint64_t scoring_fingerprint(const struct run *run) {
    const struct settings *settings = run->settings;
    if (!mixture_has_validation(&run->data)) return 0;
    uint64_t hash = XXH64(settings->eval.best, strlen(settings->eval.best), 0);
    size_t inputs = 0;
    for (const struct task *t = run->data.tasks; t < run->data.tasks + run->data.count; t++) {
        hash = random_bits(hash, dataset_fingerprint(&t->validation.rows));
        inputs += t->validation.input_count;
    }
    if (string_ends_with(settings->eval.best, "loss")) return hash;
    const double choices[] = {
        (double)inputs,
        settings->eval.bleu_tokenizer,
        (double)settings->decode.beams,
        settings->decode.length_penalty,
        settings->decode.repetition_penalty,
        (double)settings->decode.no_repeat_ngram,
        (double)settings->decode.min_tokens,
        (double)settings->decode.max_tokens,
        settings->decode.sample,
        settings->decode.temperature,
        (double)settings->decode.top_k,
        settings->decode.top_p,
    };
    return XXH64(choices, sizeof choices, hash);
}

static void forget_best_if_scoring_changed(struct run *run) {
    struct progress *progress = &run->progress;
    const uint64_t fingerprint = scoring_fingerprint(run);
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
    struct progress *progress = &run->progress;
    const int64_t patience = run->settings->eval.patience;
    const bool is_longer = progress->ending == ENDING_PATIENCE &&
                           run->total_steps > order_total_steps(&run->order, stored);
    const bool has_patience = patience == 0 || progress->evaluations_since_best < patience;
    if (progress->step < run->total_steps &&
        (progress->ending == ENDING_COMPLETE || is_longer || has_patience))
        progress->ending = ENDING_NONE;
}

static status check_resume(struct run *run, const struct checkpoint_header *header,
                           const struct settings *stored) {
    struct progress *progress = &run->progress;
    TRY(check_adapters_origin(run, stored));
    TRY(settings_check_resume(run->settings, stored, false));
    TRY(source_add_base(&run->source, run->grid, header, run->settings,
                        (struct source_options){0}));
    TRY(check_source(run, stored));
    TRY(run_open_data(run));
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

static status resume(struct run *run) {
    struct checkpoint_header header = {0};
    struct settings *stored = NULL;
    status result = source_open_checkpoint(&run->source, &header, run->grid, run->resumed_from);
    run->progress = run->saved = header.progress;
    if (result.code == STATUS_OK)
        result = settings_from_toml(&stored, header.settings, run->resumed_from);
    if (result.code == STATUS_OK) result = check_resume(run, &header, stored);
    settings_free(stored);
    checkpoint_header_free(&header);
    TRY(result);
    TRY(source_apply_rates(&run->source.architecture, run->settings));
    return tuned_apply(&run->source, run->settings);
}

/* A run saves before it exports, so a model with no checkpoint beside it is the only copy. */
static status refuse_to_overwrite(const struct run *run) {
    const char *output = run->settings->run.output;
    const bool adapts = run->settings->lora.from || run->settings->lora.rank > 0;
    const bool has_adapter = adapts && is_local(output, "adapter/" PEFT_CONFIG_FILE);
    if (!grid_is_leader(run->grid) || !(has_adapter || run_has_model(run))) return OK;
    return settings_refuse(run->settings, "run.output",
                           "%s has no checkpoint to resume from, and starting over would replace "
                           "its %s/ folder, which a finished run or another program left."
                           "\nChoose another run.output, or move that folder away.",
                           output, has_adapter ? "adapter" : "model");
}

static status begin(struct run *run) {
    TRY(grid_agree(run->grid, refuse_to_overwrite(run)));
    TRY(source_open_settings(&run->source, run->grid, run->settings, (struct source_options){0}));
    TRY(session_connect(&run->session, run->grid, run->settings, &run->source.architecture));
    TRY(run_open_data(run));
    mixture_describe(&run->data, run->grid, false);
    struct progress *progress = &run->progress;
    *progress = progress_defaults();
    progress->train_fingerprint = mixture_fingerprint(&run->data);
    progress->validation_fingerprint = scoring_fingerprint(run);
    snprintf(progress->origin, sizeof progress->origin, "%s", run->source.description);
    snprintf(progress->hub_commit, sizeof progress->hub_commit, "%s", run->source.hub_commit);
    run->saved.step = -1;
    if (!run->source.adapter.rank) return OK;
    return fingerprint_model(&progress->base_fingerprint, run->grid, run->source.weights,
                             &run->source.architecture, NULL);
}

void run_log_tensors(const struct run *run) {
    if (!run->resumed_from) warm_log(&run->source, run->settings);
    tuned_log(&run->source);
}

status run_start(struct run *run) {
    const char *output = run->settings->run.output;
    note_whether_new(run);
    TRY(grid_agree_patiently(
        run->grid, grid_is_leader(run->grid) ? ownership_take(&run->ownership, output) : OK));
    if (grid_is_leader(run->grid)) shelf_name_unfinished(output);
    TRY(shelf_newest(run->grid, &run->resumed_from, output));
    return run->resumed_from ? resume(run) : begin(run);
}

void run_close(struct run *run) {
    stopping_end(&run->stopping);
    journal_close(run->journal);
    session_close(&run->session);
    order_destroy(&run->order);
    mixture_close(&run->data);
    source_close(&run->source);
    buffer_free(&run->task_rows);
    free(run->resumed_from);
    ownership_release(run->ownership);
    if (run->made_folder) rmdir(run->settings->run.output); /* A refusal leaves no empty folder. */
}
