/* inference.h: runs a model over rows in host memory, dividing them among the DP ranks. Both are
 * collective over all ranks, and give way to a stop between micro-batches or decoding steps. */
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

/* Writes each row's summed cross-entropy on every rank. */
status inference_losses(double *losses, struct session *session, struct stopping *stopping,
                        const struct dataset *rows, struct task_progress progress);
/* Fills the zeroed `predictions`, one for each example, on the leader only. The first is row
 * progress.done of its file. */
status inference_decode(struct prediction *predictions, struct session *session,
                        struct stopping *stopping, const struct tokenizer *tokenizer,
                        const struct example *examples, int64_t count,
                        struct task_progress progress);
void predictions_free(struct prediction *predictions, int64_t count);
/* How many rows to decode in one call: enough to keep continuous batching busy on every DP rank. */
int64_t inference_chunk_rows(const struct settings *settings, int dp_size);
