#include "data/validation.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/tensor.h"
#include "data/pairs.h"
#include "data/rows/holdout.h"
#include "io/table/notes.h"
#include "io/table/writer.h"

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
    /* From each value of the grouping column to its input's index, or to null for a query. */
    json_t *groups;
    json_t *values; /* A set of those seen for each column of eval.breakdown. */
};

static bool needs_inputs(const struct eval_settings *eval) {
    const struct string_list *metrics = &eval->metrics;
    return metrics->count > (string_list_has(metrics, "loss") ? 1 : 0) || eval->breakdown.count;
}

/* For the row that is about to be added. */
static struct eval_input *new_input(struct validation *validation, const char *source) {
    validation->inputs = memory_reserve(validation->inputs, &validation->input_capacity,
                                        validation->input_count + 1, sizeof *validation->inputs);
    struct eval_input *input = &validation->inputs[validation->input_count++];
    *input = (struct eval_input){.row = validation->rows.count, .source = string_copy(source)};
    return input;
}

static void assign_row(struct validation *validation, const struct eval_input *input) {
    const size_t row = (size_t)validation->rows.count;
    validation->row_inputs =
        memory_reserve(validation->row_inputs, &validation->row_inputs_capacity, row + 1,
                       sizeof *validation->row_inputs);
    validation->row_inputs[row] = (size_t)(input - validation->inputs);
}

static struct eval_input *input_of_row(const struct reader *reader) {
    struct validation *validation = reader->validation;
    const bool ranks = metrics_need_ranking(&reader->eval->metrics);
    if (reader->eval->group_by && !ranks) {
        const char *group = reader->rows.columns[0].items[0];
        const json_t *known = json_object_get(reader->groups, group);
        if (known) return &validation->inputs[json_integer_value(known)];
        json_object_set_new_nocheck(reader->groups, group,
                                    json_integer((json_int_t)validation->input_count));
    }
    struct eval_input *input = new_input(validation, reader->rows.sources.items[0]);
    input->line = reader->rows.place.line;
    if (!ranks) return input;
    input->query = string_copy(reader->rows.columns[0].items[0]);
    json_object_set_new_nocheck(reader->groups, input->query, json_null());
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

static status check_value(const struct reader *reader, const struct eval_input *input,
                          size_t column, const char *value) {
    enum { MOST_VALUES = 1000 };
    const struct table_place place = reader->rows.place;
    const char *name = reader->eval->breakdown.items[column - reader->eval->keep.count];
    if (strcmp(input->columns.items[column], value) != 0)
        return table_refuse(place.path, place.line,
                            "this row and that of line %" PRId64
                            " are one input, by eval.group_by, "
                            "but differ in \"%s\". Take that column out of eval.breakdown.",
                            input->line, name);
    if (!json_object_get(reader->values, name))
        json_object_set_new_nocheck(reader->values, name, json_object());
    json_t *seen = json_object_get(reader->values, name);
    json_object_set_new_nocheck(seen, value, json_null());
    if (json_object_size(seen) <= MOST_VALUES) return OK;
    return table_refuse(place.path, place.line,
                        "\"%s\" has more than %d values, which is too many for eval.breakdown. "
                        "eval.keep puts a column in each record.",
                        name, MOST_VALUES);
}

static status add_columns(const struct reader *reader, struct eval_input *input) {
    const struct eval_settings *eval = reader->eval;
    for (size_t i = 0; i < eval->keep.count + eval->breakdown.count; i++) {
        const struct string_list *values = &reader->rows.columns[(eval->group_by != NULL) + i];
        AUTO_FREE char *value = records_text_of(values);
        if (input->columns.count == i) string_list_add(&input->columns, value);
        if (i >= eval->keep.count) TRY(check_value(reader, input, i, value));
    }
    return OK;
}

static status add_references(const struct reader *reader) {
    struct eval_input *input = input_of_row(reader);
    TRY(check_group(reader, input));
    TRY(add_columns(reader, input));
    assign_row(reader->validation, input);
    check_number(reader);
    for (size_t i = 0; i < reader->rows.targets.count; i++)
        string_list_add(&input->references, reader->rows.targets.items[i]);
    return OK;
}

static status add_pair(struct reader *reader) {
    struct validation *validation = reader->validation;
    const struct rows *rows = &reader->rows;
    stats_add_rows(&validation->stats, rows->place.path, 1);
    if (needs_inputs(reader->eval)) TRY(add_references(reader));
    dataset_add_pair(&validation->rows, &reader->encoding, &validation->stats, rows_source(rows),
                     &rows->targets);
    if (reader->choices->count && metrics_need_predictions(&reader->eval->metrics))
        add_choices(reader);
    return OK;
}

/* Rows past eval.max_rows still hold references of the groups that began before it, or documents of
 * the queries that did. */
static status complete_groups(struct reader *reader) {
    const struct rows *rows = &reader->rows;
    for (bool more;;) {
        TRY(rows_next(&reader->rows, &more));
        if (!more) return OK;
        const json_t *group = json_object_get(reader->groups, rows->columns[0].items[0]);
        if (!group) continue;
        TRY(json_is_null(group) ? add_pair(reader) : add_references(reader));
        reader->validation->late_rows += !json_is_null(group);
    }
}

static status read_pairs(struct reader *reader) {
    for (bool more; reader->validation->rows.count != reader->eval->max_rows;) {
        TRY(rows_next(&reader->rows, &more));
        if (!more) return OK;
        TRY(add_pair(reader));
    }
    return json_object_size(reader->groups) ? complete_groups(reader) : OK;
}

/* Its reference is the hidden text, as a prediction would be decoded. */
static void add_decoded_input(const struct reader *reader, struct example row) {
    AUTO(buffer_free) struct buffer source = {0}, target = {0};
    tokenizer_decode(reader->encoding.tokenizer, &source, row.source, (size_t)row.source_length);
    tokenizer_decode(reader->encoding.tokenizer, &target, row.target, (size_t)row.target_length);
    struct eval_input *input = new_input(reader->validation, buffer_text(&source));
    string_list_add(&input->references, buffer_text(&target));
    assign_row(reader->validation, input);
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
        stats_add_rows(&reader->validation->stats, reader->rows.place.path, 1);
        dataset_add_texts(texts, &reader->encoding, &reader->validation->stats,
                          rows_source(&reader->rows), NULL);
    }
    cut_into_rows(reader, min_of((int64_t)texts->tokens.count, most_tokens));
    return OK;
}

/* A new list: eval.group_by, eval.keep and eval.breakdown. Chunks of text have no columns. */
static struct string_list columns_of(const struct eval_settings *eval,
                                     const struct objective *objective) {
    struct string_list columns = {0};
    if (objective->count) return columns;
    if (eval->group_by) string_list_add(&columns, eval->group_by);
    for (size_t i = 0; i < eval->keep.count; i++) string_list_add(&columns, eval->keep.items[i]);
    for (size_t i = 0; i < eval->breakdown.count; i++)
        string_list_add(&columns, eval->breakdown.items[i]);
    return columns;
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
                            .groups = json_object(),
                            .values = json_object()};
    AUTO(string_list_free) struct string_list columns = columns_of(eval, objective);
    if (document) reader.encoding.cue_size = pairs_cue_size(data);
    reader.encoding.limits.source = (int32_t)eval->max_source_tokens;
    reader.encoding.is_running_text = !has_pairs;
    status read = OK;
    if (held->size)
        rows_open_saved(&reader.rows, held, columns.count);
    else
        read = rows_open(&reader.rows, format, out->files, has_pairs, columns.items, columns.count);
    if (read.code == STATUS_OK) read = has_pairs ? read_pairs(&reader) : read_running_text(&reader);
    rows_close(&reader.rows);
    json_decref(reader.groups);
    json_decref(reader.values);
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
    AUTO(string_list_free) struct string_list columns = columns_of(eval, objective);
    TRY(holdout_make(out, grid, data->validation_split, row_format_of(data), &data->train,
                     objective->count == 0, columns.items, columns.count));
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
        for (size_t j = 0; j < input->columns.count; j++)
            text += (int64_t)strlen(input->columns.items[j]);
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
        string_list_free(&validation->inputs[i].columns);
        free(validation->inputs[i].query);
    }
    free(validation->inputs);
    free(validation->row_inputs);
    *validation = (struct validation){0};
}
