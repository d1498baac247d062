#include "infer/evaluation.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "infer/eval_choices.h"
#include "infer/eval_losses.h"
#include "infer/eval_ranking.h"
#include "infer/eval_tally.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct evaluator {
    struct session *session;
    struct stopping *stopping;
    const struct validation *validation;
    struct tally *tally;
};

/* With a loss that is always 0, the first evaluation would stay the best, and be exported. */
static status check_contrast(const struct task *task) {
    if (task->data->objective != OBJECTIVE_CONTRASTIVE || task->data->negatives.count ||
        task->validation.rows.count != 1)
        return OK;
    return settings_refuse(task->data, task->validation.key,
                           "with one validation row and no data.negatives, a query has nothing to "
                           "tell apart, and the loss is always 0.\nEvaluate more rows.");
}

/* In a mixture, a correlation is left out for a task whose targets are no numbers. */
status evaluation_check(const struct mixture *data, const struct settings *settings) {
    const struct string_list *metrics = &settings->eval.metrics;
    for (const struct task *task = data->tasks; task < data->tasks + data->count; task++) {
        TRY(choosing_check(task->data, task->objective.tokenizer));
        TRY(check_contrast(task));
        const struct validation *const splits[] = {&task->validation, &task->test};
        for (size_t i = 0; i < COUNT_OF(splits); i++) {
            if (data->count == 1 && metrics_need_numbers(metrics)) TRY(splits[i]->numeric);
            if (splits[i]->rows.count && metrics_need_ranking(metrics))
                TRY(eval_ranking_check(splits[i], settings, task->objective.tokenizer));
        }
    }
    return OK;
}

static int64_t decoded_inputs(const struct validation *validation,
                              const struct settings *settings) {
    const bool decodes =
        metrics_need_predictions(&settings->eval.metrics) && !validation->choices.count;
    return decodes ? (int64_t)validation->input_count : 0;
}

void evaluation_add_requirements(struct requirements *requirements, const struct mixture *data,
                                 const struct settings *settings) {
    struct lengths longest = {0};
    int64_t rows = 0, choices = 1;
    for (const struct task *task = data->tasks; task < data->tasks + data->count; task++) {
        const struct validation *dev = &task->validation, *test = &task->test;
        rows = max_of(rows, max_of(dev->rows.count, test->rows.count));
        longest = lengths_max(longest, lengths_max(dev->rows.longest, test->rows.longest));
        longest = lengths_max(longest, lengths_max(dev->choices.longest, test->choices.longest));
        choices = max_of(choices, max_of(dev->most_choices, test->most_choices));
        requirements->decoded_rows =
            max_of(requirements->decoded_rows,
                   max_of(decoded_inputs(dev, settings), decoded_inputs(test, settings)));
    }
    requirements->evaluating = plan_batch_of(settings, rows, longest);
    requirements->evaluating.further_targets = (int32_t)choices - 1;
    mixture_bound_documents(&requirements->evaluating, data);
    requirements->ranks = rows && metrics_need_ranking(&settings->eval.metrics);
    requirements->decoding = requirements->decoded_rows ? longest.source : 0;
}

static status decode_chunk(const struct evaluator *e, int64_t first, int64_t count,
                           struct prefill_hook hook) {
    const struct validation *validation = e->validation;
    AUTO_FREE struct example *examples = memory_new((size_t)count, sizeof *examples);
    struct prediction *predictions = memory_new((size_t)count, sizeof *predictions);
    for (int64_t i = 0; i < count; i++)
        examples[i] = dataset_row(&validation->rows, validation->inputs[first + i].row);
    const struct task_progress progress = {"decoding", first, (int64_t)validation->input_count};
    const status decoded = inference_decode(predictions, e->session, e->stopping,
                                            e->tally->tokenizer, examples, count, progress, hook);
    if (decoded.code == STATUS_OK && grid_is_leader(e->session->grid))
        for (int64_t i = 0; i < count; i++) {
            e->tally->outcomes[first + i].best = *predictions[i].candidates;
            predictions[i].candidates->text = NULL;
        }
    predictions_free(predictions, count);
    return decoded;
}

static status decode_inputs(const struct evaluator *e, struct prefill_hook hook) {
    const int64_t inputs = (int64_t)e->validation->input_count;
    const int64_t chunk =
        inference_chunk_rows(e->session->settings, grid_size(e->session->grid, GRID_DP));
    for (int64_t first = 0; first < inputs; first += chunk)
        TRY(decode_chunk(e, first, min_of(chunk, inputs - first), hook));
    int64_t truncated = 0;
    for (int64_t i = 0; i < inputs; i++) truncated += e->tally->outcomes[i].best.truncated;
    if (truncated)
        log_warning("%" PRId64 " of %" PRId64
                    " predictions were cut at decode.max_tokens = %" PRId64 ".",
                    truncated, inputs, e->session->settings->decode.max_tokens);
    return OK;
}

/* Decodes too, if a metric needs that. */
static status find_losses(const struct evaluator *e) {
    const bool decodes = decoded_inputs(e->validation, e->session->settings) > 0;
    AUTO(eval_losses_free)
    struct eval_losses losses = eval_losses_of(e->session, e->stopping, e->validation, decodes);
    if (decodes) TRY(decode_inputs(e, eval_losses_hook(&losses)));
    return eval_losses_complete(&e->tally->losses, &losses);
}

/* A row's target is one of its choices, so the same pass gives the loss. */
static status find_losses_and_choose(const struct evaluator *e, const struct data_settings *data) {
    const struct validation *validation = e->validation;
    AUTO_FREE struct choice_loss *losses = NULL;
    TRY(eval_choices_score(&losses, e->session, e->stopping, validation));
    if (validation->choices.count == validation->rows.count)
        e->tally->losses = eval_choices_losses(losses, validation, data);
    else
        TRY(find_losses(e));
    const struct choice_loss *next = losses;
    for (int64_t i = 0; grid_is_leader(e->session->grid) && i < validation->choices.count; i++) {
        const struct choice_row row = eval_choices_row(next, validation, data, i);
        struct candidate best;
        struct buffer probabilities = {0};
        const size_t chosen = choosing_pick(&best, &probabilities, &row, e->session->settings);
        best.text = string_copy(best.text);
        e->tally->outcomes[i] = (struct outcome){best, probabilities.bytes, row.texts, chosen};
        next += row.texts->count;
    }
    return OK;
}

static status add_contrastive_loss(const struct evaluator *e) {
    double mean;
    TRY(inference_contrastive_loss(&mean, e->session, e->stopping, &e->validation->rows));
    scores_add(e->tally->scores, (struct field){"loss", FIELD_REAL, .real = mean});
    return OK;
}

static status measure(const struct evaluator *e, const struct task *task) {
    if (e->session->eval_plan.is_contrastive) return add_contrastive_loss(e);
    TRY(e->validation->choices.count ? find_losses_and_choose(e, task->data) : find_losses(e));
    if (metrics_need_ranking(&e->session->settings->eval.metrics))
        TRY(eval_ranking_count(e->tally->metrics, e->session, e->stopping, e->validation,
                               e->tally->tokenizer));
    tally_finish(e->tally, e->session->grid);
    return OK;
}

status evaluation_run(struct evaluation *out, struct session *session, struct stopping *stopping,
                      const struct mixture *data, enum evaluation_kind kind, int64_t step) {
    static const char *const events[] = {[EVALUATION_REGULAR] = "eval",
                                         [EVALUATION_REPEATED] = "rescore",
                                         [EVALUATION_TEST] = "test"};
    *out = (struct evaluation){.tasks = memory_new(data->count, sizeof *out->tasks)};
    dp_complete_update(session->params, session->grid);
    for (size_t i = 0; i < data->count; i++) {
        const struct task *task = &data->tasks[i];
        const struct validation *rows = kind == EVALUATION_TEST ? &task->test : &task->validation;
        if (!rows->rows.count) continue;
        AUTO(tally_free)
        struct tally tally = tally_begin(
            out, task, rows, settings_task(session->settings, i).settings, events[kind], step);
        TRY(measure(&(struct evaluator){session, stopping, rows, &tally}, task));
    }
    log_progress_end();
    return OK;
}

void evaluation_free(struct evaluation *evaluation) {
    free(evaluation->tasks);
    buffer_free(&evaluation->predictions);
    buffer_free(&evaluation->samples);
    string_list_free(&evaluation->texts);
}

static bool is_named(const struct scores *scores, const struct field *field, const char *name) {
    const size_t length = scores->task ? strlen(scores->task) : 0;
    const bool names_task =
        length && strncmp(name, scores->task, length) == 0 && name[length] == '/';
    return strcmp(names_task ? name + length + 1 : name, field->name) == 0;
}

double evaluation_score(const struct evaluation *evaluation, const char *name) {
    double sum = 0, count = 0;
    for (const struct scores *s = evaluation->tasks; s < evaluation->tasks + evaluation->task_count;
         s++) {
        for (const struct field *field = s->fields; field < s->fields + s->count; field++) {
            if (!is_named(s, field, name)) continue;
            sum += field->real;
            count++;
        }
    }
    return sum / count;
}

double evaluation_loss(const struct evaluation *evaluation, const char *name) {
    AUTO_FREE char *loss = string_format("%.*sloss", (int)(path_name(name) - name), name);
    return evaluation_score(evaluation, loss);
}

void evaluation_log(const struct evaluation *evaluation, const char *title) {
    for (const struct scores *s = evaluation->tasks; s < evaluation->tasks + evaluation->task_count;
         s++) {
        AUTO(buffer_free) struct buffer line = {0};
        for (const struct field *field = s->fields; field < s->fields + s->count; field++)
            if (field->kind == FIELD_REAL)
                buffer_printf(&line, "  %s %.*f", field->name,
                              strcmp(field->name, "loss") == 0 ? 4 : 2, field->real);
        log_info("%s%s%s:%s", title, s->task ? ", " : "", s->task ? s->task : "",
                 buffer_text(&line));
    }
}

status evaluation_save(const struct evaluation *evaluation, const char *output, const char *name) {
    if (evaluation->predictions.size == 0) return OK;
    AUTO_FREE char *folder = path_join(output, "evaluations");
    AUTO_FREE char *path = string_format("%s/%s.jsonl", folder, name);
    TRY(folder_create(folder));
    return file_replace(path, evaluation->predictions.bytes, evaluation->predictions.size);
}
