#include "infer/eval_file.h"

#include "base/auto.h"
#include "base/memory.h"
#include "data/rows/rows.h"
#include "infer/eval_tally.h"
#include "io/table/kinds.h"
#include "io/table/writer.h"

#include <inttypes.h>

static status check_settings(const struct settings *settings) {
    const struct string_list *metrics = &settings->eval.metrics;
    if (settings->data.mixture.count || settings->data.objective != OBJECTIVE_SUPERVISED)
        return fail(STATUS_BAD_INPUT, "--predictions needs an input of one supervised task.");
    if (metrics_need_predictions(metrics) && !metrics_need_ranking(metrics)) return OK;
    return settings_refuse(settings, "eval.metrics",
                           "--predictions needs metrics of texts, such as eval.metrics=bleu. The "
                           "loss, mrr and ndcg need a model.");
}

static status read_texts(struct string_list *texts, const char *path, const char *column) {
    AUTO_FREE char *pattern = settings_file_pattern(path);
    const struct data_files files = {.paths = {&pattern, .count = 1}};
    const struct row_format format = {
        .source = column, .setting = "--predictions", .keeps_blank_rows = true};
    AUTO(rows_close) struct rows rows = {0};
    TRY(rows_open(&rows, format, &files, false, NULL, 0));
    for (bool more;;) {
        TRY(rows_next(&rows, &more));
        if (!more) return OK;
        enum table_kind kind; /* Of the row's own file, since `path` may be a folder. */
        TRY(table_kind_of(&kind, rows.place.path));
        const char *cell = rows.sources.items[0];
        string_list_add(texts, kind == TABLE_CSV   ? records_unescape(RECORDS_CSV, cell)
                               : kind == TABLE_TSV ? records_unescape(RECORDS_TSV, cell)
                                                   : cell);
    }
}

/* A file with a text for each row gives a group that of its first. */
static status take_texts(struct tally *tally, const char *path) {
    const struct validation *rows = tally->scores->rows;
    const struct settings *settings = tally->scores->settings;
    AUTO(string_list_free) struct string_list texts = {0};
    TRY(read_texts(&texts, path, settings->predict.column));
    const bool is_by_input = texts.count == rows->input_count;
    bool has_empty = false;
    for (size_t i = 0; i < texts.count; i++) has_empty |= !*texts.items[i];
    if (!is_by_input && (int64_t)texts.count != rows->rows.count)
        return fail(STATUS_BAD_INPUT,
                    "%s has %zu predictions, but %s has %zu inputs in %" PRId64 " rows.\nGive one "
                    "for each, in their order. eval.group_by and eval.max_rows decide the inputs."
                    "%s",
                    path, texts.count, rows->key, rows->input_count, rows->rows.count,
                    has_empty ? "\nIts blank lines and empty rows count, as empty predictions."
                              : "");
    for (size_t i = 0; i < rows->input_count; i++) {
        const struct eval_input *input = &rows->inputs[i];
        const struct string_list *choices =
            input->choices.count ? &input->choices : &settings->data.choices;
        struct outcome *outcome = &tally->outcomes[i];
        outcome->best.text = string_copy(texts.items[is_by_input ? i : (size_t)input->row]);
        outcome->chosen = choices_find(choices, outcome->best.text);
        if (outcome->chosen < choices->count)
            outcome->choices = choices;
        else if (choices->count)
            return fail(STATUS_BAD_INPUT,
                        "%s: the prediction for input %zu, \"%.100s\", is none of data.choices.",
                        path, i + 1, outcome->best.text);
    }
    return OK;
}

status eval_file(struct evaluation *out, struct mixture *data, const struct grid *grid,
                 const struct settings *settings, const struct tokenizer *tokenizer,
                 const char *path) {
    TRY(check_settings(settings));
    TRY(mixture_open(data, grid, &settings->data, &settings->eval, tokenizer, false));
    if (metrics_need_numbers(&settings->eval.metrics)) TRY(data->tasks->validation.numeric);
    *out = (struct evaluation){.tasks = memory_new(1, sizeof *out->tasks)};
    AUTO(tally_free)
    struct tally tally =
        tally_begin(out, data->tasks, &data->tasks->validation, settings, "eval", 0);
    TRY(grid_agree_patiently(grid, grid_is_leader(grid) ? take_texts(&tally, path) : OK));
    tally_finish(&tally, grid);
    return OK;
}
