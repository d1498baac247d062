#include "engine/step.h"

#include "base/random.h"

#include <math.h>

enum { UPDATES_BETWEEN_RAISES = 500 };
static const double most_loss_scale = 0x1p30;

static status accumulate(struct session *session, const struct batch *batch, int64_t step,
                         struct step_hooks hooks) {
    const struct settings *settings = session->settings;
    const uint64_t dropout_key = random_bits((uint64_t)settings->run.seed, RANDOM_DROPOUT);
    struct training_rule rule = {
        .dropout_key = random_bits(dropout_key, (uint64_t)step),
        .label_smoothing = settings->train.label_smoothing,
        .z_loss = settings->train.z_loss,
        .loss_scale = session->loss_scale,
        .batch = batch,
        .totals = session->totals,
    };
    dp_begin_step(session->params, session->grid);
    OP(session->backend, zero, session->totals);
    session->dropped_tokens = 0;
    for (int i = 0; i < batch->micro_count; i++) {
        if (hooks.before_micro) TRY(hooks.before_micro(hooks.context));
        rule.is_last = i + 1 == batch->micro_count;
        session->dropped_tokens += model_train(session->train_model, &batch->micros[i], &rule);
    }
    optimizer_reduce_grads(session->optimizer);
    grid_all_reduce(session->grid, GRID_DP, session->totals);
    OP(session->backend, download, session->host_totals.data, session->totals.data,
       tensor_bytes(session->totals));
    return OK;
}

static status conclude(struct step_result *out, bool *has_loss, struct session *session,
                       const struct batch *batch) {
    TRY(grid_finish(session->grid));
    const double *totals = session->host_totals.data;
    *out = (struct step_result){
        .loss = totals[LOSS_CROSS_ENTROPY] / (double)batch->target_tokens,
        .objective = totals[LOSS_OBJECTIVE] / (double)batch->target_tokens +
                     totals[TOTAL_ROUTERS] * grid_size(session->grid, GRID_TP),
        .grads = optimizer_report(session->optimizer),
    };
    out->grads.norm /= session->loss_scale;
    /* Replicas on unlike processors may differ in the last bit, and must still decide alike. */
    int64_t counts[] = {!isfinite(out->loss) || !isfinite(out->objective),
                        !isfinite(out->grads.norm), session->dropped_tokens};
    grid_host_all_reduce(session->grid, GRID_DP, counts, 3, MPI_INT64_T, MPI_SUM);
    *has_loss = counts[0] == 0;
    out->is_finite = *has_loss && counts[1] == 0;
    out->dropped_tokens = counts[2];
    return OK;
}

static status find_gradient(struct step_result *out, struct session *session,
                            const struct batch *batch, int64_t step, struct step_hooks hooks) {
    for (bool is_first = true;; is_first = false) {
        TRY(accumulate(session, batch, step, hooks));
        if (is_first) hooks.meanwhile(hooks.context);
        bool has_loss = false;
        TRY(conclude(out, &has_loss, session, batch));
        if (out->is_finite || !has_loss || session->loss_scale <= 1) return OK;
        session->loss_scale /= 2;
    }
}

status step_find_gradient(struct step_result *out, struct session *session,
                          const struct batch *batch, int64_t step, struct step_hooks hooks) {
    const double loss_scale = session->loss_scale;
    char shrinks[MODEL_SHRINKS_SIZE];
    model_get_shrinks(session->train_model, shrinks);
    const status found = find_gradient(out, session, batch, step, hooks);
    if (found.code == STATUS_OK && out->is_finite) return OK;
    /* A step that is dropped or skipped leaves no trace. */
    session->loss_scale = loss_scale;
    model_set_shrinks(session->train_model, shrinks);
    return found;
}

void step_update(struct session *session, const struct step_result *result, double learning_rate,
                 int64_t count) {
    optimizer_update(session->optimizer, learning_rate, count, result->grads.norm,
                     session->loss_scale);
    if (session->backend->compute == DTYPE_F16 && count % UPDATES_BETWEEN_RAISES == 0)
        session->loss_scale = fmin(2 * session->loss_scale, most_loss_scale);
}
