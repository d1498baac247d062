#include "infer/chunk.h"

#include "base/auto.h"
#include "base/memory.h"
#include "io/table/writer.h"

#include <string.h>

status chunk_check_settings(const struct settings *settings, bool scores) {
    static const char *const predicted[] = {"row",       "log_probability", "tokens", "prediction",
                                            "truncated", "candidates",      NULL};
    static const char *const scored[] = {"row", "log_probability", "tokens", NULL};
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
        settings->predict.keep.count || (!scores && settings->decode.candidates > 1);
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

status chunk_read(struct chunk *chunk, const struct settings *settings, struct rows *rows,
                  const struct encoding *encoding, int64_t first_row, int64_t most) {
    *chunk = (struct chunk){.settings = settings, .first_row = first_row};
    for (bool more; chunk->dataset.count < most;) {
        TRY(rows_next(rows, &more));
        if (!more)
            return fail(STATUS_IO, "%s has become shorter while it was being read.",
                        settings->predict.input);
        dataset_add_texts(&chunk->dataset, encoding, &chunk->stats, rows->sources.items[0],
                          rows->has_targets ? rows->targets.items[0] : NULL);
        for (size_t i = 0; i < rows->column_count; i++) keep(&chunk->kept, &rows->columns[i]);
    }
    return OK;
}

void chunk_free(struct chunk *chunk) {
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

status chunk_score(struct chunk *chunk, struct session *session, struct stopping *stopping,
                   int64_t total) {
    const struct dataset *rows = &chunk->dataset;
    AUTO_FREE double *losses = memory_new((size_t)rows->count, sizeof *losses);
    TRY(inference_losses(losses, session, stopping, rows,
                         (struct task_progress){"scoring", chunk->first_row, total}));
    for (int64_t i = 0; grid_is_leader(session->grid) && i < rows->count; i++) {
        const struct field fields[] = {
            {"log_probability", FIELD_REAL, .real = -losses[i]},
            {"tokens", FIELD_INTEGER, .integer = dataset_row(rows, i).target_length},
        };
        add_record(chunk, i, fields, COUNT_OF(fields));
    }
    chunk->truncated = stats_truncated(&chunk->stats, STATS_TARGET);
    return OK;
}
