/* evaluation.h: the loss and the text metrics of a model on the validation rows. */
#pragma once
#include "data/rows.h"
#include "format/records.h"
#include "run/inference.h"
#include "text/metrics.h"

struct evaluation {
    /* The eval object of metrics.jsonl, on every rank. */
    struct field fields[METRICS_MOST_SCORES + 8];
    size_t field_count;
    /* On the leader, if anything was decoded: a JSON line for each input, and the first few. */
    struct buffer predictions, samples;
};

/* Adds what evaluating `validation` needs to a session's plan. */
void evaluation_plan(struct session_plan *plan, const struct validation *validation);
/* Free `out` whether or not this fails. Collective over all ranks. */
status evaluation_run(struct evaluation *out, struct session *session, struct stopping *stopping,
                      const struct validation *validation, const struct tokenizer *tokenizer,
                      int64_t step);
void evaluation_free(struct evaluation *evaluation);
/* NAN when there is no such field. */
double evaluation_score(const struct evaluation *evaluation, const char *field);
/* Logs the scores in one line. */
void evaluation_log(const struct evaluation *evaluation, const char *title);
/* Writes the predictions, if this rank has any, as evaluations/NAME.jsonl in the run's folder. */
status evaluation_save(const struct evaluation *evaluation, const char *output, const char *name);
