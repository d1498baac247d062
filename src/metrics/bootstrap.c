#include "metrics/bootstrap.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/random.h"
#include "metrics/parts.h"

#include <math.h>
#include <string.h>

/* The input at `place` of a resample. Resample 0 is the inputs themselves. */
static size_t drawn(size_t resample, size_t place, size_t count) {
    return resample ? (size_t)((random_bits(resample, place) >> 32) * count >> 32) : place;
}

void bootstrap_mean(double *scores, size_t resamples, const double *values, size_t count) {
    for (size_t r = 0; r <= resamples; r++) {
        double sum = 0;
        for (size_t i = 0; i < count; i++) sum += values[drawn(r, i, count)];
        scores[r] = sum / (double)count;
    }
}

/* ---- BLEU and chrF: each input's counts are found once, and summed for each resample ---- */

static void comparison_free(struct comparison *input) {
    free(input->prediction.items);
    for (size_t i = 0; i < input->reference_count; i++) free(input->references[i].items);
    free(input->references);
}

static struct comparison split_input(const struct splitter *splitter, enum tokenization how,
                                     const struct answered_input *input) {
    const size_t count = input->references.count;
    const struct comparison split = {splitter_split(splitter, how, input->prediction),
                                     memory_new(count, sizeof(struct tokens)), count};
    for (size_t i = 0; i < count; i++)
        split.references[i] = splitter_split(splitter, how, input->references.items[i]);
    return split;
}

static void resample_bleu(double *scores, size_t resamples, struct answers answers) {
    AUTO_FREE struct bleu_counts *counts = memory_new(answers.count, sizeof *counts);
    struct splitter *splitter = splitter_create();
    size_t longest = 0;
    for (size_t i = 0; i < answers.count; i++) {
        AUTO(comparison_free)
        struct comparison input =
            split_input(splitter, bleu_tokens[answers.tokenizer], &answers.inputs[i]);
        bleu_add(&counts[i], &input);
        if (counts[i].longest_reference > longest) longest = counts[i].longest_reference;
    }
    splitter_destroy(splitter);
    for (size_t r = 0; r <= resamples; r++) {
        struct bleu_counts sum = {.longest_reference = longest};
        for (size_t i = 0; i < answers.count; i++) {
            const struct bleu_counts *own = &counts[drawn(r, i, answers.count)];
            sum.reference_length += own->reference_length;
            for (size_t n = 0; n < BLEU_ORDERS; n++)
                sum.predicted[n] += own->predicted[n], sum.matched[n] += own->matched[n];
        }
        scores[r] = bleu_score(&sum);
    }
}

static void resample_chrf(double *scores, size_t resamples, struct answers answers) {
    AUTO_FREE struct chrf_counts *counts = memory_new(answers.count, sizeof *counts);
    struct splitter *splitter = splitter_create();
    for (size_t i = 0; i < answers.count; i++) {
        AUTO(comparison_free)
        struct comparison input = split_input(splitter, TOKENS_CHARACTERS, &answers.inputs[i]);
        chrf_add(&counts[i], &input);
    }
    splitter_destroy(splitter);
    for (size_t r = 0; r <= resamples; r++) {
        struct chrf_counts sum = {0};
        for (size_t i = 0; i < answers.count; i++) {
            const struct chrf_counts *own = &counts[drawn(r, i, answers.count)];
            for (size_t n = 0; n < CHRF_ORDERS; n++) {
                sum.predicted[n] += own->predicted[n];
                sum.expected[n] += own->expected[n];
                sum.matched[n] += own->matched[n];
            }
        }
        scores[r] = chrf_score(&sum);
    }
}

/* ---- The other metrics ---- */

static void resample_labels(double *scores, size_t resamples, agreement *agree,
                            struct answers answers) {
    AUTO(label_pairs_free) struct label_pairs all = {0};
    for (size_t i = 0; i < answers.count; i++) {
        struct label labels[2];
        labels_of_texts(labels, answers.inputs[i].prediction, &answers.inputs[i].references);
        label_pairs_add(&all, labels[PREDICTED], labels[EXPECTED]);
    }
    AUTO_FREE struct label_pair *items = memory_new(all.count, sizeof *items);
    for (size_t r = 0; r <= resamples; r++) {
        for (size_t i = 0; i < all.count; i++) items[i] = all.items[drawn(r, i, all.count)];
        scores[r] = 100 * agree(&(struct label_pairs){all.classes, items, .count = all.count});
    }
}

static void resample_mean(double *scores, size_t resamples, const char *field,
                          const struct string_list *names, struct answers answers) {
    AUTO_FREE double *values = memory_new(answers.count, sizeof *values);
    struct metrics *metrics = metrics_create(names, answers.tokenizer);
    for (size_t i = 0; i < answers.count; i++) {
        struct score own[METRICS_MOST_SCORES];
        metrics_clear(metrics);
        metrics_add(metrics, answers.inputs[i].prediction, &answers.inputs[i].references);
        for (size_t j = metrics_scores(metrics, own); j-- > 0;)
            if (strcmp(own[j].field, field) == 0) values[i] = own[j].value;
    }
    metrics_destroy(metrics);
    bootstrap_mean(scores, resamples, values, answers.count);
}

bool bootstrap_field(double *scores, size_t resamples, const char *field, struct answers answers) {
    const char *metric = metrics_reporting(field);
    const struct string_list names = {(char **)&metric, .count = 1};
    if (!metric || !metrics_need_predictions(&names) || !answers.count) return false;
    if (strcmp(field, "bleu") == 0)
        resample_bleu(scores, resamples, answers);
    else if (strcmp(field, "chrf") == 0)
        resample_chrf(scores, resamples, answers);
    else if (metrics_agreement(field))
        resample_labels(scores, resamples, metrics_agreement(field), answers);
    else
        resample_mean(scores, resamples, field, &names, answers);
    return true;
}
