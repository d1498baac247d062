#include "infer/chunk.h"

#include "base/auto.h"
#include "base/memory.h"
#include "io/table/writer.h"

#include <inttypes.h>
#include <string.h>

/* Then every record of `score` lists its row's targets. */
static bool has_several_targets(const struct settings *settings) {
    return strstr(settings->data.target, "[]") != NULL;
}

status chunk_check_settings(const struct settings *settings, bool scores) {
    static const char *const predicted[] = {"row",       "log_probability", "tokens", "prediction",
                                            "truncated", "candidates",      NULL};
    static const char *const scored[] = {"row",       "log_probability", "tokens",
                                         "truncated", "candidates",      NULL};
    enum records_format format;
    TRY(status_within(records_format_of(&format, settings->predict.output), "%s: predict.output",
                      settings_place(settings, "predict.output")));
    for (const char *const *own = scores ? scored : predicted; *own; own++)
        if (string_list_has(&settings->predict.keep, *own))
            return settings_refuse(settings, "predict.keep",
                                   "predict.keep cannot hold \"%s\", which is a field of every "
                                   "record. Rename that column, or leave it out.",
                                   *own);
    const bool needs_fields =
        settings->predict.keep.count ||
        (scores ? has_several_targets(settings) : settings->decode.candidates > 1);
    if (format != RECORDS_TEXT || !needs_fields) return OK;
    return settings_refuse(settings, "predict.output",
                           "a .txt file holds one text a row, so no kept columns and no further "
                           "candidates. End predict.output in .jsonl, .csv or .tsv.");
}

/* A path with several values is kept as a JSON list. */
static void keep(struct string_list *kept, const struct string_list *values) {
    AUTO(buffer_free) struct buffer list = {0};
    if (values->count > 1) json_append_strings(&list, values);
    string_list_add(kept, list.bytes ? list.bytes : values->items[0]);
}

static int64_t bytes_of(const struct string_list *texts) {
    size_t bytes = 0;
    for (size_t i = 0; i < texts->count; i++) bytes += strlen(texts->items[i]);
    return (int64_t)bytes;
}

int64_t chunk_row_bytes(const struct settings *settings, const struct rows *rows) {
    enum { COPIES = 4, TOKEN_BYTES = 8 }; /* A text is kept, and again in a buffer that grows. */
    int64_t text = settings->decode.candidates * settings->decode.max_tokens * TOKEN_BYTES;
    for (size_t i = 0; i < rows->column_count; i++) text += bytes_of(&rows->columns[i]);
    return COPIES * text + settings->data.max_source_tokens * TOKEN_BYTES;
}

static void add_targets(struct chunk *chunk, const struct rows *rows,
                        const struct encoding *encoding) {
    for (size_t i = 0; i < rows->targets.count; i++) {
        const size_t index = (size_t)chunk->dataset.count;
        const int64_t truncated = stats_truncated(&chunk->stats, STATS_TARGET);
        dataset_add_texts(&chunk->dataset, encoding, &chunk->stats, rows_source(rows),
                          rows->targets.items[i]);
        chunk->targets = memory_reserve(chunk->targets, &chunk->target_capacity, index + 1,
                                        sizeof *chunk->targets);
        chunk->targets[index] =
            (struct chunk_target){string_copy(rows->targets.items[i]), chunk->row_count,
                                  stats_truncated(&chunk->stats, STATS_TARGET) > truncated};
    }
}

status chunk_read(struct chunk *chunk, const struct settings *settings, struct rows *rows,
                  const struct encoding *encoding, int64_t first_row, int64_t most) {
    *chunk = (struct chunk){.settings = settings, .first_row = first_row};
    for (bool more; chunk->row_count < most; chunk->row_count++) {
        TRY(rows_next(rows, &more));
        if (!more)
            return fail(STATUS_IO, "%s has become shorter while it was being read.",
                        settings->predict.input.paths.items[0]);
        if (rows->has_targets)
            add_targets(chunk, rows, encoding);
        else
            dataset_add_texts(&chunk->dataset, encoding, &chunk->stats, rows_source(rows), NULL);
        for (size_t i = 0; i < rows->column_count; i++) keep(&chunk->kept, &rows->columns[i]);
    }
    return OK;
}

void chunk_free(struct chunk *chunk) {
    for (int64_t i = 0; chunk->targets && i < chunk->dataset.count; i++)
        free(chunk->targets[i].text);
    free(chunk->targets);
    dataset_free(&chunk->dataset);
    stats_free(&chunk->stats);
    string_list_free(&chunk->kept);
    buffer_free(&chunk->records);
}

/* A record is the row's number, its kept columns, and `results`. */
static void add_record(struct chunk *chunk, int64_t index, const struct field *results,
                       size_t result_count) {
    const struct string_list *names = &chunk->settings->predict.keep;
    AUTO_FREE struct field *fields = memory_new(1 + names->count + result_count, sizeof *fields);
    size_t count = 0;
    fields[count++] = (struct field){"row", FIELD_INTEGER, .integer = chunk->first_row + index};
    for (size_t i = 0; i < names->count; i++)
        fields[count++] =
            (struct field){names->items[i], FIELD_TEXT,
                           .text = chunk->kept.items[(size_t)index * names->count + i]};
    memcpy(fields + count, results, result_count * sizeof *results);
    count += result_count;

    enum records_format format = RECORDS_JSONL;
    records_format_of(&format, chunk->settings->predict.output);
    if (chunk->first_row + index == 0) records_header(&chunk->records, format, fields, count);
    records_append(&chunk->records, format, fields, count);
}

static void write_candidates(struct buffer *list, const struct prediction *prediction) {
    for (int32_t i = 0; i < prediction->count; i++) {
        const struct candidate *candidate = &prediction->candidates[i];
        struct field fields[CANDIDATE_FIELDS + 1];
        candidate_fields(fields, candidate);
        fields[CANDIDATE_FIELDS] = (struct field){"score", FIELD_REAL, .real = candidate->score};
        buffer_printf(list, i ? ", " : "[");
        records_append(list, RECORDS_JSONL, fields, COUNT_OF(fields));
        list->size--; /* The line end. */
    }
    buffer_printf(list, "]");
}

static void add_prediction(struct chunk *chunk, int64_t index,
                           const struct prediction *prediction) {
    struct field fields[CANDIDATE_FIELDS + 1];
    size_t count = CANDIDATE_FIELDS;
    candidate_fields(fields, &prediction->candidates[0]);
    AUTO(buffer_free) struct buffer list = {0};
    if (chunk->settings->decode.candidates > 1) {
        write_candidates(&list, prediction);
        fields[count++] = (struct field){"candidates", FIELD_JSON, .text = list.bytes};
    }
    add_record(chunk, index, fields, count);
    chunk->truncated += prediction->candidates[0].truncated;
}

status chunk_predict(struct chunk *chunk, struct session *session, struct stopping *stopping,
                     const struct tokenizer *tokenizer, int64_t total) {
    const int64_t count = chunk->dataset.count;
    AUTO_FREE struct example *examples = memory_new((size_t)count, sizeof *examples);
    struct prediction *predictions = memory_new((size_t)count, sizeof *predictions);
    for (int64_t i = 0; i < count; i++) examples[i] = dataset_row(&chunk->dataset, i);
    const status decoded =
        inference_decode(predictions, session, stopping, tokenizer, examples, count,
                         (struct task_progress){"predicting", chunk->first_row, total});
    if (decoded.code == STATUS_OK && grid_is_leader(session->grid))
        for (int64_t i = 0; i < count; i++) add_prediction(chunk, i, &predictions[i]);
    predictions_free(predictions, count);
    return decoded;
}

enum { SCORE_FIELDS = 3 };

static void score_fields(struct field *fields, const struct chunk *chunk, const double *losses,
                         int64_t index) {
    fields[0] = (struct field){"log_probability", FIELD_REAL, .real = -losses[index]};
    fields[1] = (struct field){"tokens", FIELD_INTEGER,
                               .integer = dataset_row(&chunk->dataset, index).target_length};
    fields[2] = (struct field){"truncated", FIELD_BOOL, .integer = chunk->targets[index].truncated};
}

/* Adds the record of the row whose first target is number `first`, and returns the next row's. */
static int64_t add_scores(struct chunk *chunk, const double *losses, int64_t first) {
    const int64_t row = chunk->targets[first].row;
    struct field fields[SCORE_FIELDS + 1];
    AUTO(buffer_free) struct buffer list = {0};
    int64_t end = first;
    for (; end < chunk->dataset.count && chunk->targets[end].row == row; end++) {
        fields[0] = (struct field){"target", FIELD_TEXT, .text = chunk->targets[end].text};
        score_fields(fields + 1, chunk, losses, end);
        buffer_printf(&list, end > first ? ", " : "[");
        records_append(&list, RECORDS_JSONL, fields, COUNT_OF(fields));
        list.size--; /* The line end. */
    }
    buffer_printf(&list, "]");
    score_fields(fields, chunk, losses, first);
    fields[SCORE_FIELDS] = (struct field){"candidates", FIELD_JSON, .text = list.bytes};
    add_record(chunk, row, fields, SCORE_FIELDS + has_several_targets(chunk->settings));
    return end;
}

static status refuse_unmarked_truncation(const struct chunk *chunk) {
    enum records_format format = RECORDS_JSONL;
    records_format_of(&format, chunk->settings->predict.output);
    for (int64_t i = 0; format == RECORDS_TEXT && i < chunk->dataset.count; i++)
        if (chunk->targets[i].truncated)
            return settings_refuse(chunk->settings, "predict.output",
                                   "the target of row %" PRId64
                                   " is too long, and a .txt file cannot "
                                   "mark a score that covers only its start.\nRaise "
                                   "data.max_target_tokens, or end predict.output in .jsonl.",
                                   chunk->first_row + chunk->targets[i].row);
    return OK;
}

status chunk_score(struct chunk *chunk, struct session *session, struct stopping *stopping,
                   int64_t total) {
    const struct dataset *rows = &chunk->dataset;
    TRY(refuse_unmarked_truncation(chunk));
    AUTO_FREE double *losses = memory_new((size_t)rows->count, sizeof *losses);
    TRY(inference_losses(losses, session, stopping, rows,
                         (struct task_progress){"scoring", chunk->first_row, total}));
    for (int64_t i = 0; grid_is_leader(session->grid) && i < rows->count;)
        i = add_scores(chunk, losses, i);
    chunk->truncated = stats_truncated(&chunk->stats, STATS_TARGET);
    return OK;
}
