/* metrics.h: scores of predictions against references, from 0 to 100. */
#pragma once
#include "base/strings.h"

enum bleu_tokenizer { BLEU_13A, BLEU_INTL, BLEU_ZH, BLEU_CHAR };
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
/* BLEU_ZH or BLEU_CHAR for a text that is mostly in a script without spaces, else BLEU_13A. */
enum bleu_tokenizer metrics_bleu_tokenizer_for(const char *text);
/* The metric that reports this field, such as "rouge" for "rougeL". NULL for others, and "loss". */
const char *metrics_reporting(const char *field);
/* Appends every field, each after a comma. */
void metrics_list_fields(struct buffer *text);
