/* contrastive.h: an embedder's loss over a whole batch, as in sentence-transformers'
 * MultipleNegativesRankingLoss. A row has a query, and as its targets the documents: the one that
 * belongs to it, and any hard negatives. Each query must pick its own among all the batch's
 * documents, by a softmax over their cosines.
 *
 * As in GradCache (Gao et al., 2021), a first pass only collects the vectors. The loss gives their
 * gradients, and a second pass makes the same activations again and goes back through them. */
#pragma once
#include "engine/session.h"
#include "job/stopping.h"

/* Takes the memory for the vectors of the plan's batches, and with `trains` for their gradients. */
struct batch_vectors contrastive_lay_out(const struct session *session, struct arena *arena,
                                         const struct batch_plan *plan, bool trains);

/* These two are collective over all ranks, and give way to a stop unless `stopping` is NULL. The
 * totals get the summed losses of this DP rank's share of the queries. */
/* In place of model_train over each micro-batch, with totals that start as zeros. */
status contrastive_train(struct session *session, struct stopping *stopping,
                         const struct training_rule *rule);
/* With no dropout, for a batch of the session's eval_batches. Writes eval_vectors.totals. */
status contrastive_evaluate(struct session *session, struct stopping *stopping,
                            const struct batch *batch);
