#include "engine/step.h"

#include "base/random.h"
#include "engine/contrastive.h"

#include <math.h>

/* Gradient accumulation over the micro-batches, and then the reduction over the DP ranks. */
static status accumulate(struct session *session, const struct step_request *request) {
    const struct settings *settings = session->settings;
    const struct batch *batch = request->batch;
    const uint64_t dropout_key = random_bits((uint64_t)settings->run.seed, RANDOM_DROPOUT);
    struct training_rule rule = {
        .dropout_key = random_bits(dropout_key, (uint64_t)request->step),
        .label_smoothing = settings->train.label_smoothing,
        .z_loss = settings->train.z_loss,
        .loss_scale = session->scales.loss_scale,
        .batch = batch,
        .totals = session->totals,
        .fp8 = session->fp8,
    };
    dp_begin_step(session->params, session->grid);
    OP(session->backend, zero, session->totals);
    fp8_clear_maxima(session->fp8, session->backend);
    session->dropped_tokens = 0;
    const bool is_contrastive = session->training_plan.is_contrastive;
    if (is_contrastive) TRY(contrastive_train(session, request->stopping, &rule));
    for (int i = 0; i < batch->micro_count && !is_contrastive; i++) {
        if (request->stopping) TRY(stopping_check(request->stopping));
        rule.is_last = i + 1 == batch->micro_count;
        session->dropped_tokens += model_train(session->train_model, &batch->micros[i], &rule);
    }
    dp_end_step(session->params, session->grid);
    optimizer_measure_grads(session->optimizer);
    grid_all_reduce(session->grid, GRID_DP, session->totals);
    OP(session->backend, download, session->host_totals.data, session->totals.data,
       tensor_bytes(session->totals));
    fp8_fetch_maxima(session->fp8, session->backend);
    return OK;
}

static status read_result(struct step_result *out, bool *has_loss, struct session *session,
                          const struct batch *batch) {
    TRY(grid_finish(session->grid));
    const double *totals = session->host_totals.data;
    const double terms =
        (double)(session->training_plan.is_contrastive ? batch->rows : batch->target_tokens);
    *out = (struct step_result){
        .loss = totals[LOSS_CROSS_ENTROPY] / terms,
        .objective = totals[LOSS_OBJECTIVE] / terms +
                     totals[TOTAL_ROUTERS] * grid_size(session->grid, GRID_TP),
        .grads = optimizer_report(session->optimizer),
    };
    out->grads.norm /= session->scales.loss_scale;
    /* DP ranks on unlike processors may differ in the last bit, and must still decide alike. */
    int64_t counts[] = {!isfinite(out->loss) || !isfinite(out->objective),
                        !isfinite(out->grads.norm), session->dropped_tokens};
    grid_host_all_reduce(session->grid, GRID_DP, counts, COUNT_OF(counts), MPI_INT64_T, MPI_SUM);
    *has_loss = counts[0] == 0;
    out->is_finite = *has_loss && counts[1] == 0;
    out->dropped_tokens = counts[2];
    return OK;
}

/* In fp16, a batch is repeated with a lower loss scale until its gradient fits. */
static status find_gradient(struct step_result *out, struct session *session,
                            struct step_request request) {
    bool has_loss = false;
    do {
        TRY(accumulate(session, &request));
        if (request.prefetch_batch) request.prefetch_batch(request.context);
        request.prefetch_batch = NULL;
        TRY(read_result(out, &has_loss, session, request.batch));
    } while (!out->is_finite && has_loss && fp16_lower_loss_scale(&session->scales));
    return OK;
}

status step_train(struct step_result *out, struct session *session, struct step_request request) {
    const struct fp16_scales before = session->scales;
    const status found = find_gradient(out, session, request);
    if (found.code != STATUS_OK || !out->is_finite) {
        session->scales = before; /* A step that is dropped or skipped leaves no trace. */
        return found;
    }
    optimizer_update(session->optimizer, request.learning_rate, request.update, out->grads.norm,
                     session->scales.loss_scale);
    fp16_raise_loss_scale(&session->scales, request.update);
    fp8_rescale(session->fp8, session->grid);
    return OK;
}

void step_dry_run(struct session *session, const struct batch *batch) {
    optimizer_update(session->optimizer, 0, 1, 1, 1);
    accumulate(session, &(struct step_request){.batch = batch});
    grid_synchronize(session->grid);
}
