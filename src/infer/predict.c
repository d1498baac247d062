/* predict.c: decodes each row of a stream. */
#include "infer/jobs.h"

#include "base/auto.h"
#include "base/log.h"
#include "infer/classify.h"
#include "infer/earlier_output.h"
#include "infer/row_record.h"
#include "infer/stream.h"
#include "weights/decoding.h"

#include <inttypes.h>

status predict_check_settings(const struct settings *settings) {
    static const char *const fields[] = {"row",       "log_probability", "tokens", "prediction",
                                         "truncated", "candidates",      NULL};
    return row_record_check(settings, fields, settings->decode.candidates > 1);
}

static status check(struct stream *stream) { return predict_check_settings(stream->settings); }

static status prepare(struct stream *stream, struct requirements *requirements) {
    struct settings *settings = stream->settings;
    TRY(decoding_consult_model(settings, &stream->selection.model));
    TRY(predict_check_settings(settings)); /* The model may ask for several candidates. */
    stream->basis.settings = settings_output_fingerprint(settings, false);
    requirements->decoding = stream->encoding.limits.source;
    requirements->decoded_rows = stream->total;
    return OK;
}

static void write_prediction(struct chunk_row *row, const struct settings *settings,
                             const struct prediction *prediction) {
    struct field fields[CANDIDATE_FIELDS + 1];
    AUTO(buffer_free) struct buffer list = {0};
    const bool has_list = settings->decode.candidates > 1;
    for (int32_t i = 0; has_list && i < prediction->count; i++) {
        const struct candidate *candidate = &prediction->candidates[i];
        candidate_fields(fields, candidate);
        fields[CANDIDATE_FIELDS] = (struct field){"score", FIELD_REAL, .real = candidate->score};
        row_record_add_to_list(&list, fields, COUNT_OF(fields));
    }
    candidate_fields(fields, &prediction->candidates[0]);
    fields[CANDIDATE_FIELDS] = (struct field){"candidates", FIELD_JSON, .text = list.bytes};
    row_record_write(row, settings, fields, CANDIDATE_FIELDS + has_list);
}

static status process(struct stream *stream, struct chunk *chunk, int64_t *truncated) {
    const int64_t count = chunk->row_count;
    struct prediction *predictions = memory_new((size_t)count, sizeof *predictions);
    const status decoded = inference_decode_own(predictions, &stream->session, &stream->stopping,
                                                stream->encoding.tokenizer, chunk->examples, count,
                                                stream_progress(stream));
    for (int64_t i = 0; decoded.code == STATUS_OK && i < count; i++) {
        write_prediction(&chunk->rows[i], stream->settings, &predictions[i]);
        *truncated += predictions[i].candidates[0].truncated;
    }
    predictions_free(predictions, count);
    return decoded;
}

static void report(const struct stream *stream) {
    const int64_t cut = stream->partial_output.note.truncated;
    if (cut)
        log_warning("%" PRId64 " of %" PRId64
                    " predictions were cut at decode.max_tokens = %" PRId64 ".",
                    cut, stream->total, stream->settings->decode.max_tokens);
}

static const struct stream_methods methods = {
    .command = "predict",
    .verb = "predicting",
    .use = USE_TO_PREDICT,
    .check = check,
    .prepare = prepare,
    .process = process,
    .report = report,
};

const struct stream_methods *predict_methods(const struct settings *settings) {
    return settings->data.choices.count ? &classify_methods : &methods;
}

status predict_run(struct grid *grid, struct settings *settings, const char *weights) {
    if (grid_is_leader(grid)) earlier_output_unlink_scores(settings->run.output);
    return stream_run(
        &(struct stream){predict_methods(settings), .grid = grid, .settings = settings}, weights);
}

status predict_check(struct grid *grid, struct settings *settings, int ranks,
                     struct requirements *requirements, int64_t *bytes) {
    struct stream stream = {predict_methods(settings), .grid = grid, .settings = settings};
    const status checked = stream_check(&stream);
    *bytes = min_of(stream.all_bytes, stream.row_bytes * inference_chunk_rows(settings, ranks));
    *requirements =
        stream.methods == &classify_methods
            ? classify_requirements(&stream, ranks)
            : (struct requirements){.decoding = (int32_t)settings->data.max_source_tokens,
                                    .decoded_rows = INT32_MAX};
    return checked;
}
