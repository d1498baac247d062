#include "data/validation.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/tensor.h"
#include "data/pairs.h"
#include "data/rows/holdout.h"
#include "io/table/notes.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

struct reader {
    struct validation *validation;
    const struct eval_settings *eval;
    const struct objective *objective;
    struct encoding encoding;
    const struct string_list *choices; /* data.choices */
    struct rows rows;
    json_t *groups; /* From each value of the grouping column to its input's index. */
};

static bool needs_inputs(const struct eval_settings *eval) {
    const struct string_list *metrics = &eval->metrics;
    return metrics->count > (string_list_has(metrics, "loss") ? 1 : 0);
}

/* For the row that is about to be added. */
static struct eval_input *new_input(struct validation *validation, const char *source) {
    validation->inputs = memory_reserve(validation->inputs, &validation->input_capacity,
                                        validation->input_count + 1, sizeof *validation->inputs);
    struct eval_input *input = &validation->inputs[validation->input_count++];
    *input = (struct eval_input){.row = validation->rows.count, .source = string_copy(source)};
    return input;
}

static struct eval_input *input_of_row(const struct reader *reader) {
    struct validation *validation = reader->validation;
    const bool ranks = metrics_need_ranking(&reader->eval->metrics);
    if (reader->rows.column_count && !ranks) {
        const char *group = reader->rows.columns[0].items[0];
        const json_t *known = json_object_get(reader->groups, group);
        if (known) return &validation->inputs[json_integer_value(known)];
        json_object_set_new_nocheck(reader->groups, group,
                                    json_integer((json_int_t)validation->input_count));
    }
    struct eval_input *input = new_input(validation, reader->rows.sources.items[0]);
    input->line = reader->rows.place.line;
    if (ranks) input->query = string_copy(reader->rows.columns[0].items[0]);
    return input;
}

/* Only a group's first source is decoded, so the others' references would inflate the scores. */
static status check_group(const struct reader *reader, const struct eval_input *input) {
    const struct rows *rows = &reader->rows;
    if (strcmp(input->source, rows->sources.items[0]) == 0) return OK;
    return fail(
        STATUS_BAD_INPUT,
        "%s:%" PRId64 ": this row and that of line %" PRId64 " agree in eval.group_by = "
        "\"%s\", but their sources differ: \"%.150s\" and \"%.150s\".\nA group is one input "
        "with several references. Group by a column that identifies the source, or leave "
        "eval.group_by out.",
        rows->place.path, rows->place.line, input->line, reader->eval->group_by,
        rows->sources.items[0], input->source);
}

static void check_number(const struct reader *reader) {
    const struct rows *rows = &reader->rows;
    status *numeric = &reader->validation->numeric;
    if (numeric->code == STATUS_OK && !reader->choices->count &&
        isnan(metrics_number(rows->targets.items[0])))
        *numeric = table_refuse(rows->place.path, rows->place.line,
                                "the target %.200s is not a number, which pearson and spearman "
                                "need. Correct it, or take them out of eval.metrics.",
                                excerpt_of(rows->targets.items[0]).text);
}

/* If the row that was just added has begun an input. */
static void add_choices(const struct reader *reader) {
    struct validation *validation = reader->validation;
    if (validation->choices.count == (int64_t)validation->input_count) return;
    struct eval_input *input = &validation->inputs[validation->input_count - 1];
    for (size_t i = 0; i < reader->rows.choices.count; i++)
        string_list_add(&input->choices, reader->rows.choices.items[i]);
    const struct string_list *texts = input->choices.count ? &input->choices : reader->choices;
    struct example source = dataset_row(&validation->rows, input->row);
    source.target_length = 0;
    dataset_add(&validation->choices, source);
    input->truncated_choices = dataset_add_targets(&validation->choices, &reader->encoding,
                                                   &validation->choice_stats, texts);
    validation->choice_count += (int64_t)texts->count;
    validation->most_choices = max_of(validation->most_choices, (int64_t)texts->count);
}

static status add_references(const struct reader *reader) {
    struct eval_input *input = input_of_row(reader);
    TRY(check_group(reader, input));
    check_number(reader);
    for (size_t i = 0; i < reader->rows.targets.count; i++)
        string_list_add(&input->references, reader->rows.targets.items[i]);
    return OK;
}

/* Rows past eval.max_rows still hold references of the groups that began before it. */
static status complete_groups(struct reader *reader) {
    const struct rows *rows = &reader->rows;
    for (bool more;;) {
        TRY(rows_next(&reader->rows, &more));
        if (!more) return OK;
        if (!json_object_get(reader->groups, rows->columns[0].items[0])) continue;
        TRY(add_references(reader));
        reader->validation->late_rows++;
    }
}

static status read_pairs(struct reader *reader) {
    struct validation *validation = reader->validation;
    const struct rows *rows = &reader->rows;
    for (bool more; validation->rows.count != reader->eval->max_rows;) {
        TRY(rows_next(&reader->rows, &more));
        if (!more) return OK;
        if (needs_inputs(reader->eval)) TRY(add_references(reader));
        dataset_add_texts(&validation->rows, &reader->encoding, &validation->stats,
                          rows_source(rows), rows->targets.items[0]);
        if (reader->choices->count && metrics_need_predictions(&reader->eval->metrics))
            add_choices(reader);
    }
    return json_object_size(reader->groups) ? complete_groups(reader) : OK;
}

/* Its reference is the hidden text, as a prediction would be decoded. */
static void add_decoded_input(const struct reader *reader, struct example row) {
    AUTO(buffer_free) struct buffer source = {0}, target = {0};
    tokenizer_decode(reader->encoding.tokenizer, &source, row.source, (size_t)row.source_length);
    tokenizer_decode(reader->encoding.tokenizer, &target, row.target, (size_t)row.target_length);
    string_list_add(&new_input(reader->validation, buffer_text(&source))->references,
                    buffer_text(&target));
}

static void cut_into_rows(const struct reader *reader, int64_t tokens) {
    struct validation *validation = reader->validation;
    const struct objective *objective = reader->objective;
    AUTO_FREE int32_t *ids = memory_new(
        (size_t)objective->longest.source + (size_t)objective->longest.target, sizeof *ids);
    for (int64_t chunk = 0; chunk < objective_chunks(objective, tokens); chunk++) {
        const int64_t first = chunk * objective->chunk_length;
        const struct example row =
            objective_apply(objective, ids, random_bits(RANDOM_NOISE, (uint64_t)chunk),
                            validation->texts.tokens.ids + first,
                            (int32_t)min_of(objective->chunk_length, tokens - first));
        if (needs_inputs(reader->eval)) add_decoded_input(reader, row);
        dataset_add(&validation->rows, row);
    }
}

static status read_running_text(struct reader *reader) {
    struct dataset *texts = &reader->validation->texts;
    const int64_t most_rows = reader->eval->max_rows;
    const int64_t most_tokens =
        most_rows == SETTING_UNSET ? INT64_MAX
                                   : min_of(most_rows, INT32_MAX) * reader->objective->chunk_length;
    for (bool more; (int64_t)texts->tokens.count < most_tokens;) {
        TRY(rows_next(&reader->rows, &more));
        if (!more) break;
        dataset_add_texts(texts, &reader->encoding, &reader->validation->stats,
                          rows_source(&reader->rows), NULL);
    }
    cut_into_rows(reader, min_of((int64_t)texts->tokens.count, most_tokens));
    return OK;
}

static size_t group_columns(const struct eval_settings *eval, const struct objective *objective) {
    return objective->count == 0 && eval->group_by ? 1 : 0;
}

/* From its files, unless `held` has rows. */
static status read_rows(struct validation *out, const struct data_settings *data,
                        const struct eval_settings *eval, const struct objective *objective,
                        const struct buffer *held) {
    const bool has_pairs = objective->count == 0;
    struct row_format format = row_format_of(data);
    format.setting = out->key;
    AUTO_FREE char *document = NULL;
    if (metrics_need_ranking(&eval->metrics)) TRY(pairs_document_field(&document, data));
    if (document) format.truncate = document;
    struct reader reader = {out,
                            eval,
                            objective,
                            encoding_of(format, objective->tokenizer),
                            &data->choices,
                            .groups = json_object()};
    if (document) reader.encoding.cue_size = pairs_cue_size(data);
    reader.encoding.limits.source = (int32_t)eval->max_source_tokens;
    reader.encoding.is_running_text = !has_pairs;
    status read = OK;
    if (held->size)
        rows_open_saved(&reader.rows, held, group_columns(eval, objective));
    else
        read = rows_open(&reader.rows, format, out->files, has_pairs, &eval->group_by,
                         group_columns(eval, objective));
    if (read.code == STATUS_OK) read = has_pairs ? read_pairs(&reader) : read_running_text(&reader);
    rows_close(&reader.rows);
    json_decref(reader.groups);
    encoding_free(&reader.encoding);
    TRY(read);
    if (out->rows.count > 0) return OK;
    if (held->size)
        return settings_refuse(data, "data.validation_split",
                               "data.validation_split holds out too little text. Raise it.");
    return settings_refuse(data, out->key, "%s has %s. Point %s at a file with data.",
                           out->files->paths.items[0],
                           out->texts.count ? "too little text" : "no rows", out->key);
}

static status hold_out(struct holdout *out, const struct grid *grid,
                       const struct data_settings *data, const struct eval_settings *eval,
                       const struct objective *objective) {
    if (!data->train.paths.count)
        return settings_refuse(
            data, "data.validation_split",
            "data.validation_split takes its rows from data.train, which is not set.");
    TRY(rows_compare_files(grid, &data->train, "data.train"));
    TRY(holdout_make(out, grid, data->validation_split, row_format_of(data), &data->train,
                     objective->count == 0, &eval->group_by, group_columns(eval, objective)));
    if (out->rows.size) return OK;
    const bool has_enough = (double)out->all_rows > data->validation_split && out->all_rows > 1;
    return settings_refuse(
        data, "data.validation_split",
        "data.validation_split = %g leaves no row to train on: data.train has %" PRId64 " rows%s.",
        data->validation_split, out->all_rows,
        has_enough ? ", all with the same source. Check data.source"
                   : ". Hold out fewer, or a share such as 0.1");
}

status validation_read(struct validation *out, const struct grid *grid,
                       const struct data_settings *data, const struct eval_settings *eval,
                       const struct objective *objective) {
    *out = data->validation.paths.count
               ? (struct validation){"data.validation", .files = &data->validation}
               : (struct validation){"data.validation_split", .files = &data->train};
    AUTO(holdout_free) struct holdout holdout = {0};
    TRY(data->validation.paths.count
            ? rows_compare_files(grid, &data->validation, "data.validation")
            : hold_out(&holdout, grid, data, eval, objective));
    out->held_below = holdout.below;
    out->held_bytes = (int64_t)holdout.rows.size;
    return grid_agree_patiently(grid, read_rows(out, data, eval, objective, &holdout.rows));
}

status validation_read_test(struct validation *out, const struct grid *grid,
                            const struct data_settings *data, const struct eval_settings *eval,
                            const struct objective *objective) {
    *out = (struct validation){"data.test", .files = &data->test};
    struct eval_settings whole = *eval;
    whole.max_rows = SETTING_UNSET;
    TRY(rows_compare_files(grid, out->files, out->key));
    return grid_agree_patiently(grid, read_rows(out, data, &whole, objective, &(struct buffer){0}));
}

int64_t validation_bytes(const struct validation *validation, int64_t decoded_tokens) {
    enum {
        ROW_BYTES = 64,   /* Its loss, and the bookkeeping of its batch. */
        TEXT_BYTES = 256, /* Of the allocator and of a record, beside the text. */
        TEXT_COPIES = 4,  /* A text is here and in its record, or is gathered; buffers double. */
        TOKEN_BYTES = 8,  /* Of a prediction's text. */
    };
    int64_t bytes = (int64_t)(dataset_bytes(&validation->rows) + dataset_bytes(&validation->texts) +
                              dataset_bytes(&validation->choices)) +
                    (validation->rows.count + 2 * validation->choice_count) * ROW_BYTES;
    for (size_t i = 0; i < validation->input_count; i++) {
        const struct eval_input *input = &validation->inputs[i];
        int64_t text = (int64_t)strlen(input->source) + decoded_tokens * TOKEN_BYTES + TEXT_BYTES;
        for (size_t j = 0; j < input->references.count; j++)
            text += (int64_t)strlen(input->references.items[j]);
        for (size_t j = 0; j < input->choices.count; j++)
            bytes += (int64_t)strlen(input->choices.items[j]);
        bytes += text * TEXT_COPIES;
    }
    return bytes + validation->held_bytes * TEXT_COPIES;
}

void validation_free(struct validation *validation) {
    dataset_free(&validation->rows);
    dataset_free(&validation->texts);
    dataset_free(&validation->choices);
    stats_free(&validation->stats);
    stats_free(&validation->choice_stats);
    for (size_t i = 0; i < validation->input_count; i++) {
        free(validation->inputs[i].source);
        string_list_free(&validation->inputs[i].references);
        string_list_free(&validation->inputs[i].choices);
        free(validation->inputs[i].truncated_choices);
        free(validation->inputs[i].query);
    }
    free(validation->inputs);
    *validation = (struct validation){0};
}
