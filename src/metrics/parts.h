/* parts.h: what the metrics are made of. docs/reference/metrics.md has their definitions. */
#pragma once
#include "metrics/metrics.h"

#include <stdint.h>

/* ---- tokens.c: cuts texts into tokens as each metric defines them ---- */

/* Words or n-grams as 64-bit hashes, or characters as code points. Release `items` with free. */
struct tokens {
    uint64_t *items;
    size_t count, capacity;
};

enum tokenization {
    TOKENS_13A,
    TOKENS_INTL,
    TOKENS_ZH,
    TOKENS_CHARACTERS, /* Without white space. */
    TOKENS_ROUGE,
    TOKENS_ROUGE_SENTENCES, /* With a SENTENCE_END wherever a sentence ends. */
    TOKENS_SQUAD,
};
enum { SENTENCE_END = 0 };

/* The compiled rules of all tokenizations. */
struct splitter;
struct splitter *splitter_create(void);
void splitter_destroy(struct splitter *splitter);
struct tokens splitter_split(const struct splitter *splitter, enum tokenization how,
                             const char *text);

void tokens_add(struct tokens *tokens, uint64_t token);

/* One input in one tokenization. */
struct comparison {
    struct tokens prediction, *references;
    size_t reference_count;
};

/* ---- formulas.c, over a corpus: counts are summed, then scored from 0 to 100 ---- */

enum { BLEU_ORDERS = 4, CHRF_ORDERS = 6 };

struct bleu_counts {
    size_t reference_length, longest_reference; /* Of those closest in length to the predictions. */
    size_t predicted[BLEU_ORDERS], matched[BLEU_ORDERS];
};

struct chrf_counts {
    size_t predicted[CHRF_ORDERS], expected[CHRF_ORDERS], matched[CHRF_ORDERS];
};

void bleu_add(struct bleu_counts *counts, const struct comparison *input);
double bleu_score(const struct bleu_counts *counts);
void chrf_add(struct chrf_counts *counts, const struct comparison *input);
double chrf_score(const struct chrf_counts *counts);

/* ---- formulas.c, for one prediction and one reference: from 0 to 1 ---- */

typedef double similarity(const struct tokens *prediction, const struct tokens *reference);

similarity same_tokens, unigram_f1, bigram_f1, subsequence_f1;
/* SQuAD 2's, in which no words is the right answer to a question that has none. */
similarity answer_f1;
/* Takes tokens with sentence ends. */
similarity sentence_subsequence_f1;

/* ---- labels.c, over all inputs: up to 1 ---- */

enum { PREDICTED, EXPECTED };

/* Zeroed, it is empty. */
struct label_pairs {
    struct json_t *classes; /* From each name to its index. */
    struct label_pair {
        size_t classes[2];
        double numbers[2];
    } * items;
    size_t count, capacity;
};

/* The index of a class, which is added if it is new. */
size_t label_pairs_class(struct label_pairs *pairs, const char *name);
void label_pairs_add(struct label_pairs *pairs, struct label predicted, struct label expected);
void label_pairs_free(struct label_pairs *pairs);
/* See metrics_confusion. */
char *label_pairs_confusion(const struct label_pairs *pairs);

typedef double agreement(const struct label_pairs *pairs);

agreement macro_f1, matthews;
/* NAN where a side is constant. */
agreement pearson, spearman;

/* ---- metrics.c ---- */

/* By enum bleu_tokenizer. */
extern const enum tokenization bleu_tokens[];
/* The formula of a field that is one of labels, or NULL. */
agreement *metrics_agreement(const char *field);
/* The PREDICTED and the EXPECTED label of an input that has no choices. */
void labels_of_texts(struct label labels[2], const char *prediction,
                     const struct string_list *references);
