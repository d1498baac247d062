#include "metrics/metrics.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "metrics/parts.h"
#include "metrics/retrieval.h"

#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

enum method { EXACT, BLEU, CHRF, BEST_REFERENCE, ACCURACY, CLASSES, NUMBERS, RANKING };

const enum tokenization bleu_tokens[] = {[BLEU_13A] = TOKENS_13A,
                                         [BLEU_INTL] = TOKENS_INTL,
                                         [BLEU_ZH] = TOKENS_ZH,
                                         [BLEU_CHAR] = TOKENS_CHARACTERS};

/* One row for each field of an eval object, in the order in which they are reported. */
static const struct measure {
    const char *metric, *field;
    enum method method;
    enum tokenization tokens;
    similarity *compare;                          /* For BEST_REFERENCE. */
    agreement *agree;                             /* For CLASSES and NUMBERS. */
    double (*judge)(const struct ranked_query *); /* For RANKING. */
} measures[] = {
    {"exact_match", "exact_match", .method = EXACT},
    {"bleu", "bleu", BLEU, .tokens = TOKENS_13A},
    {"chrf", "chrf", CHRF, .tokens = TOKENS_CHARACTERS},
    {"rouge", "rouge1", BEST_REFERENCE, TOKENS_ROUGE, .compare = unigram_f1},
    {"rouge", "rouge2", BEST_REFERENCE, TOKENS_ROUGE, .compare = bigram_f1},
    {"rouge", "rougeL", BEST_REFERENCE, TOKENS_ROUGE, .compare = subsequence_f1},
    {"rouge", "rougeLsum", BEST_REFERENCE, TOKENS_ROUGE_SENTENCES,
     .compare = sentence_subsequence_f1},
    {"squad", "squad_em", BEST_REFERENCE, TOKENS_SQUAD, .compare = same_tokens},
    {"squad", "squad_f1", BEST_REFERENCE, TOKENS_SQUAD, .compare = answer_f1},
    {"accuracy", "accuracy", .method = ACCURACY},
    {"f1", "f1", CLASSES, .agree = macro_f1},
    {"matthews", "matthews", CLASSES, .agree = matthews},
    {"pearson", "pearson", NUMBERS, .agree = pearson},
    {"spearman", "spearman", NUMBERS, .agree = spearman},
    {"mrr", "mrr", RANKING, .judge = reciprocal_rank},
    {"ndcg", "ndcg", RANKING, .judge = normalized_dcg},
};
_Static_assert(COUNT_OF(measures) <= METRICS_MOST_SCORES, "callers' arrays must hold all scores");

struct metrics {
    bool wanted[COUNT_OF(measures)];
    enum bleu_tokenizer bleu_tokenizer;
    struct splitter *splitter;
    bool has_classes, has_numbers;        /* Whether metrics of these kinds are wanted. */
    size_t inputs, exact_inputs, queries; /* From here on, what has been counted. */
    double sums[COUNT_OF(measures)]; /* Of the measures that are means over inputs or queries. */
    struct bleu_counts bleu;
    struct chrf_counts chrf;
    struct label_pairs labels;
};

/* Whether a named metric has a method from `first` to `last`. */
static bool names_method(const struct string_list *names, enum method first, enum method last) {
    for (const struct measure *m = measures; m < measures + COUNT_OF(measures); m++)
        if (m->method >= first && m->method <= last && string_list_has(names, m->metric))
            return true;
    return false;
}

bool metrics_need_predictions(const struct string_list *names) {
    return names_method(names, EXACT, NUMBERS);
}

bool metrics_need_numbers(const struct string_list *names) {
    return names_method(names, NUMBERS, NUMBERS);
}

bool metrics_need_ranking(const struct string_list *names) {
    return names_method(names, RANKING, RANKING);
}

struct metrics *metrics_create(const struct string_list *names, enum bleu_tokenizer tokenizer) {
    struct metrics *metrics = memory_new(1, sizeof *metrics);
    for (size_t i = 0; i < COUNT_OF(measures); i++)
        metrics->wanted[i] = string_list_has(names, measures[i].metric);
    metrics->has_classes = names_method(names, ACCURACY, CLASSES);
    metrics->has_numbers = metrics_need_numbers(names);
    metrics->bleu_tokenizer = tokenizer;
    metrics->splitter = splitter_create();
    return metrics;
}

void metrics_destroy(struct metrics *metrics) {
    if (!metrics) return;
    splitter_destroy(metrics->splitter);
    label_pairs_free(&metrics->labels);
    free(metrics);
}

void metrics_clear(struct metrics *metrics) {
    label_pairs_free(&metrics->labels);
    const size_t settings = offsetof(struct metrics, inputs);
    memset((char *)metrics + settings, 0, sizeof *metrics - settings);
}

/* As in SQuAD 2, a reference without words counts only where there is no other. */
static double best_similarity(const struct comparison *input, similarity *compare) {
    bool has_words = false;
    for (size_t i = 0; i < input->reference_count; i++) has_words |= input->references[i].count > 0;
    double best = 0;
    for (size_t i = 0; i < input->reference_count; i++)
        if (input->references[i].count || !has_words)
            best = fmax(best, compare(&input->prediction, &input->references[i]));
    return best;
}

static void add_to_measure(struct metrics *metrics, size_t index, const char *prediction,
                           const struct string_list *references, bool is_exact) {
    const struct measure *measure = &measures[index];
    if (measure->agree || measure->judge) return;
    /* The formulas divide 0 by 0 for a text without words, or without a pair of them. */
    if (measure->method == EXACT || measure->method == ACCURACY ||
        (measure->method == BEST_REFERENCE && is_exact)) {
        metrics->sums[index] += is_exact;
        return;
    }
    const enum tokenization how =
        measure->method == BLEU ? bleu_tokens[metrics->bleu_tokenizer] : measure->tokens;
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

void metrics_add_labelled(struct metrics *metrics, const char *prediction,
                          const struct string_list *references, struct label predicted,
                          struct label expected) {
    REQUIRE(references->count > 0);
    const bool is_exact = string_list_has(references, prediction);
    metrics->inputs++;
    metrics->exact_inputs += is_exact;
    for (size_t i = 0; i < COUNT_OF(measures); i++)
        if (metrics->wanted[i]) add_to_measure(metrics, i, prediction, references, is_exact);
    if (metrics->has_classes || metrics->has_numbers)
        label_pairs_add(&metrics->labels, predicted, expected);
}

/* As in T5's scoring of STS-B, a prediction that is no number counts as -1. */
void labels_of_texts(struct label labels[2], const char *prediction,
                     const struct string_list *references) {
    REQUIRE(references->count > 0);
    const char *expected =
        string_list_has(references, prediction) ? prediction : references->items[0];
    const double number = metrics_number(prediction);
    labels[PREDICTED] = (struct label){prediction, isnan(number) ? -1 : number};
    labels[EXPECTED] = (struct label){expected, metrics_number(expected)};
}

void metrics_add(struct metrics *metrics, const char *prediction,
                 const struct string_list *references) {
    struct label labels[2];
    labels_of_texts(labels, prediction, references);
    metrics_add_labelled(metrics, prediction, references, labels[PREDICTED], labels[EXPECTED]);
}

void metrics_add_query(struct metrics *metrics, const struct ranked_query *query) {
    metrics->queries++;
    for (size_t i = 0; i < COUNT_OF(measures); i++)
        if (metrics->wanted[i] && measures[i].judge) metrics->sums[i] += measures[i].judge(query);
}

void metrics_add_class(struct metrics *metrics, const char *name) {
    label_pairs_class(&metrics->labels, name);
}

char *metrics_confusion(const struct metrics *metrics) {
    return metrics->has_classes ? label_pairs_confusion(&metrics->labels) : NULL;
}

static double value_of(const struct metrics *metrics, size_t index) {
    if (measures[index].judge)
        return metrics->queries ? 100 * metrics->sums[index] / (double)metrics->queries : 0;
    if (measures[index].agree)
        return metrics->inputs ? 100 * measures[index].agree(&metrics->labels) : 0;
    if (metrics->inputs && metrics->exact_inputs == metrics->inputs)
        return 100; /* Even if empty. */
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

size_t metrics_input_scores(const struct metrics *metrics, struct score *scores) {
    struct metrics alone = *metrics;
    alone.bleu.longest_reference =
        0; /* Which gives the effective order, as sentence_bleu has it. */
    for (size_t i = 0; i < COUNT_OF(measures); i++)
        alone.wanted[i] &= measures[i].method <= ACCURACY;
    return metrics_scores(&alone, scores);
}

char *metrics_signature(const struct metrics *metrics, const char *metric, size_t references) {
    static const char *const tokenizers[] = {"13a", "intl", "zh", "char"};
    size_t index = 0;
    while (strcmp(measures[index].metric, metric) != 0) index++;
    if (!metrics->wanted[index]) return NULL;
    AUTO_FREE char *count = references ? string_format("%zu", references) : string_copy("var");
    if (measures[index].method == CHRF)
        return string_format("nrefs:%s|case:mixed|eff:yes|nc:6|nw:0|space:no|version:t5mpi-%s",
                             count, T5MPI_VERSION);
    return string_format("nrefs:%s|case:mixed|eff:%s|tok:%s|smooth:exp|version:t5mpi-%s", count,
                         metrics->bleu.longest_reference < BLEU_ORDERS ? "yes" : "no",
                         tokenizers[metrics->bleu_tokenizer], T5MPI_VERSION);
}

enum bleu_tokenizer metrics_bleu_tokenizer_for(const char *text) {
    size_t characters = 0, chinese = 0, others = 0;
    for (; *text; characters++) {
        const int32_t code = utf8_take(&text);
        chinese += code >= 0x3400 && code <= 0x9fff;
        /* Thai and Lao, Burmese, Khmer, and Japanese kana. */
        others += (code >= 0xe00 && code <= 0xeff) || (code >= 0x1000 && code <= 0x109f) ||
                  (code >= 0x1780 && code <= 0x17ff) || (code >= 0x3040 && code <= 0x30ff);
    }
    if (3 * (chinese + others) <= characters) return BLEU_13A;
    return 10 * others > chinese ? BLEU_CHAR : BLEU_ZH;
}

const char *metrics_reporting(const char *field) {
    for (size_t i = 0; i < COUNT_OF(measures); i++)
        if (strcmp(measures[i].field, field) == 0) return measures[i].metric;
    return NULL;
}

agreement *metrics_agreement(const char *field) {
    for (size_t i = 0; i < COUNT_OF(measures); i++)
        if (strcmp(measures[i].field, field) == 0) return measures[i].agree;
    return NULL;
}

void metrics_list_fields(struct buffer *text) {
    for (size_t i = 0; i < COUNT_OF(measures); i++) buffer_printf(text, ", %s", measures[i].field);
}
