/* metrics.h: scores of predictions against references, in percent. */
#pragma once
#include "base/strings.h"

enum bleu_tokenizer { BLEU_13A, BLEU_INTL, BLEU_ZH, BLEU_CHAR };
enum { METRICS_MOST_SCORES = 16, METRICS_MOST_CONFUSED = 32 };

struct score {
    const char *field; /* As in metrics.jsonl: "bleu", "rougeL", "squad_f1". */
    double value;
};

/* A prediction or a reference as a class, and as a number or NAN. */
struct label {
    const char *name;
    double number;
};

struct metrics;
struct ranked_query;

/* What the values of eval.metrics need of each input: a prediction, a reference that is a number,
 * or its score as a document. */
bool metrics_need_predictions(const struct string_list *names);
bool metrics_need_numbers(const struct string_list *names);
bool metrics_need_ranking(const struct string_list *names);
/* The value of a text that is one decimal number, or else NAN. */
double metrics_number(const char *text);

/* `names` are the values of eval.metrics; "loss" among them is passed over. */
struct metrics *metrics_create(const struct string_list *names, enum bleu_tokenizer tokenizer);
void metrics_destroy(struct metrics *metrics);
/* Forgets all inputs. */
void metrics_clear(struct metrics *metrics);
/* Counts one input, which has at least one reference. */
void metrics_add(struct metrics *metrics, const char *prediction,
                 const struct string_list *references);
/* The same, where the labels are not just those texts. */
void metrics_add_labelled(struct metrics *metrics, const char *prediction,
                          const struct string_list *references, struct label predicted,
                          struct label expected);
/* Counts one query, for mrr and ndcg. */
void metrics_add_query(struct metrics *metrics, const struct ranked_query *query);
/* Gives a class its place in the confusion matrix, before any input has it. */
void metrics_add_class(struct metrics *metrics, const char *name);
/* A new JSON text, {"labels": [...], "counts": [a row for each expected class]}. NULL if no metric
 * of classes is wanted, or there are more than METRICS_MOST_CONFUSED. */
char *metrics_confusion(const struct metrics *metrics);
/* Writes the scores of all inputs so far, at most METRICS_MOST_SCORES, and returns their number. */
size_t metrics_scores(const struct metrics *metrics, struct score *scores);
/* The same for a single input, and only of the metrics that one input has. */
size_t metrics_input_scores(const struct metrics *metrics, struct score *scores);
/* A new text in sacreBLEU's form for "bleu" or "chrf", or NULL if that is not wanted. `references`
 * is their number for each input, or 0 if it varies. */
char *metrics_signature(const struct metrics *metrics, const char *metric, size_t references);
/* BLEU_ZH or BLEU_CHAR for a text that is mostly in a script without spaces, else BLEU_13A. */
enum bleu_tokenizer metrics_bleu_tokenizer_for(const char *text);
/* The metric that reports this field, such as "rouge" for "rougeL". NULL for others, and "loss". */
const char *metrics_reporting(const char *field);
/* Appends every field, each after a comma. */
void metrics_list_fields(struct buffer *text);
