/* formulas.h: each metric on tokens. docs/reference/metrics.md has the definitions. */
#pragma once
#include "metrics/tokens.h"

/* One input in one tokenization. */
struct comparison {
    struct tokens prediction, *references;
    size_t reference_count;
};

/* ---- Over a corpus: counts are summed, then scored from 0 to 100 ---- */

enum { BLEU_ORDERS = 4, CHRF_ORDERS = 6 };

struct bleu_counts {
    size_t reference_length;
    size_t predicted[BLEU_ORDERS], matched[BLEU_ORDERS];
};

struct chrf_counts {
    size_t predicted[CHRF_ORDERS], expected[CHRF_ORDERS], matched[CHRF_ORDERS];
};

void bleu_add(struct bleu_counts *counts, const struct comparison *input);
double bleu_score(const struct bleu_counts *counts);
void chrf_add(struct chrf_counts *counts, const struct comparison *input);
double chrf_score(const struct chrf_counts *counts);

/* ---- For one prediction and one reference: from 0 to 1 ---- */

typedef double similarity(const struct tokens *prediction, const struct tokens *reference);

similarity same_tokens, unigram_f1, bigram_f1, subsequence_f1;
/* Takes tokens with sentence ends. */
similarity sentence_subsequence_f1;
