/* eval_losses.h: the loss of an evaluation's rows. A row whose source is also decoded is scored
 * from the encoder's output of that prefill, so that no source is encoded twice. */
#pragma once
#include "data/validation.h"
#include "infer/inference.h"

struct eval_losses {
    struct session *session;
    struct stopping *stopping;
    const struct dataset *rows;
    double *losses; /* By row: of those that this replica has scored. */
    /* Lists of rows, which end in -1: one for each input, and one of those that have no input. */
    int64_t *first_rows, first_other, *next_rows;
};

/* With `decodes`, all of the validation's inputs must be decoded with the hook first. */
struct eval_losses eval_losses_of(struct session *session, struct stopping *stopping,
                                  const struct validation *validation, bool decodes);
struct prefill_hook eval_losses_hook(struct eval_losses *losses);
/* Scores the other rows, and hands over each row's summed cross-entropy. Collective over all ranks.
 */
status eval_losses_complete(double **rows_losses, struct eval_losses *losses);
void eval_losses_free(struct eval_losses *losses);
