#include "run/step.h"

#include "base/random.h"

#include <math.h>

void step_begin(struct session *session) {
    params_forget_grads(session->params);
    OP(session->backend, zero, session->totals);
}

void step_accumulate(struct session *session, const struct batch *batch, int micro, int64_t step) {
    const struct settings *settings = session->settings;
    const uint64_t dropout_key = random_bits((uint64_t)settings->run.seed, RANDOM_DROPOUT);
    const struct training_rule rule = {
        .dropout_key = random_bits(dropout_key, (uint64_t)step),
        .dropout = session->params->architecture.dropout,
        .label_smoothing = settings->train.label_smoothing,
        .z_loss = settings->train.z_loss,
        .loss_weight = 1 / (double)batch->target_tokens,
    };
    const tensor losses = model_train(session->trainer, &batch->micros[micro], &rule);
    OP(session->backend, sum_columns, session->totals, losses);
}

void step_reduce(struct session *session) {
    optimizer_reduce_grads(session->optimizer);
    grid_sum(session->grid, GRID_DATA, session->totals);
    OP(session->backend, download, session->host_totals.data, session->totals.data,
       tensor_bytes(session->totals));
}

status step_conclude(struct step_result *out, struct session *session, const struct batch *batch) {
    TRY(grid_finish(session->grid));
    const double *totals = session->host_totals.data;
    *out = (struct step_result){
        .loss = totals[LOSS_CROSS_ENTROPY] / (double)batch->target_tokens,
        .objective = totals[LOSS_OBJECTIVE] / (double)batch->target_tokens,
        .grads = optimizer_report(session->optimizer),
    };
    /* Replicas on unlike processors may differ in the last bit, and must still decide alike. */
    int is_finite = isfinite(out->loss) && isfinite(out->objective) && isfinite(out->grads.norm);
    grid_reduce(session->grid, GRID_DATA, &is_finite, 1, MPI_INT, MPI_LAND);
    out->is_finite = is_finite;
    return OK;
}
