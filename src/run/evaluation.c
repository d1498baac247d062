#include "run/evaluation.h"

#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLES = 5 };

struct evaluator {
    struct evaluation *out;
    struct session *session;
    struct stopping *stopping;
    const struct validation *validation;
    const struct tokenizer *tokenizer;
    struct metrics *metrics;
    int64_t truncated;
};

void evaluation_plan(struct session_plan *plan, const struct validation *validation) {
    plan->measuring = validation->dataset.longest;
    plan->decoding = validation->input_count ? validation->dataset.longest.source : 0;
    plan->decoded_rows = (int64_t)validation->input_count;
}

static void add_field(struct evaluation *evaluation, struct field field) {
    REQUIRE(evaluation->field_count < COUNT_OF(evaluation->fields));
    evaluation->fields[evaluation->field_count++] = field;
}

static status add_loss(const struct evaluator *e) {
    const struct dataset *rows = &e->validation->dataset;
    double *losses = memory_new((size_t)rows->count, sizeof *losses), sum = 0;
    const status measured = inference_measure(losses, e->session, e->stopping, rows,
                                              (struct task_progress){"evaluating", 0, rows->count});
    for (int64_t i = 0; i < rows->count; i++) sum += losses[i];
    free(losses);
    add_field(e->out,
              (struct field){"loss", FIELD_REAL, .real = sum / (double)rows->target_tokens});
    return measured;
}

static void record(struct evaluation *evaluation, const struct eval_input *input,
                   const struct candidate *best) {
    struct buffer references = {0};
    json_append_strings(&references, &input->references);
    struct field fields[3 + CANDIDATE_FIELDS] = {
        {"row", FIELD_INTEGER, .integer = input->row},
        {"source", FIELD_TEXT, .text = input->source},
        {"references", FIELD_JSON, .text = references.bytes},
    };
    candidate_fields(fields + 3, best);
    records_append(&evaluation->predictions, RECORDS_JSONL, fields, COUNT_OF(fields));
    buffer_free(&references);
}

static void count_prediction(struct evaluator *e, int64_t index, const struct candidate *best) {
    const struct eval_input *input = &e->validation->inputs[index];
    metrics_add(e->metrics, best->text, &input->references);
    e->truncated += best->truncated;
    record(e->out, input, best);
    if (index < SAMPLES)
        buffer_printf(&e->out->samples, "%ssource: %s\nprediction: %s\nreference: %s\n",
                      index ? "\n" : "", input->source, best->text, input->references.items[0]);
}

static status decode_window(struct evaluator *e, int64_t first, int64_t count) {
    const struct validation *validation = e->validation;
    struct example *examples = memory_new((size_t)count, sizeof *examples);
    struct prediction *predictions = memory_new((size_t)count, sizeof *predictions);
    for (int64_t i = 0; i < count; i++)
        examples[i] = dataset_row(&validation->dataset, validation->inputs[first + i].row);
    const struct task_progress progress = {"decoding", first, (int64_t)validation->input_count};
    const status decoded = inference_decode(predictions, e->session, e->stopping, e->tokenizer,
                                            examples, count, progress);
    if (decoded.code == STATUS_OK && grid_is_leader(e->session->grid))
        for (int64_t i = 0; i < count; i++)
            count_prediction(e, first + i, predictions[i].candidates);
    predictions_free(predictions, count);
    free(examples);
    return decoded;
}

static status add_text_metrics(struct evaluator *e) {
    const int64_t inputs = (int64_t)e->validation->input_count;
    const int64_t window = inference_window(e->session);
    for (int64_t first = 0; first < inputs; first += window)
        TRY(decode_window(e, first, min_of(window, inputs - first)));
    if (e->truncated)
        log_warning("%" PRId64 " of %" PRId64
                    " predictions were cut at decode.max_tokens = %" PRId64 ".",
                    e->truncated, inputs, e->session->settings->decode.max_tokens);

    struct score scores[METRICS_MOST_SCORES];
    const size_t count = metrics_scores(e->metrics, scores);
    for (size_t i = 0; i < count; i++) {
        grid_broadcast(e->session->grid, &scores[i].value, sizeof scores[i].value);
        add_field(e->out, (struct field){scores[i].field, FIELD_REAL, .real = scores[i].value});
    }
    return OK;
}

status evaluation_run(struct evaluation *out, struct session *session, struct stopping *stopping,
                      const struct validation *validation, const struct tokenizer *tokenizer,
                      int64_t step) {
    const struct settings *settings = session->settings;
    *out = (struct evaluation){0};
    add_field(out, (struct field){"event", FIELD_TEXT, .text = "eval"});
    add_field(out, (struct field){"step", FIELD_INTEGER, .integer = step});
    add_field(out, (struct field){"rows", FIELD_INTEGER, .integer = validation->dataset.count});
    if (settings->eval.group_by && validation->input_count)
        add_field(out, (struct field){"inputs", FIELD_INTEGER,
                                      .integer = (int64_t)validation->input_count});
    const bool is_intl = settings->eval.bleu_tokenizer == BLEU_CHOICE_INTL;
    struct evaluator evaluator = {
        out,
        session,
        stopping,
        validation,
        tokenizer,
        .metrics = metrics_create(&settings->eval.metrics, is_intl ? BLEU_INTL : BLEU_13A)};
    status result = add_loss(&evaluator);
    if (result.code == STATUS_OK && validation->input_count) result = add_text_metrics(&evaluator);
    metrics_destroy(evaluator.metrics);
    log_progress_end();
    return result;
}

void evaluation_free(struct evaluation *evaluation) {
    buffer_free(&evaluation->predictions);
    buffer_free(&evaluation->samples);
}

double evaluation_score(const struct evaluation *evaluation, const char *field) {
    for (size_t i = 0; i < evaluation->field_count; i++)
        if (strcmp(evaluation->fields[i].name, field) == 0) return evaluation->fields[i].real;
    return NAN;
}

void evaluation_log(const struct evaluation *evaluation, const char *title) {
    struct buffer line = {0};
    for (size_t i = 0; i < evaluation->field_count; i++) {
        const struct field *field = &evaluation->fields[i];
        if (field->kind == FIELD_REAL)
            buffer_printf(&line, "  %s %.*f", field->name, strcmp(field->name, "loss") ? 2 : 4,
                          field->real);
    }
    log_info("%s:%s", title, buffer_text(&line));
    buffer_free(&line);
}

status evaluation_save(const struct evaluation *evaluation, const char *output, const char *name) {
    if (evaluation->predictions.size == 0) return OK;
    char *folder = path_join(output, "evaluations");
    char *path = string_format("%s/%s.jsonl", folder, name);
    status saved = folder_create(folder);
    if (saved.code == STATUS_OK)
        saved = file_replace(path, evaluation->predictions.bytes, evaluation->predictions.size);
    free(path);
    free(folder);
    return saved;
}
