#include "data/rows.h"

#include "base/memory.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

status rows_open(struct rows *rows, const struct settings *settings,
                 const struct string_list *files, bool with_targets, char *const *columns,
                 size_t column_count) {
    const char **patterns = memory_new(2 + column_count, sizeof *patterns);
    size_t count = 0;
    patterns[count++] = settings->data.source;
    if (with_targets) patterns[count++] = settings->data.target;
    for (size_t i = 0; i < column_count; i++) patterns[count++] = columns[i];
    *rows = (struct rows){
        .request = {.files = files,
                    .records = settings->data.records,
                    .patterns = patterns,
                    .pattern_count = count},
        .has_targets = with_targets,
        .columns = memory_new(column_count, sizeof *rows->columns),
        .column_count = column_count,
    };
    return table_open(&rows->table, &rows->request);
}

status rows_next(struct rows *rows, bool *more) {
    TRY(table_next(rows->table, more));
    if (!*more) return OK;
    size_t pattern = 0;
    TRY(table_values(rows->table, pattern++, &rows->sources));
    if (rows->has_targets) TRY(table_values(rows->table, pattern++, &rows->targets));
    for (size_t i = 0; i < rows->column_count; i++)
        TRY(table_values(rows->table, pattern++, &rows->columns[i]));
    return OK;
}

void rows_close(struct rows *rows) {
    table_close(rows->table);
    string_list_free(&rows->sources);
    string_list_free(&rows->targets);
    for (size_t i = 0; i < rows->column_count; i++) string_list_free(&rows->columns[i]);
    free(rows->columns);
    free((void *)rows->request.patterns);
    *rows = (struct rows){0};
}

static status refuse_if_empty(const struct dataset *dataset, const struct settings *settings,
                              const char *key, const struct string_list *files) {
    if (dataset->count > 0) return OK;
    return settings_refuse(settings, key, "%s has no rows. Point %s at a file with data.",
                           files->items[0], key);
}

static status add_training_rows(struct dataset *dataset, struct rows *rows,
                                const struct tokenizer *tokenizer) {
    for (bool more;;) {
        TRY(rows_next(rows, &more));
        if (!more) return OK;
        dataset_add(dataset, tokenizer, rows->sources.items[0], rows->targets.items[0]);
    }
}

status rows_read_training(struct dataset *out, const struct settings *settings,
                          const struct tokenizer *tokenizer) {
    *out = (struct dataset){.limits = {(int32_t)settings->data.max_source_tokens,
                                       (int32_t)settings->data.max_target_tokens}};
    struct rows rows;
    status read = rows_open(&rows, settings, &settings->data.train, true, NULL, 0);
    if (read.code == STATUS_OK) read = add_training_rows(out, &rows, tokenizer);
    rows_close(&rows);
    TRY(read);
    return refuse_if_empty(out, settings, "data.train", &settings->data.train);
}

/* `groups` maps each value of the grouping column to its input's index. */
static struct eval_input *input_of(struct validation *validation, const struct rows *rows,
                                   json_t *groups) {
    if (rows->column_count) {
        const char *group = rows->columns[0].items[0];
        const json_t *known = json_object_get(groups, group);
        if (known) return &validation->inputs[json_integer_value(known)];
        json_object_set_new_nocheck(groups, group,
                                    json_integer((json_int_t)validation->input_count));
    }
    validation->inputs = memory_reserve(validation->inputs, &validation->input_capacity,
                                        validation->input_count + 1, sizeof *validation->inputs);
    struct eval_input *input = &validation->inputs[validation->input_count++];
    *input = (struct eval_input){.row = validation->dataset.count,
                                 .source = string_copy(rows->sources.items[0])};
    return input;
}

static bool needs_predictions(const struct string_list *metrics) {
    for (size_t i = 0; i < metrics->count; i++)
        if (strcmp(metrics->items[i], "loss") != 0) return true;
    return false;
}

static status add_validation_rows(struct validation *validation, struct rows *rows, json_t *groups,
                                  const struct settings *settings,
                                  const struct tokenizer *tokenizer) {
    for (bool more; validation->dataset.count != settings->eval.max_rows;) {
        TRY(rows_next(rows, &more));
        if (!more) break;
        if (needs_predictions(&settings->eval.metrics)) {
            struct eval_input *input = input_of(validation, rows, groups);
            for (size_t i = 0; i < rows->targets.count; i++)
                string_list_add(&input->references, rows->targets.items[i]);
        }
        dataset_add(&validation->dataset, tokenizer, rows->sources.items[0],
                    rows->targets.items[0]);
    }
    return OK;
}

status rows_read_validation(struct validation *out, const struct settings *settings,
                            const struct tokenizer *tokenizer) {
    *out = (struct validation){.dataset.limits = {(int32_t)settings->eval.max_source_tokens,
                                                  (int32_t)settings->data.max_target_tokens}};
    struct rows rows;
    json_t *groups = json_object();
    status read = rows_open(&rows, settings, &settings->data.validation, true,
                            &settings->eval.group_by, settings->eval.group_by ? 1 : 0);
    if (read.code == STATUS_OK) read = add_validation_rows(out, &rows, groups, settings, tokenizer);
    json_decref(groups);
    rows_close(&rows);
    TRY(read);
    return refuse_if_empty(&out->dataset, settings, "data.validation", &settings->data.validation);
}

void validation_free(struct validation *validation) {
    dataset_free(&validation->dataset);
    for (size_t i = 0; i < validation->input_count; i++) {
        free(validation->inputs[i].source);
        string_list_free(&validation->inputs[i].references);
    }
    free(validation->inputs);
    *validation = (struct validation){0};
}
