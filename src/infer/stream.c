#include "infer/stream.h"

#include "base/auto.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/log.h"
#include "base/stop.h"
#include "data/mixture.h"
#include "infer/earlier_output.h"
#include "io/table/listing.h"
#include "job/state.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

/* ---- The input ---- */

static uint64_t hash_texts(uint64_t hash, const struct string_list *texts) {
    for (size_t i = 0; i < texts->count; i++)
        hash = XXH3_64bits_withSeed(texts->items[i], strlen(texts->items[i]), hash);
    return hash;
}

static int64_t bytes_of(const struct string_list *texts) {
    size_t bytes = 0;
    for (size_t i = 0; i < texts->count; i++) bytes += strlen(texts->items[i]);
    return (int64_t)bytes;
}

/* A row is in the chunk in hand and its like in the next. A text of the output is in a record, and
 * again in buffers that grow. */
static int64_t row_bytes(const struct settings *settings, const struct rows *rows) {
    enum { CHUNKS = 2, COPIES = 4, TOKEN_BYTES = 8 };
    int64_t text = settings->decode.candidates * settings->decode.max_tokens * TOKEN_BYTES;
    for (size_t i = 0; i < rows->column_count; i++) text += bytes_of(&rows->columns[i]);
    return COPIES * text +
           CHUNKS * (bytes_of(&rows->sources) + settings->data.max_source_tokens * TOKEN_BYTES);
}

static status open_input(struct stream *stream) {
    rows_close(&stream->rows);
    return rows_open(&stream->rows, stream->format, &stream->settings->predict.input,
                     stream->reads_targets, stream->columns->items, stream->columns->count);
}

/* One pass ahead of the work, so that a bad row is found in the first seconds. */
static status scan_input(struct stream *stream) {
    TRY(open_input(stream));
    const struct rows *rows = &stream->rows;
    uint64_t hash = 0;
    for (bool more;; stream->total++) {
        TRY(rows_next(&stream->rows, &more));
        if (!more) break;
        hash = hash_texts(hash_texts(hash, &rows->sources), &rows->targets);
        hash = hash_texts(hash, &rows->choices);
        for (size_t i = 0; i < rows->column_count; i++) hash = hash_texts(hash, &rows->columns[i]);
        stream->targets += (int64_t)rows->targets.count;
        const int64_t bytes = row_bytes(stream->settings, rows);
        stream->row_bytes = max_of(stream->row_bytes, bytes);
        stream->all_bytes += bytes;
        stream->most_choices = max_of(stream->most_choices, (int64_t)rows->choices.count);
        stream->choice_bytes = max_of(stream->choice_bytes, bytes_of(&rows->choices));
        if (stream->methods->scan) TRY(stream->methods->scan(stream, rows));
    }
    stream->basis.input = hash;
    if (stream->total > 0) return OK;
    return settings_refuse(stream->settings, "predict.input", "%s has no rows.",
                           stream->settings->predict.input.paths.items[0]);
}

static status skip_finished_rows(struct stream *stream) {
    TRY(open_input(stream));
    bool more = true;
    for (int64_t row = 0; row < stream->done && more; row++) TRY(rows_next(&stream->rows, &more));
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

static status check_files(struct stream *stream) {
    const struct settings *settings = stream->settings;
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
    if (!is_data) return stream->methods->check(stream);
    return settings_refuse(settings, "predict.output",
                           "%s holds this run's data. Name another file.",
                           settings->predict.output);
}

static status check_input(struct stream *stream) {
    struct settings *settings = stream->settings;
    stream->has_default_output = !settings_is_changed(settings, "predict.output");
    if (stream->has_default_output && stream->methods->default_output) {
        free(settings->predict.output);
        settings->predict.output = path_join(settings->run.output, stream->methods->default_output);
    }
    stream->format = row_format_of(&stream->settings->data);
    stream->format.setting = "predict.input";
    stream->format.keeps_blank_rows = true;
    stream->format.is_unique =
        settings->predict.unique && strcmp(stream->methods->command, "predict") == 0;
    stream->columns = &stream->settings->predict.keep;
    TRY(grid_agree_patiently(stream->grid, check_files(stream)));
    TRY(mixture_check_truncate(&stream->settings->data));
    if (!stream->format.run)
        TRY(rows_compare_files(stream->grid, &stream->settings->predict.input, "predict.input"));
    return grid_agree_patiently(stream->grid, scan_input(stream));
}

status stream_check(struct stream *stream) {
    const status checked = check_input(stream);
    rows_close(&stream->rows);
    return checked;
}

/* ---- Starting ---- */

static status learn_weights(struct stream *stream) {
    if (!stream->knows_weights)
        TRY(selection_fingerprint(&stream->basis.weights, &stream->selection, stream->grid));
    stream->knows_weights = true;
    return OK;
}

static status take_up_partial_output(struct stream *stream) {
    TRY(ON_LEADER(stream->grid,
                  partial_output_open(&stream->partial_output, stream->settings->predict.output)));
    stream->done = stream->partial_output.has_note ? stream->partial_output.note.rows : -1;
    grid_broadcast(stream->grid, &stream->done, sizeof stream->done);
    if (stream->done >= 0) {
        TRY(learn_weights(stream));
        TRY(ON_LEADER(stream->grid, partial_output_check(&stream->partial_output, stream->basis)));
        log_info("Resuming after row %" PRId64 " of %" PRId64 ".", stream->done, stream->total);
    }
    stream->done = max_of(stream->done, 0);
    return grid_agree_patiently(stream->grid, skip_finished_rows(stream));
}

static status lay_out(struct stream *stream) {
    if (!stream->methods->lay_out || !grid_is_leader(stream->grid)) return OK;
    TRY(stream->methods->lay_out(stream));
    return partial_output_take_layout(&stream->partial_output);
}

static status prepare(struct stream *stream, const char *weights) {
    const struct stream_methods *methods = stream->methods;
    struct settings *settings = stream->settings;
    TRY(check_input(stream));
    if (!stream->has_default_output)
        TRY(ON_LEADER(stream->grid, earlier_output_check(settings, methods->command)));
    settings_warn_of_slips(settings, methods->use);
    TRY(selection_open(&stream->selection, stream->grid, settings, weights, methods->use));
    stream->encoding = encoding_of(stream->format, stream->selection.model.tokenizer);
    stream->replica_rows = inference_chunk_rows(settings, 1);
    struct requirements requirements = {0};
    TRY(methods->prepare(stream, &requirements));
    /* Other precisions may follow the machine, and differ only by rounding. */
    stream->basis.settings += settings->run.precision == PRECISION_INT8;
    TRY(take_up_partial_output(stream));
    TRY(grid_agree_patiently(stream->grid, lay_out(stream)));
    return session_open(&stream->session, stream->grid, settings, &stream->selection.model,
                        requirements);
}

/* ---- Chunks ---- */

static status tokenize(const void *context, struct chunk_row *row, struct stats *stats) {
    const struct stream *stream = context;
    if (stream->methods->tokenize) return stream->methods->tokenize(stream, row, stats);
    chunk_tokenize_row(row, &stream->encoding, stats);
    return OK;
}

static void read_ahead(struct stream *stream, int64_t first) {
    const int64_t end = stream->methods->chunk_end
                            ? stream->methods->chunk_end(stream, first)
                            : first + stream->replica_rows * stream->reader.replicas;
    const int64_t count = min_of(end, stream->total) - first;
    if (count > 0) chunk_reader_start(&stream->reader, (struct range){first, count});
}

status stream_process(struct stream *stream, struct chunk *chunk, struct buffer *records,
                      int64_t *truncated) {
    TRY(stream->methods->process(stream, chunk, truncated));
    grid_host_all_reduce(stream->grid, GRID_DP, truncated, 1, MPI_INT64_T, MPI_SUM);
    chunk_gather_records(records, chunk, stream->grid);
    stats_merge(&stream->stats, &chunk->stats);
    return OK;
}

static status process_chunk(struct stream *stream) {
    AUTO(chunk_free) struct chunk chunk = {0};
    TRY(grid_agree(stream->grid, chunk_reader_take(&stream->reader, &chunk)));
    read_ahead(stream, stream->done + chunk.all.count);
    int64_t truncated = 0;
    AUTO(buffer_free) struct buffer records = {0};
    TRY(stream_process(stream, &chunk, &records, &truncated));
    TRY(ON_LEADER(stream->grid, partial_output_append(&stream->partial_output, &records,
                                                      chunk.all.count, truncated)));
    stream->done += chunk.all.count;
    return OK;
}

static status tell_job_script(const struct stream *stream, const char *state, const char *reason) {
    return ON_LEADER(stream->grid, state_write(NULL, (struct state){state, stream->done, reason,
                                                                    .saved_step = stream->done}));
}

/* A partial output with no rows is not kept, as it would only make the next job refuse a change. */
static status commit(struct stream *stream, const char *state, const char *reason) {
    if (stream->done > 0) {
        stop_defer(true);
        const status learnt = learn_weights(stream);
        stop_defer(false);
        TRY(learnt);
        TRY(ON_LEADER(stream->grid, partial_output_commit(&stream->partial_output, stream->basis)));
    }
    return tell_job_script(stream, state, reason);
}

void stream_open_reader(struct stream *stream) {
    stream->reader = (struct chunk_reader){.rows = &stream->rows,
                                           .tokenize = tokenize,
                                           .context = stream,
                                           .replica = grid_rank(stream->grid, GRID_DP),
                                           .replicas = grid_size(stream->grid, GRID_DP),
                                           .workers = (int)stream->settings->data.workers};
}

static status process_all(struct stream *stream) {
    stream_open_reader(stream);
    read_ahead(stream, stream->done);
    while (stream->done < stream->total) {
        TRY(process_chunk(stream));
        if (stream->done == stream->total) break;
        TRY(commit(stream, "running", NULL));
        if (!log_is_terminal())
            log_info("%" PRId64 "/%" PRId64 " rows", stream->done, stream->total);
    }
    return OK;
}

/* ---- Ending ---- */

/* Each replica's statistics travel as a line of text. */
void stream_gather_stats(struct stream *stream) {
    if (grid_rank(stream->grid, GRID_TP) != 0) return;
    AUTO(buffer_free) struct buffer own = {0}, all = {0};
    if (!grid_is_leader(stream->grid)) stats_write(&stream->stats, &own);
    grid_host_gather(stream->grid, GRID_DP, &all, own.bytes, own.size);
    for (const char *line = buffer_text(&all), *end; (end = strchr(line, '\n')); line = end + 1)
        stats_merge_text(&stream->stats, line, (size_t)(end - line));
}

static status put_in_place(struct stream *stream) {
    if (stream->methods->complete) return stream->methods->complete(stream);
    return partial_output_complete(&stream->partial_output, stream->has_default_output);
}

static status complete(struct stream *stream, double seconds) {
    const struct settings *settings = stream->settings;
    stream_gather_stats(stream);
    /* Writing a large output again, in its final format, can take long. */
    TRY(grid_agree_patiently(stream->grid,
                             grid_is_leader(stream->grid) ? put_in_place(stream) : OK));
    stats_warn(&stream->stats, STATS_SOURCE, "data.max_source_tokens",
               stream->encoding.limits.source);
    log_info("Wrote %" PRId64 " records to %s in %s.", stream->total, settings->predict.output,
             human_seconds(seconds).text);
    if (stream->methods->report && grid_is_leader(stream->grid)) stream->methods->report(stream);
    selection_warn(&stream->selection);
    return tell_job_script(stream, "finished", "complete");
}

static status stop_while_starting(const struct stream *stream) {
    const status stopped = stopping_agree(&stream->stopping);
    const struct state state = {"stopped", 0, stop_name(stop_requested()),
                                .saved_step = STATE_STEP_AS_BEFORE};
    TRY(ON_LEADER(stream->grid, state_write(NULL, state)));
    return fail(STATUS_STOPPED, "%s while starting. The same command goes on.", stopped.message);
}

static status work(struct stream *stream, const char *weights) {
    stopping_begin(&stream->stopping, stream->grid, stream->settings->run.output,
                   stream->settings->run.time_limit.seconds);
    const status prepared = prepare(stream, weights);
    if (prepared.code == STATUS_STOPPED) return stop_while_starting(stream);
    TRY(prepared);
    const double started = clock_seconds();
    const status processed = process_all(stream);
    log_progress_end();
    if (processed.code == STATUS_OK) return complete(stream, clock_seconds() - started);
    if (processed.code != STATUS_STOPPED) return processed;
    const status stopped = stopping_agree(&stream->stopping);
    TRY(commit(stream, "stopped", stop_name(stop_requested())));
    return fail(STATUS_STOPPED,
                "%s after %" PRId64 " of %" PRId64 " rows. The same command goes on from there.",
                stopped.message, stream->done, stream->total);
}

void stream_close(struct stream *stream) {
    chunk_reader_close(&stream->reader);
    stopping_end(&stream->stopping);
    session_close(&stream->session);
    model_source_close(&stream->selection.model);
    partial_output_close(&stream->partial_output);
    rows_close(&stream->rows);
    encoding_free(&stream->encoding);
    stats_free(&stream->stats);
}

status stream_run(struct stream *stream, const char *weights) {
    const status result = work(stream, weights);
    stream_close(stream);
    return result;
}
