/* results.h: keeps each evaluation outside the training loop, with the weights and the data that it
 * came from: the scores in results.jsonl, and the predictions in a file that no other replaces. */
#pragma once
#include "infer/evaluation.h"

struct scored_weights {
    const char *which; /* As in struct selection. */
    const char *model; /* A path, or a description. */
    int64_t step;
};

/* Adds the fields that name the weights and the data to each task's scores. */
void results_name_inputs(struct evaluation *evaluation, struct scored_weights weights);
/* Then writes both into the run's folder, and adds the predictions' path too. For the leader. */
status results_keep(struct evaluation *evaluation, const struct settings *settings,
                    struct scored_weights weights);
/* The field "data_fingerprint" of the scores on these rows. */
struct short_text results_fingerprint(const struct validation *validation);
