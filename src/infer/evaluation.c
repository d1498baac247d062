#include "infer/evaluation.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "infer/eval_choices.h"
#include "infer/eval_losses.h"
#include "infer/eval_ranking.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLES = 5 };

struct evaluator {
    struct evaluation *out;
    struct scores *scores;
    struct session *session;
    struct stopping *stopping;
    const struct validation *validation;
    const struct tokenizer *tokenizer;
    struct metrics *metrics;
    int64_t truncated;
};

/* In a mixture, a correlation is left out for a task whose targets are no numbers. */
status evaluation_check(const struct mixture *data, const struct settings *settings) {
    const struct string_list *metrics = &settings->eval.metrics;
    for (const struct task *task = data->tasks; task < data->tasks + data->count; task++) {
        TRY(choosing_check(task->data, task->objective.tokenizer));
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
    requirements->ranks = rows && metrics_need_ranking(&settings->eval.metrics);
    requirements->decoding = requirements->decoded_rows ? longest.source : 0;
}

void scores_add(struct scores *scores, struct field field) {
    REQUIRE(scores->count < COUNT_OF(scores->fields));
    scores->fields[scores->count++] = field;
}

static void add_mean_loss(const struct evaluator *e, double sum) {
    const double tokens = (double)e->validation->rows.target_tokens;
    scores_add(e->scores, (struct field){"loss", FIELD_REAL, .real = sum / tokens});
}

/* `probabilities` may be NULL. */
static void record(const struct evaluator *e, const struct eval_input *input,
                   const struct string_list *compared, const struct candidate *best,
                   const char *probabilities) {
    AUTO(buffer_free) struct buffer references = {0};
    json_append_strings(&references, compared);
    struct field fields[5 + CANDIDATE_FIELDS] = {
        {"task", FIELD_TEXT, .text = e->scores->task},
        {"row", FIELD_INTEGER, .integer = input->row},
        {"source", FIELD_TEXT, .text = input->source},
        {"references", FIELD_JSON, .text = references.bytes},
        [4 + CANDIDATE_FIELDS] = {"probabilities", FIELD_JSON, .text = probabilities},
    };
    candidate_fields(fields + 4, best);
    const size_t skipped = e->scores->task ? 0 : 1;
    records_append(&e->out->predictions, RECORDS_JSONL, fields + skipped,
                   COUNT_OF(fields) - skipped - !probabilities);
    if (input - e->validation->inputs < SAMPLES)
        buffer_printf(&e->out->samples, "%ssource: %s\nprediction: %s\nreference: %s\n",
                      e->out->samples.size ? "\n" : "", input->source, best->text,
                      input->references.items[0]);
}

/* A prediction with the very ids of a reference is that reference, though decoding may space it
 * otherwise. An end token that a reference spells out is no part of its text. */
static void list_references(struct string_list *out, const struct tokenizer *tokenizer,
                            const struct string_list *references, const char *prediction) {
    for (size_t i = 0; i < references->count; i++) {
        AUTO(buffer_free) struct buffer text = {0}, echo = {0};
        buffer_append(&text, references->items[i],
                      tokenizer_size_before_end(tokenizer, references->items[i]));
        const bool is_echo = !string_list_has(references, prediction) &&
                             tokenizer_echo(tokenizer, &echo, buffer_text(&text)) &&
                             strcmp(buffer_text(&echo), prediction) == 0;
        string_list_add(out, is_echo ? prediction : buffer_text(&text));
    }
}

static void count_prediction(struct evaluator *e, int64_t index, const struct candidate *best) {
    const struct eval_input *input = &e->validation->inputs[index];
    AUTO(string_list_free) struct string_list references = {0};
    list_references(&references, e->tokenizer, &input->references, best->text);
    metrics_add(e->metrics, best->text, &references);
    e->truncated += best->truncated;
    record(e, input, &references, best, NULL);
}

static status decode_chunk(struct evaluator *e, int64_t first, int64_t count,
                           struct prefill_hook hook) {
    const struct validation *validation = e->validation;
    AUTO_FREE struct example *examples = memory_new((size_t)count, sizeof *examples);
    struct prediction *predictions = memory_new((size_t)count, sizeof *predictions);
    for (int64_t i = 0; i < count; i++)
        examples[i] = dataset_row(&validation->rows, validation->inputs[first + i].row);
    const struct task_progress progress = {"decoding", first, (int64_t)validation->input_count};
    const status decoded = inference_decode(predictions, e->session, e->stopping, e->tokenizer,
                                            examples, count, progress, hook);
    if (decoded.code == STATUS_OK && grid_is_leader(e->session->grid))
        for (int64_t i = 0; i < count; i++)
            count_prediction(e, first + i, predictions[i].candidates);
    predictions_free(predictions, count);
    return decoded;
}

static status decode_inputs(struct evaluator *e, struct prefill_hook hook) {
    const int64_t inputs = (int64_t)e->validation->input_count;
    const int64_t chunk =
        inference_chunk_rows(e->session->settings, grid_size(e->session->grid, GRID_DP));
    for (int64_t first = 0; first < inputs; first += chunk)
        TRY(decode_chunk(e, first, min_of(chunk, inputs - first), hook));
    if (e->truncated)
        log_warning("%" PRId64 " of %" PRId64
                    " predictions were cut at decode.max_tokens = %" PRId64 ".",
                    e->truncated, inputs, e->session->settings->decode.max_tokens);
    return OK;
}

/* Decodes too, if a metric needs that. */
static status add_loss(struct evaluator *e) {
    const bool decodes = decoded_inputs(e->validation, e->session->settings) > 0;
    AUTO(eval_losses_free)
    struct eval_losses losses = eval_losses_of(e->session, e->stopping, e->validation, decodes);
    if (decodes) TRY(decode_inputs(e, eval_losses_hook(&losses)));
    double sum;
    TRY(eval_losses_sum(&sum, &losses));
    add_mean_loss(e, sum);
    return OK;
}

/* A row's target is one of its choices, so the same pass gives the loss. */
static status add_loss_and_choose(struct evaluator *e, const struct data_settings *data) {
    const struct validation *validation = e->validation;
    AUTO_FREE struct choice_loss *losses = NULL;
    TRY(eval_choices_score(&losses, e->session, e->stopping, validation));
    if (validation->choices.count == validation->rows.count)
        add_mean_loss(e, eval_choices_loss(losses, validation, data));
    else
        TRY(add_loss(e));
    const struct choice_loss *next = losses;
    AUTO(buffer_free) struct buffer probabilities = {0};
    for (int64_t i = 0; grid_is_leader(e->session->grid) && i < validation->choices.count; i++) {
        const struct eval_input *input = &validation->inputs[i];
        const struct choice_row row = eval_choices_row(next, validation, data, i);
        struct candidate best;
        const size_t chosen = choosing_pick(&best, &probabilities, &row, e->session->settings);
        eval_choices_count(e->metrics, input, row.texts, chosen);
        record(e, input, &input->references, &best, probabilities.bytes);
        next += row.texts->count;
    }
    return OK;
}

static void add_metrics(const struct evaluator *e) {
    struct score scores[METRICS_MOST_SCORES];
    const size_t count = metrics_scores(e->metrics, scores);
    for (size_t i = 0; i < count; i++) {
        const struct string_list name = {(char **)&scores[i].field, .count = 1};
        if (e->validation->numeric.code != STATUS_OK && metrics_need_numbers(&name)) continue;
        grid_broadcast(e->session->grid, &scores[i].value, sizeof scores[i].value);
        scores_add(e->scores, (struct field){scores[i].field, FIELD_REAL, .real = scores[i].value});
    }
    AUTO_FREE char *confusion = metrics_confusion(e->metrics);
    if (!confusion) return;
    struct string_list *texts = &e->out->texts;
    string_list_add(texts, confusion);
    scores_add(e->scores,
               (struct field){"confusion", FIELD_JSON, .text = texts->items[texts->count - 1]});
}

static status measure(struct evaluator *e, const struct task *task) {
    const struct settings *settings = e->session->settings;
    TRY(e->validation->choices.count ? add_loss_and_choose(e, task->data) : add_loss(e));
    if (metrics_need_ranking(&settings->eval.metrics))
        TRY(eval_ranking_count(e->metrics, e->session, e->stopping, e->validation, e->tokenizer));
    add_metrics(e);
    return OK;
}

static status evaluate_task(struct evaluator e, const struct task *task, const char *event,
                            int64_t step) {
    const struct settings *settings = e.session->settings;
    const struct validation *validation = e.validation;
    e.tokenizer = task->objective.tokenizer;
    e.scores = &e.out->tasks[e.out->task_count++];
    e.scores->task = task->name;
    e.scores->rows = validation;
    scores_add(e.scores, (struct field){"event", FIELD_TEXT, .text = event});
    scores_add(e.scores, (struct field){"step", FIELD_INTEGER, .integer = step});
    if (task->name) scores_add(e.scores, (struct field){"task", FIELD_TEXT, .text = task->name});
    scores_add(e.scores, (struct field){"rows", FIELD_INTEGER, .integer = validation->rows.count});
    if (settings->eval.group_by && validation->input_count)
        scores_add(e.scores, (struct field){"inputs", FIELD_INTEGER,
                                            .integer = (int64_t)validation->input_count});
    if (validation->input_count == 0) return add_loss(&e);

    e.metrics = metrics_create(&settings->eval.metrics, settings->eval.bleu_tokenizer);
    const status added = measure(&e, task);
    metrics_destroy(e.metrics);
    return added;
}

status evaluation_run(struct evaluation *out, struct session *session, struct stopping *stopping,
                      const struct mixture *data, enum evaluation_kind kind, int64_t step) {
    static const char *const events[] = {[EVALUATION_REGULAR] = "eval",
                                         [EVALUATION_REPEATED] = "rescore",
                                         [EVALUATION_TEST] = "test"};
    *out = (struct evaluation){.tasks = memory_new(data->count, sizeof *out->tasks)};
    dp_complete_update(session->params, session->grid);
    struct evaluator evaluator = {.out = out, .session = session, .stopping = stopping};
    for (size_t i = 0; i < data->count; i++) {
        const struct task *task = &data->tasks[i];
        evaluator.validation = kind == EVALUATION_TEST ? &task->test : &task->validation;
        if (!evaluator.validation->rows.count) continue;
        TRY(evaluate_task(evaluator, task, events[kind], step));
        out->tasks[out->task_count - 1].settings = settings_task(session->settings, i).settings;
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
