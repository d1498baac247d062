#include "infer/jobs.h"

#include "base/auto.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "base/stop.h"
#include "data/mixture.h"
#include "infer/chunk.h"
#include "infer/earlier_output.h"
#include "infer/partial_output.h"
#include "io/table/listing.h"
#include "job/state.h"
#include "weights/decoding.h"
#include "weights/selection.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

struct job {
    struct grid *grid;
    struct settings *settings;
    bool scores;
    struct rows rows;
    struct encoding encoding;
    struct stats stats; /* Of this job's rows. */
    int64_t total, done;
    int64_t targets;
    int64_t row_bytes, all_bytes; /* chunk_row_bytes of the largest row, and of all. */
    struct selection selection;
    struct session session;
    struct stopping stopping;
    struct partial_output partial_output; /* The leader's. */
    struct partial_output_basis basis;
    bool knows_weights; /* Hashing them takes a pass, which a short job never needs. */
};

static uint64_t hash_texts(uint64_t hash, const struct string_list *texts) {
    for (size_t i = 0; i < texts->count; i++)
        hash = XXH3_64bits_withSeed(texts->items[i], strlen(texts->items[i]), hash);
    return hash;
}

static status open_input(struct job *job) {
    const struct string_list *keep = &job->settings->predict.keep;
    rows_close(&job->rows);
    struct row_format format = row_format_of(&job->settings->data);
    format.setting = "predict.input";
    format.keeps_blank_rows = true;
    return rows_open(&job->rows, format, &job->settings->predict.input, job->scores, keep->items,
                     keep->count);
}

/* One pass ahead of the work, so that a bad row is found in the first seconds. */
static status scan_input(struct job *job) {
    TRY(open_input(job));
    const struct rows *rows = &job->rows;
    uint64_t hash = 0;
    for (bool more;; job->total++) {
        TRY(rows_next(&job->rows, &more));
        if (!more) break;
        hash = hash_texts(hash_texts(hash, &rows->sources), &rows->targets);
        for (size_t i = 0; i < rows->column_count; i++) hash = hash_texts(hash, &rows->columns[i]);
        job->targets += (int64_t)rows->targets.count;
        const int64_t bytes = chunk_row_bytes(job->settings, rows);
        job->row_bytes = max_of(job->row_bytes, bytes);
        job->all_bytes += bytes;
    }
    job->basis.input = hash;
    if (job->total > 0) return OK;
    return settings_refuse(job->settings, "predict.input", "%s has no rows.",
                           job->settings->predict.input.paths.items[0]);
}

static status skip_finished_rows(struct job *job) {
    TRY(open_input(job));
    bool more = true;
    for (int64_t row = 0; row < job->done && more; row++) TRY(rows_next(&job->rows, &more));
    return OK;
}

static bool names_file(const struct data_files *patterns, const char *setting, const char *path) {
    AUTO(data_files_free) struct data_files files = {0};
    if (path_exists(path))
        listing_make(&files, patterns, setting); /* Those that are missing are safe. */
    AUTO_FREE char *wanted = path_absolute(path);
    for (size_t i = 0; i < files.paths.count; i++) {
        AUTO_FREE char *file = path_absolute(files.paths.items[i]);
        if (strcmp(file, wanted) == 0) return true;
    }
    return false;
}

static status check_files(const struct settings *settings, bool scores) {
    if (!settings->predict.input.paths.count)
        return settings_refuse(settings, "predict.input",
                               "no file to work on is named. Set predict.input, as in "
                               "predict.input=test.csv on the command line.");
    bool is_data = names_file(&settings->predict.input, "predict.input", settings->predict.output);
    for (size_t i = 0; i < settings_task_count(settings); i++) {
        const struct settings *task = settings_task(settings, i).settings;
        is_data = is_data ||
                  names_file(&task->data.train, "data.train", settings->predict.output) ||
                  names_file(&task->data.validation, "data.validation", settings->predict.output) ||
                  names_file(&task->data.test, "data.test", settings->predict.output);
    }
    if (!is_data) return chunk_check_settings(settings, scores);
    return settings_refuse(settings, "predict.output",
                           "%s holds this run's data. Name another file.",
                           settings->predict.output);
}

static status learn_weights(struct job *job) {
    if (!job->knows_weights)
        TRY(selection_fingerprint(&job->basis.weights, &job->selection, job->grid));
    job->knows_weights = true;
    return OK;
}

static status take_up_partial_output(struct job *job) {
    TRY(ON_LEADER(job->grid,
                  partial_output_open(&job->partial_output, job->settings->predict.output)));
    job->done = job->partial_output.has_note ? job->partial_output.note.rows : -1;
    grid_broadcast(job->grid, &job->done, sizeof job->done);
    if (job->done >= 0) {
        TRY(learn_weights(job));
        TRY(ON_LEADER(job->grid, partial_output_check(&job->partial_output, job->basis)));
        log_info("Resuming after row %" PRId64 " of %" PRId64 ".", job->done, job->total);
    }
    job->done = max_of(job->done, 0);
    return grid_agree_patiently(job->grid, skip_finished_rows(job));
}

static status check_input(struct job *job) {
    TRY(grid_agree(job->grid, check_files(job->settings, job->scores)));
    TRY(mixture_check_truncate(&job->settings->data));
    TRY(rows_compare_files(job->grid, &job->settings->predict.input, "predict.input"));
    return grid_agree_patiently(job->grid, scan_input(job));
}

status predict_check(struct grid *grid, struct settings *settings, int ranks, int64_t *bytes) {
    struct job job = {.grid = grid, .settings = settings};
    const status result = check_input(&job);
    rows_close(&job.rows);
    *bytes = min_of(job.all_bytes, job.row_bytes * inference_chunk_rows(settings, ranks));
    return result;
}

static status prepare(struct job *job, const char *weights) {
    const struct settings *settings = job->settings;
    TRY(check_input(job));
    if (!job->scores && grid_is_leader(job->grid))
        earlier_output_unlink_scores(settings->run.output);
    TRY(ON_LEADER(job->grid, earlier_output_check(settings, job->scores)));
    const enum settings_use use = job->scores ? USE_TO_SCORE : USE_TO_PREDICT;
    settings_warn_of_slips(settings, use);
    TRY(selection_open(&job->selection, job->grid, job->settings, weights, use));
    if (!job->scores) TRY(decoding_consult_model(job->settings, &job->selection.model));
    TRY(chunk_check_settings(settings, job->scores));
    job->basis.settings = settings_output_fingerprint(settings, job->scores);
    TRY(take_up_partial_output(job));

    job->encoding = encoding_of(row_format_of(&settings->data), job->selection.model.tokenizer);
    const struct lengths longest = job->encoding.limits;
    const struct requirements requirements =
        job->scores
            ? (struct requirements){.evaluating = plan_batch_of(settings, job->targets, longest)}
            : (struct requirements){.decoding = longest.source, .decoded_rows = job->total};
    return session_open(&job->session, job->grid, job->settings, &job->selection.model,
                        requirements);
}

static status process_chunk(struct job *job) {
    const struct tokenizer *tokenizer = job->selection.model.tokenizer;
    const int64_t count = min_of(inference_chunk_rows(job->settings, grid_size(job->grid, GRID_DP)),
                                 job->total - job->done);
    AUTO(chunk_free) struct chunk chunk = {0};
    TRY(grid_agree(job->grid, chunk_read(&chunk, job->settings, &job->rows, &job->encoding,
                                         job->done, count)));
    TRY(job->scores ? chunk_score(&chunk, &job->session, &job->stopping, job->total)
                    : chunk_predict(&chunk, &job->session, &job->stopping, tokenizer, job->total));
    TRY(ON_LEADER(job->grid, partial_output_append(&job->partial_output, &chunk.records, count,
                                                   chunk.truncated)));
    job->done += count;
    stats_merge(&job->stats, &chunk.stats);
    return OK;
}

static status tell_job_script(const struct job *job, const char *state, const char *reason) {
    return ON_LEADER(job->grid, state_write(NULL, (struct state){state, job->done, reason,
                                                                 .saved_step = job->done}));
}

/* A partial output with no rows is not kept, as it would only make the next job refuse a change. */
static status commit(struct job *job, const char *state, const char *reason) {
    if (job->done > 0) {
        stop_defer(true);
        const status learnt = learn_weights(job);
        stop_defer(false);
        TRY(learnt);
        TRY(ON_LEADER(job->grid, partial_output_commit(&job->partial_output, job->basis)));
    }
    return tell_job_script(job, state, reason);
}

static status process_all(struct job *job) {
    while (job->done < job->total) {
        TRY(process_chunk(job));
        if (job->done == job->total) break;
        TRY(commit(job, "running", NULL));
        if (!log_is_terminal()) log_info("%" PRId64 "/%" PRId64 " rows", job->done, job->total);
    }
    return OK;
}

static status complete(struct job *job, double seconds) {
    const struct settings *settings = job->settings;
    TRY(ON_LEADER(job->grid,
                  partial_output_complete(&job->partial_output,
                                          !settings_is_changed(settings, "predict.output"))));
    stats_warn(&job->stats, STATS_SOURCE, "data.max_source_tokens",
               settings->data.max_source_tokens);
    if (job->partial_output.note.truncated)
        log_warning("%" PRId64 " of %" PRId64 " %s = %" PRId64 ".",
                    job->partial_output.note.truncated, job->total,
                    job->scores ? "targets were truncated to data.max_target_tokens"
                                : "predictions were cut at decode.max_tokens",
                    job->scores ? settings->data.max_target_tokens : settings->decode.max_tokens);
    log_info("Wrote %" PRId64 " records to %s in %s.", job->total, settings->predict.output,
             human_seconds(seconds).text);
    if (job->scores && !settings_is_changed(settings, "predict.output") &&
        grid_is_leader(job->grid))
        earlier_output_link_scores(settings->run.output);
    selection_warn(&job->selection);
    return tell_job_script(job, "finished", "complete");
}

static status stop_while_starting(const struct job *job) {
    const status stopped = stopping_agree(&job->stopping);
    const struct state state = {"stopped", 0, stop_name(stop_requested()),
                                .saved_step = STATE_STEP_AS_BEFORE};
    TRY(ON_LEADER(job->grid, state_write(NULL, state)));
    return fail(STATUS_STOPPED, "%s while starting. The same command goes on.", stopped.message);
}

static status work(struct job *job, const char *weights) {
    stopping_begin(&job->stopping, job->grid, job->settings->run.output,
                   job->settings->run.time_limit.seconds);
    const status prepared = prepare(job, weights);
    if (prepared.code == STATUS_STOPPED) return stop_while_starting(job);
    TRY(prepared);
    const double started = clock_seconds();
    const status processed = process_all(job);
    log_progress_end();
    if (processed.code == STATUS_OK) return complete(job, clock_seconds() - started);
    if (processed.code != STATUS_STOPPED) return processed;
    const status stopped = stopping_agree(&job->stopping);
    TRY(commit(job, "stopped", stop_name(stop_requested())));
    return fail(STATUS_STOPPED,
                "%s after %" PRId64 " of %" PRId64 " rows. The same command goes on from there.",
                stopped.message, job->done, job->total);
}

status predict_run(struct grid *grid, struct settings *settings, const char *weights, bool scores) {
    struct job job = {.grid = grid, .settings = settings, .scores = scores};
    if (scores && !settings_is_changed(settings, "predict.output")) {
        free(settings->predict.output);
        settings->predict.output = path_join(settings->run.output, SCORES_FILE);
    }
    const status result = work(&job, weights);
    stopping_end(&job.stopping);
    session_close(&job.session);
    model_source_close(&job.selection.model);
    partial_output_close(&job.partial_output);
    rows_close(&job.rows);
    encoding_free(&job.encoding);
    stats_free(&job.stats);
    return result;
}
