/* score.c: the log-probability of each target of each row of a stream. */
#include "infer/jobs.h"

#include "base/auto.h"
#include "base/log.h"
#include "infer/earlier_output.h"
#include "infer/row_record.h"
#include "infer/stream.h"

#include <inttypes.h>
#include <string.h>

enum { SCORE_FIELDS = 3 };

/* Then every record lists its row's targets. */
static bool has_several_targets(const struct settings *settings) {
    return strstr(settings->data.target, "[]") != NULL;
}

static status check(struct stream *stream) {
    static const char *const fields[] = {"row",       "log_probability", "tokens",
                                         "truncated", "candidates",      NULL};
    stream->reads_targets = true;
    return row_record_check(stream->settings, fields, has_several_targets(stream->settings));
}

static status prepare(struct stream *stream, struct requirements *requirements) {
    stream->basis.settings = settings_output_fingerprint(stream->settings, true);
    requirements->evaluating =
        plan_batch_of(stream->settings, stream->targets, stream->encoding.limits);
    return OK;
}

static status refuse_unmarked_truncation(const struct stream *stream, const struct chunk *chunk) {
    if (row_record_format(stream->settings) != RECORDS_TEXT) return OK;
    int64_t first = INT64_MAX;
    for (int64_t i = 0; i < chunk->row_count; i++)
        if (chunk->rows[i].truncated_targets[0]) first = min_of(first, chunk->rows[i].number);
    grid_host_all_reduce(stream->grid, GRID_DP, &first, 1, MPI_INT64_T, MPI_MIN);
    if (first == INT64_MAX) return OK;
    return settings_refuse(stream->settings, "predict.output",
                           "the target of row %" PRId64 " is too long, and a .txt file cannot "
                           "mark a score that covers only its start.\nRaise "
                           "data.max_target_tokens, or end predict.output in .jsonl.",
                           first);
}

static void score_fields(struct field *fields, const struct chunk_row *row, const double *losses,
                         int64_t target) {
    fields[0] = (struct field){"log_probability", FIELD_REAL, .real = -losses[target]};
    fields[1] = (struct field){"tokens", FIELD_INTEGER,
                               .integer = dataset_row(&row->examples, target).target_length};
    fields[2] = (struct field){"truncated", FIELD_BOOL, .integer = row->truncated_targets[target]};
}

static void write_scores(struct chunk_row *row, const struct settings *settings,
                         const double *losses) {
    struct field fields[SCORE_FIELDS + 1];
    AUTO(buffer_free) struct buffer list = {0};
    const bool has_list = has_several_targets(settings);
    for (int64_t i = 0; has_list && i < row->examples.count; i++) {
        fields[0] = (struct field){"target", FIELD_TEXT, .text = row->targets.items[i]};
        score_fields(fields + 1, row, losses, i);
        row_record_add_to_list(&list, fields, COUNT_OF(fields));
    }
    score_fields(fields, row, losses, 0);
    fields[SCORE_FIELDS] = (struct field){"candidates", FIELD_JSON, .text = list.bytes};
    row_record_write(row, settings, fields, SCORE_FIELDS + has_list);
}

static status process(struct stream *stream, struct chunk *chunk, int64_t *truncated) {
    TRY(refuse_unmarked_truncation(stream, chunk));
    AUTO_FREE double *losses = memory_new((size_t)chunk->example_count, sizeof *losses);
    TRY(inference_losses_own(losses, &stream->session, &stream->stopping, chunk->examples,
                             chunk->example_count, stream_progress(stream)));
    for (struct chunk_row *row = chunk->rows; row < chunk->rows + chunk->row_count; row++)
        write_scores(row, stream->settings, losses + row->first_example);
    *truncated += stats_truncated(&chunk->stats, STATS_TARGET);
    return OK;
}

static void report(const struct stream *stream) {
    const int64_t cut = stream->partial_output.note.truncated;
    if (cut)
        log_warning("%" PRId64 " of %" PRId64
                    " targets were truncated to data.max_target_tokens = %" PRId64 ".",
                    cut, stream->total, stream->settings->data.max_target_tokens);
    if (stream->has_default_output) earlier_output_link_scores(stream->settings->run.output);
}

static const struct stream_methods methods = {
    .command = "score",
    .verb = "scoring",
    .default_output = SCORES_FILE,
    .use = USE_TO_SCORE,
    .check = check,
    .prepare = prepare,
    .process = process,
    .report = report,
};

status score_run(struct grid *grid, struct settings *settings, const char *weights) {
    return stream_run(&(struct stream){&methods, .grid = grid, .settings = settings}, weights);
}
