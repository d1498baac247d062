/* evaluation.h: the loss and the text metrics of a model on the validation or test rows. */
#pragma once
#include "data/mixture.h"
#include "infer/inference.h"
#include "io/table/writer.h"
#include "metrics/metrics.h"

/* One task's eval object of metrics.jsonl. */
struct scores {
    const char *task; /* NULL outside a mixture. */
    const struct validation *rows;
    const struct settings *settings; /* The task's own. */
    struct field fields[METRICS_MOST_SCORES + 24];
    size_t count;
};

struct evaluation {
    struct scores *tasks; /* On every rank: those that have such rows. */
    size_t task_count;
    /* On the leader, if anything was decoded: a JSON line for each input, and the first few. */
    struct buffer predictions, samples;
    struct string_list texts; /* That fields point to. */
};

/* The first two are on the validation rows. They give the events eval, rescore and test. */
enum evaluation_kind { EVALUATION_REGULAR, EVALUATION_REPEATED, EVALUATION_TEST };

/* Refuses metrics that these rows and this tokenizer cannot give. */
status evaluation_check(const struct mixture *data, const struct settings *settings);
/* Adds what evaluating needs to a session's requirements. */
void evaluation_add_requirements(struct requirements *requirements, const struct mixture *data,
                                 const struct settings *settings);
/* Free `out` whether or not this fails. Collective over all ranks. */
status evaluation_run(struct evaluation *out, struct session *session, struct stopping *stopping,
                      const struct mixture *data, enum evaluation_kind kind, int64_t step);
void evaluation_free(struct evaluation *evaluation);
/* The value of "task/field", or the mean of a bare field over the tasks. */
double evaluation_score(const struct evaluation *evaluation, const char *name);
/* The loss of the tasks that this name covers. */
double evaluation_loss(const struct evaluation *evaluation, const char *name);
/* Logs a line for each task. */
void evaluation_log(const struct evaluation *evaluation, const char *title);
/* Writes the predictions, if this rank has any, as evaluations/NAME.jsonl in the run's folder. */
status evaluation_save(const struct evaluation *evaluation, const char *output, const char *name);
