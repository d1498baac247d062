#include "infer/classify.h"

#include "base/auto.h"
#include "base/memory.h"
#include "infer/choosing.h"
#include "infer/row_record.h"

#include <string.h>

static const struct string_list *texts_of(const struct stream *stream,
                                          const struct string_list *own) {
    return own->count ? own : &stream->settings->data.choices;
}

static status check(struct stream *stream) {
    static const char *const fields[] = {"row",       "log_probability", "tokens", "prediction",
                                         "truncated", "probabilities",   NULL};
    stream->format.needs_choices = true;
    return row_record_check(stream->settings, fields, false);
}

/* A token is nearly always a byte or more. A row whose choices outgrow this plan, as those of rows
 * that were not scanned may, takes several passes. */
struct requirements classify_requirements(const struct stream *stream, int ranks) {
    enum { MOST_TOKENS = 1 << 12, ADDED_TOKENS = 2 };
    const struct string_list *entries = &stream->settings->data.choices;
    int64_t bytes = 0;
    for (size_t i = 0; i < entries->count; i++) bytes += (int64_t)strlen(entries->items[i]);
    const int64_t count = max_of(stream->most_choices, (int64_t)entries->count);
    const int64_t tokens = max_of(stream->choice_bytes, bytes) + count * ADDED_TOKENS;
    struct lengths longest = stream->format.limits;
    longest.target = (int32_t)max_of(longest.target, min_of(tokens, MOST_TOKENS));
    struct batch_bounds bounds =
        inference_batch_of(stream->settings, ranks, stream->total, longest);
    bounds.further_targets = (int32_t)min_of(count, longest.target) - 1;
    return (struct requirements){.evaluating = bounds};
}

static status prepare(struct stream *stream, struct requirements *requirements) {
    const struct settings *settings = stream->settings;
    stream->basis.settings =
        settings_choices_fingerprint(settings, settings_output_fingerprint(settings, true));
    *requirements = classify_requirements(stream, grid_size(stream->grid, GRID_ALL));
    return choosing_check(&settings->data, stream->encoding.tokenizer);
}

static status tokenize(const struct stream *stream, struct chunk_row *row, struct stats *stats) {
    if (!row->choices.count && !choices_are_fixed(&stream->settings->data.choices))
        return settings_refuse(stream->settings, "data.choices",
                               "a plain text has no columns to take data.choices from. List the "
                               "choices themselves, or use `t5mpi predict`.");
    dataset_add_texts(&row->examples, &stream->encoding, stats,
                      (struct source_text){row->source, row->field}, NULL);
    row->truncated_targets = dataset_add_targets(&row->examples, &stream->encoding, stats,
                                                 texts_of(stream, &row->choices));
    return OK;
}

static void write_choice(struct chunk_row *row, const struct settings *settings,
                         const struct choice_row *choices) {
    struct candidate best;
    AUTO(buffer_free) struct buffer probabilities = {0};
    choosing_pick(&best, &probabilities, choices, settings);
    struct field fields[CANDIDATE_FIELDS + 1];
    candidate_fields(fields, &best);
    fields[CANDIDATE_FIELDS] =
        (struct field){"probabilities", FIELD_JSON, .text = probabilities.bytes};
    row_record_write(row, settings, fields, COUNT_OF(fields));
}

static status process(struct stream *stream, struct chunk *chunk, int64_t *truncated) {
    (void)truncated; /* The statistics count the choices that are cut. */
    size_t count = 0;
    for (int64_t i = 0; i < chunk->row_count; i++)
        count += texts_of(stream, &chunk->rows[i].choices)->count;
    AUTO_FREE struct choice_loss *losses = memory_new(count, sizeof *losses);
    TRY(choosing_losses_own(losses, &stream->session, &stream->stopping, chunk->examples,
                            chunk->row_count, stream_progress(stream)));
    const struct choice_loss *next = losses;
    for (int64_t i = 0; i < chunk->row_count; i++) {
        struct chunk_row *row = &chunk->rows[i];
        const struct choice_row choices = {chunk->examples[i], texts_of(stream, &row->choices),
                                           next, row->truncated_targets};
        write_choice(row, stream->settings, &choices);
        next += choices.texts->count;
    }
    return OK;
}

static void report(const struct stream *stream) {
    stats_warn(&stream->stats, STATS_TARGET, "data.max_target_tokens",
               stream->encoding.limits.target);
}

const struct stream_methods classify_methods = {
    .command = "predict",
    .verb = "predicting",
    .use = USE_TO_PREDICT,
    .check = check,
    .prepare = prepare,
    .tokenize = tokenize,
    .process = process,
    .report = report,
};
