#include "metrics/parts.h"

#include "base/auto.h"
#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* ---- N-grams ---- */

static size_t ngram_count(const struct tokens *tokens, size_t order) {
    return tokens->count < order ? 0 : tokens->count - order + 1;
}

static int compare_tokens(const void *a, const void *b) {
    const uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

/* A bag is sorted tokens, each as often as it occurs. This is the bag of all n-grams. */
static struct tokens bag_of_ngrams(const struct tokens *tokens, size_t order) {
    struct tokens bag = {0};
    for (size_t i = 0; i < ngram_count(tokens, order); i++)
        tokens_add(&bag, XXH3_64bits(tokens->items + i, order * sizeof *tokens->items));
    if (bag.items) qsort(bag.items, bag.count, sizeof *bag.items, compare_tokens);
    return bag;
}

/* The size of the intersection. */
static size_t bag_overlap(const struct tokens *a, const struct tokens *b) {
    size_t overlap = 0;
    for (size_t i = 0, j = 0; i < a->count && j < b->count;) {
        const int order = compare_tokens(&a->items[i], &b->items[j]);
        overlap += order == 0;
        i += order <= 0;
        j += order >= 0;
    }
    return overlap;
}

/* Raises each count in `bag` to that in `other`. */
static void bag_unite(struct tokens *bag, const struct tokens *other) {
    struct tokens united = {0};
    for (size_t i = 0, j = 0; i < bag->count || j < other->count;) {
        const int order = i == bag->count     ? 1
                          : j == other->count ? -1
                                              : compare_tokens(&bag->items[i], &other->items[j]);
        tokens_add(&united, order <= 0 ? bag->items[i] : other->items[j]);
        i += order <= 0;
        j += order >= 0;
    }
    free(bag->items);
    *bag = united;
}

/* The n-grams that two texts share, each counted at most as often as either has it. */
static size_t shared_ngrams(const struct tokens *a, const struct tokens *b, size_t order) {
    struct tokens first = bag_of_ngrams(a, order), second = bag_of_ngrams(b, order);
    const size_t shared = bag_overlap(&first, &second);
    free(first.items);
    free(second.items);
    return shared;
}

/* ---- BLEU ---- */

static size_t distance(size_t a, size_t b) { return a > b ? a - b : b - a; }

static size_t closest_reference_length(const struct comparison *input) {
    const size_t length = input->prediction.count;
    size_t best = input->references[0].count;
    for (size_t i = 1; i < input->reference_count; i++) {
        const size_t other = input->references[i].count;
        const size_t gap = distance(other, length), best_gap = distance(best, length);
        if (gap < best_gap || (gap == best_gap && other < best)) best = other;
    }
    return best;
}

void bleu_add(struct bleu_counts *counts, const struct comparison *input) {
    const size_t length = closest_reference_length(input);
    counts->reference_length += length;
    if (length > counts->longest_reference) counts->longest_reference = length;
    for (size_t n = 0; n < BLEU_ORDERS; n++) {
        struct tokens predicted = bag_of_ngrams(&input->prediction, n + 1), allowed = {0};
        for (size_t i = 0; i < input->reference_count; i++) {
            struct tokens reference = bag_of_ngrams(&input->references[i], n + 1);
            bag_unite(&allowed, &reference);
            free(reference.items);
        }
        counts->predicted[n] += predicted.count;
        counts->matched[n] += bag_overlap(&predicted, &allowed);
        free(predicted.items);
        free(allowed.items);
    }
}

double bleu_score(const struct bleu_counts *counts) {
    /* Where the references are too short for any prediction to score, the orders that no prediction
     * reaches are left out, as by sacreBLEU's effective_order. */
    size_t orders = BLEU_ORDERS;
    while (counts->longest_reference < BLEU_ORDERS && orders > 1 && !counts->predicted[orders - 1])
        orders--;
    if (counts->matched[0] == 0 || counts->predicted[orders - 1] == 0) return 0;
    double log_precisions = 0, smoothed = 1;
    for (size_t n = 0; n < orders; n++) {
        if (counts->matched[n] == 0) smoothed /= 2;
        const double matched = counts->matched[n] ? (double)counts->matched[n] : smoothed;
        log_precisions += log(matched / (double)counts->predicted[n]);
    }
    const double log_brevity = 1 - (double)counts->reference_length / (double)counts->predicted[0];
    return 100 * exp(fmin(log_brevity, 0) + log_precisions / (double)orders);
}

/* ---- chrF ---- */

void chrf_add(struct chrf_counts *counts, const struct comparison *input) {
    struct chrf_counts best = {0};
    for (size_t i = 0; i < input->reference_count; i++) {
        struct chrf_counts these;
        for (size_t n = 0; n < CHRF_ORDERS; n++) {
            these.expected[n] = ngram_count(&input->references[i], n + 1);
            these.predicted[n] = these.expected[n] ? ngram_count(&input->prediction, n + 1) : 0;
            these.matched[n] = shared_ngrams(&input->prediction, &input->references[i], n + 1);
        }
        if (i == 0 || chrf_score(&these) > chrf_score(&best)) best = these;
    }
    for (size_t n = 0; n < CHRF_ORDERS; n++) {
        counts->predicted[n] += best.predicted[n];
        counts->expected[n] += best.expected[n];
        counts->matched[n] += best.matched[n];
    }
}

double chrf_score(const struct chrf_counts *counts) {
    const double beta_squared = 4;
    double precision = 0, recall = 0;
    int orders = 0;
    for (size_t n = 0; n < CHRF_ORDERS; n++) {
        if (!counts->predicted[n] || !counts->expected[n]) continue;
        precision += (double)counts->matched[n] / (double)counts->predicted[n];
        recall += (double)counts->matched[n] / (double)counts->expected[n];
        orders++;
    }
    if (precision + recall == 0) return 0;
    precision /= orders;
    recall /= orders;
    return 100 * ((1 + beta_squared) * precision * recall / (beta_squared * precision + recall));
}

/* ---- ROUGE and SQuAD ---- */

static double f1(size_t matched, size_t predicted, size_t expected) {
    return matched ? 2 * (double)matched / (double)(predicted + expected) : 0;
}

static double ngram_f1(const struct tokens *prediction, const struct tokens *reference,
                       size_t order) {
    return f1(shared_ngrams(prediction, reference, order), ngram_count(prediction, order),
              ngram_count(reference, order));
}

double same_tokens(const struct tokens *prediction, const struct tokens *reference) {
    return prediction->count == reference->count &&
           (!reference->count || memcmp(prediction->items, reference->items,
                                        reference->count * sizeof *reference->items) == 0);
}

double unigram_f1(const struct tokens *prediction, const struct tokens *reference) {
    return ngram_f1(prediction, reference, 1);
}

double answer_f1(const struct tokens *prediction, const struct tokens *reference) {
    return reference->count ? unigram_f1(prediction, reference) : prediction->count == 0;
}

double bigram_f1(const struct tokens *prediction, const struct tokens *reference) {
    return ngram_f1(prediction, reference, 2);
}

/* Returns the length of the longest common subsequence. Where `skips` is given, sets its bit
 * i * prediction->count + j if that subsequence of the prefixes passes over predicted token j. */
static size_t common_length(const struct tokens *prediction, const struct tokens *reference,
                            uint8_t *skips) {
    const size_t width = prediction->count;
    AUTO_FREE size_t *row = memory_new(width + 1, sizeof *row);
    for (size_t i = 0; i < reference->count; i++) {
        for (size_t j = 0, diagonal = 0; j < width; j++) {
            const size_t above = row[j + 1], cell = i * width + j;
            if (reference->items[i] == prediction->items[j]) {
                row[j + 1] = diagonal + 1;
            } else if (row[j] > above) {
                row[j + 1] = row[j];
                if (skips) skips[cell / 8] |= (uint8_t)(1u << cell % 8);
            }
            diagonal = above;
        }
    }
    return row[width];
}

double subsequence_f1(const struct tokens *prediction, const struct tokens *reference) {
    return f1(common_length(prediction, reference, NULL), prediction->count, reference->count);
}

/* Marks the reference's tokens in the longest common subsequence that rouge-score picks. */
static void mark_common(bool *marks, const struct tokens *prediction,
                        const struct tokens *reference) {
    AUTO_FREE uint8_t *skips = memory_new(reference->count * prediction->count / 8 + 1, 1);
    common_length(prediction, reference, skips);
    for (size_t i = reference->count, j = prediction->count; i > 0 && j > 0;) {
        const size_t cell = (i - 1) * prediction->count + j - 1;
        if (reference->items[i - 1] == prediction->items[j - 1])
            marks[--i] = true, j--;
        else if (skips[cell / 8] & 1u << cell % 8)
            j--;
        else
            i--;
    }
}

/* A view of the sentence that starts at token `first`. */
static struct tokens sentence_at(const struct tokens *text, size_t first) {
    size_t end = first;
    while (end < text->count && text->items[end] != SENTENCE_END) end++;
    return (struct tokens){.items = text->items + first, .count = end - first};
}

static size_t word_count(const struct tokens *text) {
    size_t count = 0;
    for (size_t i = 0; i < text->count; i++) count += text->items[i] != SENTENCE_END;
    return count;
}

double sentence_subsequence_f1(const struct tokens *prediction, const struct tokens *reference) {
    AUTO_FREE bool *marks = memory_new(reference->count + 1, sizeof *marks);
    struct tokens expected, predicted, common = {0};
    for (size_t i = 0; i < reference->count; i += expected.count + 1) {
        expected = sentence_at(reference, i);
        for (size_t j = 0; j < prediction->count; j += predicted.count + 1) {
            predicted = sentence_at(prediction, j);
            mark_common(marks + i, &predicted, &expected);
        }
    }
    for (size_t i = 0; i < reference->count; i++)
        if (marks[i]) tokens_add(&common, reference->items[i]);
    const size_t matched = shared_ngrams(&common, prediction, 1); /* Each word scores once. */
    free(common.items);
    return f1(matched, word_count(prediction), word_count(reference));
}
