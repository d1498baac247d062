#include "infer/pair_scores.h"

#include "base/auto.h"
#include "base/memory.h"

#include <math.h>

struct scoring {
    struct session *session;
    const int32_t *ids;
    double *scores;
};

static double log_sigmoid(double x) { return fmin(x, 0) - log1p(exp(-fabs(x))); }

static status score_micro_batch(void *context, const struct micro_batch *micro, int64_t first) {
    const struct scoring *scoring = context;
    struct session *session = scoring->session;
    const tensor on_device = tensor_rows(model_two_logits(session->eval_model, micro, scoring->ids),
                                         0, micro->row_count);
    const tensor logits = session->host_losses;
    _Static_assert(LOSS_COUNT == 2, "the logits take the place of the losses");
    OP(session->backend, download, logits.data, on_device.data, tensor_bytes(on_device));
    TRY(grid_finish(session->grid));
    for (int32_t i = 0; i < micro->row_count; i++) {
        const double logit = tensor_get(logits, i, 0);
        scoring->scores[first + i] =
            scoring->ids[1] < 0 ? logit : log_sigmoid(logit - tensor_get(logits, i, 1));
    }
    return OK;
}

status pair_scores_own(double *scores, struct session *session, struct stopping *stopping,
                       const int32_t ids[2], const struct example *examples, int64_t count,
                       struct task_progress progress) {
    /* A target of one token gives the decoder only its start token. */
    AUTO_FREE struct example *sources = memory_new((size_t)count, sizeof *sources);
    for (int64_t i = 0; i < count; i++)
        sources[i] = (struct example){.source = examples[i].source,
                                      .source_length = examples[i].source_length,
                                      .target = ids,
                                      .target_length = 1};
    return inference_run_batches(session, stopping, score_micro_batch,
                                 &(struct scoring){session, ids, scores}, sources, count, progress);
}
