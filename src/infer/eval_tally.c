#include "infer/eval_tally.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "infer/eval_choices.h"

#include <jansson.h>
#include <string.h>

enum { SAMPLES = 5 };

/* Of the rows of an input, or of several. */
struct loss {
    double sum, tokens;
};

void scores_add(struct scores *scores, struct field field) {
    REQUIRE(scores->count < COUNT_OF(scores->fields));
    scores->fields[scores->count++] = field;
}

void scores_add_text(struct evaluation *evaluation, struct scores *scores, const char *name,
                     enum field_kind kind, const char *text) {
    struct string_list *texts = &evaluation->texts;
    string_list_add(texts, text);
    scores_add(scores, (struct field){name, kind, .text = texts->items[texts->count - 1]});
}

static struct metrics *new_metrics(const struct scores *scores) {
    return metrics_create(&scores->settings->eval.metrics, scores->settings->eval.bleu_tokenizer);
}

struct tally tally_begin(struct evaluation *out, const struct task *task,
                         const struct validation *rows, const struct settings *settings,
                         const char *event, int64_t step) {
    struct scores *scores = &out->tasks[out->task_count++];
    *scores = (struct scores){task->name, rows, .settings = settings};
    scores_add(scores, (struct field){"event", FIELD_TEXT, .text = event});
    scores_add(scores, (struct field){"step", FIELD_INTEGER, .integer = step});
    if (task->name) scores_add(scores, (struct field){"task", FIELD_TEXT, .text = task->name});
    scores_add(scores, (struct field){"rows", FIELD_INTEGER, .integer = rows->rows.count});
    if (settings->eval.group_by && rows->input_count)
        scores_add(scores,
                   (struct field){"inputs", FIELD_INTEGER, .integer = (int64_t)rows->input_count});
    return (struct tally){out, scores, task->objective.tokenizer, new_metrics(scores),
                          .outcomes = memory_new(rows->input_count, sizeof(struct outcome))};
}

void tally_free(struct tally *tally) {
    for (size_t i = 0; i < tally->scores->rows->input_count; i++) {
        free(tally->outcomes[i].best.text);
        free(tally->outcomes[i].probabilities);
    }
    free(tally->outcomes);
    free(tally->losses);
    metrics_destroy(tally->metrics);
}

/* A prediction with the very ids of a reference is that reference, though decoding may space it
 * otherwise. An end token that a reference spells out is no part of its text. */
static void list_references(struct string_list *out, const struct tally *t, size_t index) {
    const struct string_list *references = &t->scores->rows->inputs[index].references;
    const char *prediction = t->outcomes[index].best.text;
    for (size_t i = 0; i < references->count; i++) {
        if (t->outcomes[index].choices) {
            string_list_add(out, references->items[i]);
            continue;
        }
        AUTO(buffer_free) struct buffer text = {0}, echo = {0};
        buffer_append(&text, references->items[i],
                      tokenizer_size_before_end(t->tokenizer, references->items[i]));
        const bool is_echo = !string_list_has(references, prediction) &&
                             tokenizer_echo(t->tokenizer, &echo, buffer_text(&text)) &&
                             strcmp(buffer_text(&echo), prediction) == 0;
        string_list_add(out, is_echo ? prediction : buffer_text(&text));
    }
}

static void count_input(struct metrics *metrics, const struct tally *t, size_t index) {
    const struct outcome *outcome = &t->outcomes[index];
    if (outcome->choices) {
        eval_choices_count(metrics, &t->scores->rows->inputs[index], outcome->choices,
                           outcome->chosen);
    } else if (outcome->best.text) {
        AUTO(string_list_free) struct string_list references = {0};
        list_references(&references, t, index);
        metrics_add(metrics, outcome->best.text, &references);
    }
}

/* ---- Records ---- */

static bool has_field(const struct field *fields, size_t count, const char *name) {
    while (count--)
        if (strcmp(fields[count].name, name) == 0) return true;
    return false;
}

/* `alone` is scratch. A kept column that is named like a field goes by "column:NAME". */
static void record(const struct tally *t, size_t index, struct loss loss, struct metrics *alone) {
    const struct eval_input *input = &t->scores->rows->inputs[index];
    const struct outcome *outcome = &t->outcomes[index];
    const struct string_list *kept = &t->scores->settings->eval.keep;
    AUTO(string_list_free) struct string_list compared = {0}, names = {0};
    AUTO(buffer_free) struct buffer references = {0};
    list_references(&compared, t, index);
    json_append_strings(&references, &compared);
    AUTO_FREE struct field *fields =
        memory_new(6 + CANDIDATE_FIELDS + METRICS_MOST_SCORES + kept->count, sizeof *fields);
    size_t count = 0;
    if (t->scores->task)
        fields[count++] = (struct field){"task", FIELD_TEXT, .text = t->scores->task};
    fields[count++] = (struct field){"row", FIELD_INTEGER, .integer = input->row};
    fields[count++] = (struct field){"source", FIELD_TEXT, .text = input->source};
    fields[count++] = (struct field){"references", FIELD_JSON, .text = references.bytes};
    candidate_fields(fields + count, &outcome->best);
    count += t->losses ? CANDIDATE_FIELDS : 1;
    if (outcome->probabilities)
        fields[count++] =
            (struct field){"probabilities", FIELD_JSON, .text = outcome->probabilities};
    if (t->losses)
        fields[count++] = (struct field){"loss", FIELD_REAL, .real = loss.sum / loss.tokens};

    struct score scores[METRICS_MOST_SCORES];
    metrics_clear(alone);
    count_input(alone, t, index);
    for (size_t i = 0, own = metrics_input_scores(alone, scores); i < own; i++)
        fields[count++] = (struct field){scores[i].field, FIELD_REAL, .real = scores[i].value};
    for (size_t i = 0; i < kept->count && i < input->columns.count; i++) {
        const bool clashes = has_field(fields, count, kept->items[i]);
        AUTO_FREE char *name = string_format("%s%s", clashes ? "column:" : "", kept->items[i]);
        string_list_add(&names, name);
        fields[count++] =
            (struct field){names.items[i], FIELD_TEXT, .text = input->columns.items[i]};
    }
    records_append(&t->out->predictions, RECORDS_JSONL, fields, count);
    if (index < SAMPLES)
        buffer_printf(&t->out->samples, "%ssource: %s\nprediction: %s\nreference: %s\n",
                      t->out->samples.size ? "\n" : "", input->source, outcome->best.text,
                      input->references.items[0]);
}

/* ---- Scores ---- */

/* In a mixture, a correlation is left out for a task whose targets are no numbers. */
static bool applies(const struct tally *t, const char *field, bool has_all_inputs) {
    const struct string_list name = {(char **)&field, .count = 1};
    if (!has_all_inputs && metrics_need_ranking(&name)) return false;
    return t->scores->rows->numeric.code == STATUS_OK || !metrics_need_numbers(&name);
}

static void append_subset(struct buffer *text, const struct tally *t, const json_t *indices,
                          const struct loss *losses, struct metrics *metrics) {
    struct loss loss = {0};
    metrics_clear(metrics);
    for (size_t i = 0; i < json_array_size(indices); i++) {
        const size_t index = (size_t)json_integer_value(json_array_get(indices, i));
        count_input(metrics, t, index);
        loss.sum += losses[index].sum, loss.tokens += losses[index].tokens;
    }
    struct field fields[2 + METRICS_MOST_SCORES] = {
        {"inputs", FIELD_INTEGER, .integer = (int64_t)json_array_size(indices)},
        {"loss", FIELD_REAL, .real = loss.sum / loss.tokens}};
    size_t count = t->losses ? 2 : 1;
    struct score scores[METRICS_MOST_SCORES];
    for (size_t i = 0, own = metrics_scores(metrics, scores); i < own; i++)
        if (applies(t, scores[i].field, false))
            fields[count++] = (struct field){scores[i].field, FIELD_REAL, .real = scores[i].value};
    records_append(text, RECORDS_JSONL, fields, count);
    text->bytes[--text->size] = '\0'; /* The line end. */
}

static void append_key(struct buffer *text, const char *key) {
    if (text->bytes[text->size - 1] != '{') buffer_printf(text, ", ");
    json_append_string(text, key);
    buffer_printf(text, ": ");
}

static void add_breakdown(const struct tally *t, const struct loss *losses,
                          struct metrics *scratch) {
    const struct validation *rows = t->scores->rows;
    const struct eval_settings *eval = &t->scores->settings->eval;
    if (!eval->breakdown.count || !rows->inputs->columns.count) return;
    AUTO(buffer_free) struct buffer text = {0};
    buffer_printf(&text, "{");
    for (size_t c = 0; c < eval->breakdown.count; c++) {
        json_auto_t *subsets = json_object();
        for (size_t i = 0; i < rows->input_count; i++) {
            const char *value = rows->inputs[i].columns.items[eval->keep.count + c];
            if (!json_object_get(subsets, value))
                json_object_set_new_nocheck(subsets, value, json_array());
            json_array_append_new(json_object_get(subsets, value), json_integer((json_int_t)i));
        }
        append_key(&text, eval->breakdown.items[c]);
        buffer_printf(&text, "{");
        const char *value;
        json_t *indices;
        json_object_foreach(subsets, value, indices) {
            append_key(&text, value);
            append_subset(&text, t, indices, losses, scratch);
        }
        buffer_printf(&text, "}");
    }
    buffer_printf(&text, "}");
    scores_add_text(t->out, t->scores, "breakdown", FIELD_JSON, text.bytes);
}

static double characters_in(const char *text) {
    double count = 0;
    for (; *text; count++) utf8_take(&text);
    return count;
}

/* What explains a poor score at a glance, and what cites one. */
static void describe_texts(const struct tally *t) {
    const struct validation *rows = t->scores->rows;
    double predicted = 0, expected = 0;
    int64_t truncated = 0;
    size_t references = rows->inputs->references.count;
    for (size_t i = 0; i < rows->input_count; i++) {
        const struct string_list *own = &rows->inputs[i].references;
        predicted += characters_in(t->outcomes[i].best.text);
        truncated += t->outcomes[i].best.truncated;
        for (size_t j = 0; j < own->count; j++)
            expected += characters_in(own->items[j]) / (double)own->count;
        if (own->count != references) references = 0;
    }
    if (expected > 0 && !rows->choices.count)
        scores_add(t->scores,
                   (struct field){"length_ratio", FIELD_REAL, .real = predicted / expected});
    if (t->losses && !rows->choices.count)
        scores_add(t->scores, (struct field){"truncated", FIELD_INTEGER, .integer = truncated});
    static const char *const signed_fields[][2] = {{"bleu", "bleu_signature"},
                                                   {"chrf", "chrf_signature"}};
    for (size_t i = 0; i < COUNT_OF(signed_fields); i++) {
        AUTO_FREE char *signature = metrics_signature(t->metrics, signed_fields[i][0], references);
        if (signature)
            scores_add_text(t->out, t->scores, signed_fields[i][1], FIELD_TEXT, signature);
    }
}

static void add_metrics(const struct tally *t, const struct grid *grid) {
    struct score scores[METRICS_MOST_SCORES];
    for (size_t i = 0, count = metrics_scores(t->metrics, scores); i < count; i++) {
        if (!applies(t, scores[i].field, true)) continue;
        grid_broadcast(grid, &scores[i].value, sizeof scores[i].value);
        scores_add(t->scores, (struct field){scores[i].field, FIELD_REAL, .real = scores[i].value});
    }
    AUTO_FREE char *confusion = metrics_confusion(t->metrics);
    if (confusion) scores_add_text(t->out, t->scores, "confusion", FIELD_JSON, confusion);
}

void tally_finish(struct tally *t, const struct grid *grid) {
    const struct validation *rows = t->scores->rows;
    AUTO_FREE struct loss *losses = memory_new(rows->input_count, sizeof *losses);
    double sum = 0; /* In the rows' order, so that it does not depend on the grid. */
    for (int64_t row = 0; t->losses && row < rows->rows.count; row++) {
        sum += t->losses[row];
        if (!rows->input_count) continue;
        struct loss *own = &losses[rows->row_inputs[row]];
        own->sum += t->losses[row], own->tokens += dataset_row(&rows->rows, row).target_length;
    }
    if (t->losses)
        scores_add(t->scores, (struct field){"loss", FIELD_REAL,
                                             .real = sum / (double)rows->rows.target_tokens});
    if (!rows->input_count) return;

    struct metrics *scratch = new_metrics(t->scores);
    const bool has_texts = t->outcomes->best.text != NULL;
    for (size_t i = 0; has_texts && i < rows->input_count; i++) {
        count_input(t->metrics, t, i);
        record(t, i, losses[i], scratch);
    }
    grid_agree_patiently(grid, OK); /* Long texts keep the leader busy. */
    add_metrics(t, grid);
    if (has_texts) describe_texts(t);
    if (grid_is_leader(grid)) add_breakdown(t, losses, scratch);
    metrics_destroy(scratch);
}
