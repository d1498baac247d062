/* The rows come from the leader and the records go to stdout. Between, they take the methods of
 * `predict`. */
#include "infer/generate.h"

#include "base/auto.h"
#include "base/log.h"
#include "base/memory.h"
#include "data/mixture.h"
#include "infer/jobs.h"
#include "infer/requests.h"
#include "infer/stream.h"
#include "weights/trained.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct job {
    struct stream stream;
    enum generate_form form;
    struct requests requests; /* The leader's. */
    int64_t truncated;        /* Outputs, since the last warning. */
};

status generate_load_settings(struct settings **out, const char *model,
                              const struct string_list *overrides) {
    AUTO(string_list_free) struct string_list words = {0};
    AUTO(buffer_free) struct buffer from = {0};
    buffer_printf(&from, "model.from=");
    json_append_string(&from, model);
    string_list_add(&words, from.bytes);
    string_list_add(&words, "decode.from_model=true");
    for (size_t i = 0; i < overrides->count; i++) string_list_add(&words, overrides->items[i]);
    return settings_load(out, NULL, words.items, (int)words.count);
}

/* ---- Starting ---- */

static status check_request(const struct job *job) {
    static const char *const of_files[] = {"predict.input", "predict.output", "predict.keep"};
    const struct settings *settings = job->stream.settings;
    for (size_t i = 0; i < COUNT_OF(of_files); i++)
        if (settings_is_given(settings, of_files[i]))
            return settings_refuse(settings, of_files[i],
                                   "generate prints its outputs, and has no use for %s. For a file "
                                   "of records, use `t5mpi predict`.",
                                   of_files[i]);
    if (job->form != GENERATE_JSON_REQUESTS || !job->requests.texts->count) return OK;
    return fail(STATUS_BAD_INPUT, "--json-input reads stdin. With texts as arguments, use --json.");
}

/* A trained model reads as it did in its run. */
static status adopt_training(struct settings *settings, const struct model_source *model) {
    static const char *const keys[] = {"data.source_prefix",
                                       "data.max_source_tokens",
                                       "data.choices",
                                       "decode.choice_end_token",
                                       "decode.normalize_choices",
                                       "data.source",
                                       "data.truncate"};
    enum { OF_THE_TEMPLATE = 2 }; /* The last ones. */
    const struct string_list adopted = {
        (char **)keys, .count = COUNT_OF(keys) -
                                (settings_is_given(settings, "data.source") ? OF_THE_TEMPLATE : 0)};
    struct settings *trained = trained_settings(model);
    const bool applies = trained && trained->data.objective == OBJECTIVE_SUPERVISED;
    AUTO(buffer_free) struct buffer value = {0};
    const char *key;
    status result = OK;
    for (size_t i = 0;
         applies && result.code == STATUS_OK && settings_entry(trained, i, &key, &value); i++) {
        if (!string_list_has(&adopted, key) || settings_is_given(settings, key) ||
            !settings_is_changed(trained, key))
            continue;
        result = settings_adopt(settings, key, value.bytes, model->description);
        log_info("%s = %s, as in training.", key, value.bytes);
    }
    settings_free(trained);
    return result;
}

/* On a CPU, "auto" is fp32 here, so that the outputs are those of transformers. */
static status connect_device(struct stream *stream) {
    struct run_settings *run = &stream->settings->run;
    const struct architecture *architecture = &stream->selection.model.architecture;
    TRY(session_connect(&stream->session, stream->grid, stream->settings, architecture));
    const struct backend_request taken = stream->session.backend->request;
    if (taken.kind != BACKEND_CPU || run->precision != PRECISION_AUTO ||
        taken.precision == PRECISION_FP32)
        return OK;
    session_close(&stream->session);
    run->device = BACKEND_CPU;
    run->precision = PRECISION_FP32;
    return session_connect(&stream->session, stream->grid, stream->settings, architecture);
}

static status choose_output(struct job *job) {
    struct settings *settings = job->stream.settings;
    if (job->form != GENERATE_TEXTS) return OK;
    if (settings->decode.candidates > 1)
        return settings_refuse(settings, "decode.candidates",
                               "a line holds one output, and not %" PRId64
                               " candidates. Add --json, or set decode.candidates=1.",
                               settings->decode.candidates);
    free(settings->predict.output);
    settings->predict.output = string_copy("stdout.txt"); /* The extension gives the format. */
    return OK;
}

static status prepare(struct job *job) {
    struct stream *stream = &job->stream;
    struct settings *settings = stream->settings;
    struct model_source *model = &stream->selection.model;
    TRY(check_request(job));
    job->requests.has_template = settings_is_given(settings, "data.source");
    settings_warn_of_slips(settings, USE_TO_PREDICT);
    TRY(model_source_open_settings(model, stream->grid, settings,
                                   (struct model_source_options){0}));
    TRY(model_source_require_decoder(model));
    TRY(grid_agree(stream->grid, adopt_training(settings, model)));
    TRY(mixture_check_truncate(&settings->data));
    stream->methods = predict_methods(settings);
    stream->format = row_format_of(&settings->data);
    stream->format.setting = "predict.input";
    stream->format.keeps_blank_rows = true;
    stream->columns = &settings->predict.keep;
    TRY(stream->methods->check(stream));
    job->requests.format = stream->format;
    TRY(ON_LEADER(stream->grid, requests_open(&job->requests)));

    stream->encoding = encoding_of(stream->format, model->tokenizer);
    stream->replica_rows = inference_chunk_rows(settings, 1);
    stream->total = job->requests.texts->count ? (int64_t)job->requests.texts->count : INT32_MAX;
    struct requirements requirements = {0};
    TRY(stream->methods->prepare(stream, &requirements));
    TRY(choose_output(job));
    TRY(connect_device(stream));
    return session_open(&stream->session, stream->grid, settings, model, requirements);
}

/* ---- Answering ---- */

static status take_batch(struct job *job, struct request_batch *batch, struct buffer *saved) {
    const struct grid *grid = job->stream.grid;
    const int64_t most = job->stream.replica_rows * grid_size(grid, GRID_DP);
    TRY(grid_agree_patiently(
        grid, grid_is_leader(grid) ? requests_take(&job->requests, batch, saved, most) : OK));
    grid_broadcast(grid, batch, sizeof *batch);
    grid_broadcast(grid, &saved->size, sizeof saved->size);
    if (!grid_is_leader(grid)) saved->bytes = memory_new(saved->size + 1, 1);
    if (saved->size) grid_broadcast(grid, saved->bytes, saved->size);
    return OK;
}

static status answer_rows(struct job *job, struct buffer *records, struct request_batch batch,
                          const struct buffer *saved) {
    struct stream *stream = &job->stream;
    rows_close(&stream->rows);
    rows_open_saved(&stream->rows, saved, 0);
    stream->done = batch.rows.first;
    stream->total = batch.total;
    chunk_reader_start(&stream->reader, batch.rows);
    AUTO(chunk_free) struct chunk chunk = {0};
    TRY(grid_agree(stream->grid, chunk_reader_take(&stream->reader, &chunk)));
    int64_t truncated = 0;
    TRY(stream_process(stream, &chunk, records, &truncated));
    job->truncated += truncated;
    return OK;
}

/* Whoever waits for an answer sees its warnings first. */
static void warn(struct job *job) {
    struct stream *stream = &job->stream;
    stream_gather_stats(stream);
    stats_warn(&stream->stats, STATS_SOURCE, "data.max_source_tokens",
               stream->encoding.limits.source);
    stats_free(&stream->stats);
    if (job->truncated)
        log_warning("%" PRId64 " outputs were cut at decode.max_tokens = %" PRId64 ".",
                    job->truncated, stream->settings->decode.max_tokens);
    job->truncated = 0;
}

static status print(const struct buffer *records) {
    fwrite(buffer_text(records), 1, records->size, stdout);
    return fflush(stdout) == 0 && !ferror(stdout) ? OK : fail_errno("cannot write to stdout");
}

static status answer_all(struct job *job) {
    struct stream *stream = &job->stream;
    stream_open_reader(stream);
    for (struct request_batch batch = {0}; !batch.is_last;) {
        AUTO(buffer_free) struct buffer saved = {0}, records = {0};
        TRY(take_batch(job, &batch, &saved));
        if (batch.rows.count) TRY(answer_rows(job, &records, batch, &saved));
        log_progress_end();
        if (batch.rows.first + batch.rows.count == batch.total) warn(job);
        if (batch.ends_request) buffer_printf(&records, "\n");
        TRY(grid_agree_patiently(stream->grid,
                                 grid_is_leader(stream->grid) ? print(&records) : OK));
    }
    return OK;
}

status generate_run(struct grid *grid, struct settings *settings, const struct string_list *texts,
                    enum generate_form form) {
    struct job job = {.stream = {.grid = grid, .settings = settings, .stopping.grid = grid},
                      .form = form,
                      .requests = {texts, .are_json = form == GENERATE_JSON_REQUESTS}};
    status result = prepare(&job);
    if (result.code == STATUS_OK) result = answer_all(&job);
    requests_close(&job.requests);
    stream_close(&job.stream);
    return result;
}
