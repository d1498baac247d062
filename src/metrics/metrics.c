#include "metrics/metrics.h"

#include "base/memory.h"
#include "metrics/parts.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum method { EXACT, BLEU, CHRF, BEST_REFERENCE };

/* One row for each field of an eval object, in the order in which they are reported. */
static const struct measure {
    const char *metric, *field;
    enum method method;
    enum tokenization tokens;
    similarity *compare; /* For BEST_REFERENCE. */
} measures[] = {
    {"exact_match", "exact_match", .method = EXACT},
    {"bleu", "bleu", BLEU, TOKENS_13A, NULL},
    {"chrf", "chrf", CHRF, TOKENS_CHARACTERS, NULL},
    {"rouge", "rouge1", BEST_REFERENCE, TOKENS_ROUGE, unigram_f1},
    {"rouge", "rouge2", BEST_REFERENCE, TOKENS_ROUGE, bigram_f1},
    {"rouge", "rougeL", BEST_REFERENCE, TOKENS_ROUGE, subsequence_f1},
    {"rouge", "rougeLsum", BEST_REFERENCE, TOKENS_ROUGE_SENTENCES, sentence_subsequence_f1},
    {"squad", "squad_em", BEST_REFERENCE, TOKENS_SQUAD, same_tokens},
    {"squad", "squad_f1", BEST_REFERENCE, TOKENS_SQUAD, unigram_f1},
};
_Static_assert(COUNT_OF(measures) <= METRICS_MOST_SCORES, "callers' arrays must hold all scores");

struct metrics {
    bool wanted[COUNT_OF(measures)];
    enum bleu_tokenizer bleu_tokenizer;
    struct splitter *splitter;
    size_t inputs;
    double sums[COUNT_OF(measures)]; /* Of the measures that are means over inputs. */
    struct bleu_counts bleu;
    struct chrf_counts chrf;
};

struct metrics *metrics_create(const struct string_list *names, enum bleu_tokenizer tokenizer) {
    struct metrics *metrics = memory_new(1, sizeof *metrics);
    for (size_t i = 0; i < COUNT_OF(measures); i++)
        metrics->wanted[i] = string_list_has(names, measures[i].metric);
    metrics->bleu_tokenizer = tokenizer;
    metrics->splitter = splitter_create();
    return metrics;
}

void metrics_destroy(struct metrics *metrics) {
    if (!metrics) return;
    splitter_destroy(metrics->splitter);
    free(metrics);
}

static double best_similarity(const struct comparison *input, similarity *compare) {
    double best = 0;
    for (size_t i = 0; i < input->reference_count; i++)
        best = fmax(best, compare(&input->prediction, &input->references[i]));
    return best;
}

static void add_to_measure(struct metrics *metrics, size_t index, const char *prediction,
                           const struct string_list *references) {
    const struct measure *measure = &measures[index];
    if (measure->method == EXACT) {
        metrics->sums[index] += string_list_has(references, prediction);
        return;
    }
    const bool intl = measure->method == BLEU && metrics->bleu_tokenizer == BLEU_INTL;
    const enum tokenization how = intl ? TOKENS_INTL : measure->tokens;
    struct comparison input = {splitter_split(metrics->splitter, how, prediction),
                               memory_new(references->count, sizeof(struct tokens)),
                               references->count};
    for (size_t i = 0; i < references->count; i++)
        input.references[i] = splitter_split(metrics->splitter, how, references->items[i]);

    if (measure->method == BLEU)
        bleu_add(&metrics->bleu, &input);
    else if (measure->method == CHRF)
        chrf_add(&metrics->chrf, &input);
    else
        metrics->sums[index] += best_similarity(&input, measure->compare);

    free(input.prediction.items);
    for (size_t i = 0; i < references->count; i++) free(input.references[i].items);
    free(input.references);
}

void metrics_add(struct metrics *metrics, const char *prediction,
                 const struct string_list *references) {
    REQUIRE(references->count > 0);
    metrics->inputs++;
    for (size_t i = 0; i < COUNT_OF(measures); i++)
        if (metrics->wanted[i]) add_to_measure(metrics, i, prediction, references);
}

static double value_of(const struct metrics *metrics, size_t index) {
    if (measures[index].method == BLEU) return bleu_score(&metrics->bleu);
    if (measures[index].method == CHRF) return chrf_score(&metrics->chrf);
    return metrics->inputs ? 100 * metrics->sums[index] / (double)metrics->inputs : 0;
}

size_t metrics_scores(const struct metrics *metrics, struct score *scores) {
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(measures); i++)
        if (metrics->wanted[i])
            scores[count++] = (struct score){measures[i].field, value_of(metrics, i)};
    return count;
}

const char *metrics_reporting(const char *field) {
    for (size_t i = 0; i < COUNT_OF(measures); i++)
        if (strcmp(measures[i].field, field) == 0) return measures[i].metric;
    return NULL;
}

void metrics_list_fields(struct buffer *text) {
    for (size_t i = 0; i < COUNT_OF(measures); i++) buffer_printf(text, ", %s", measures[i].field);
}
