/* pair_scores.h: a ranker's scores, from the logits of rank.tokens at the decoder's first step. */
#pragma once
#include "infer/inference.h"

/* Scores the sources of this replica's own examples, whose targets it ignores. `ids` are from
 * pairs_token_ids, and the session's requirements had `ranks`. Collective over all ranks. */
status pair_scores_own(double *scores, struct session *session, struct stopping *stopping,
                       const int32_t ids[2], const struct example *examples, int64_t count,
                       struct task_progress progress);
