/* inference.h: runs a model over rows in host memory. Each replica works through its own rows at
 * its own pace, unless the parameters are fully sharded. All that return a status are collective
 * over all ranks, and give way to a stop between micro-batches or decoding steps. */
#pragma once
#include "engine/session.h"
#include "io/table/writer.h"
#include "job/stopping.h"

struct candidate {
    char *text;
    double log_probability, score;
    int32_t tokens; /* The end token counts. */
    bool truncated;
};

/* Writes prediction, log_probability, tokens and truncated. */
enum { CANDIDATE_FIELDS = 4 };
void candidate_fields(struct field *fields, const struct candidate *candidate);

struct prediction {
    struct candidate *candidates; /* Best first. */
    int32_t count;
};

/* Where a call's rows lie in a longer task, for the progress bar. */
struct task_progress {
    const char *verb;
    int64_t done, total;
};

/* ---- On this replica's own examples, of which there may be none ---- */

/* Makes one short pass, and updates the number of pieces that are `finished`. It may use
 * grid_finish and grid_agree, and must return the same code on all ranks of the TP group. Under
 * FSDP all replicas call it together, also those that have finished. */
typedef status inference_step(void *context, int64_t *finished);
/* Calls `step` until every replica has finished its `count` pieces. */
status inference_run(struct session *session, struct stopping *stopping, inference_step *step,
                     void *context, int64_t count, struct task_progress progress);

/* As an inference_step. The micro-batch holds the examples from number `first` on, in order. */
typedef status inference_pass(void *context, const struct micro_batch *micro, int64_t first);
/* Packs the examples into the session's micro-batches for evaluating, and passes over each. */
status inference_run_batches(struct session *session, struct stopping *stopping,
                             inference_pass *pass, void *context, const struct example *examples,
                             int64_t count, struct task_progress progress);

/* Waits for a pass's `token_losses`, and writes the summed cross-entropy of each of its rows. */
status inference_sum_losses(double *losses, struct session *session,
                            const struct micro_batch *micro, tensor token_losses);
/* Writes each example's summed cross-entropy. */
status inference_losses_own(double *losses, struct session *session, struct stopping *stopping,
                            const struct example *examples, int64_t count,
                            struct task_progress progress);
/* Fills the zeroed `predictions`. The rows of a file from progress.done on go to the replicas in
 * turn, and these examples are this replica's. */
status inference_decode_own(struct prediction *predictions, struct session *session,
                            struct stopping *stopping, const struct tokenizer *tokenizer,
                            const struct example *examples, int64_t count,
                            struct task_progress progress);

/* ---- On rows that every rank holds ---- */

/* contrastive_loss.c: the mean over the queries, on every rank. */
status inference_contrastive_loss(double *mean, struct session *session, struct stopping *stopping,
                                  const struct dataset *rows);

/* Follows each prefill, as part of that inference_step. The jobs' sources lie end to end. */
struct prefill_hook {
    status (*call)(void *context, const struct decode_job *jobs, size_t count); /* Or NULL. */
    void *context;
};

/* Fills the zeroed `predictions`, one for each example, on the leader only. The first is row
 * progress.done of its file. */
status inference_decode(struct prediction *predictions, struct session *session,
                        struct stopping *stopping, const struct tokenizer *tokenizer,
                        const struct example *examples, int64_t count,
                        struct task_progress progress, struct prefill_hook hook);
void predictions_free(struct prediction *predictions, int64_t count);
/* For rows that take one pass: decode.batch_size of them for each replica. */
struct batch_bounds inference_batch_of(const struct settings *settings, int ranks, int64_t rows,
                                       struct lengths longest);
/* How many rows to decode in one call: enough to keep continuous batching busy on every DP rank. */
int64_t inference_chunk_rows(const struct settings *settings, int dp_size);
