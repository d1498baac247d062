/* metrics.h: scores of predictions against references, from 0 to 100. */
#pragma once
#include "base/strings.h"

enum bleu_tokenizer { BLEU_13A, BLEU_INTL };
enum { METRICS_MOST_SCORES = 16 };

struct score {
    const char *field; /* As in metrics.jsonl: "bleu", "rougeL", "squad_f1". */
    double value;
};

struct metrics;

/* `names` are the values of eval.metrics; "loss" among them is passed over. */
struct metrics *metrics_create(const struct string_list *names, enum bleu_tokenizer tokenizer);
void metrics_destroy(struct metrics *metrics);
/* Counts one input, which has at least one reference. Keeps only sums. */
void metrics_add(struct metrics *metrics, const char *prediction,
                 const struct string_list *references);
/* Writes the scores of all inputs so far, at most METRICS_MOST_SCORES, and returns their number. */
size_t metrics_scores(const struct metrics *metrics, struct score *scores);
/* True when some metric reports this field, which "loss" never is. */
bool metrics_has_field(const char *field);
