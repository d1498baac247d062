/* contrastive_loss.c: an embedder's validation loss, for which all replicas share each batch. */
#include "infer/inference.h"

#include "base/auto.h"
#include "base/log.h"
#include "base/memory.h"
#include "engine/contrastive.h"

#include <inttypes.h>

status inference_contrastive_loss(double *mean, struct session *session, struct stopping *stopping,
                                  const struct dataset *rows) {
    const int64_t most = session->eval_plan.rows;
    const tensor totals = session->eval_vectors.totals;
    AUTO_FREE struct example *examples = memory_new((size_t)most, sizeof *examples);
    double sum = 0;
    for (int64_t first = 0; first < rows->count; first += most) {
        const int64_t count = min_of(most, rows->count - first);
        for (int64_t i = 0; i < count; i++) examples[i] = dataset_row(rows, first + i);
        TRY(contrastive_evaluate(session, stopping,
                                 batcher_build(session->eval_batches, examples, count)));
        OP(session->backend, download, session->host_losses.data, totals.data,
           tensor_bytes(totals));
        TRY(grid_finish(session->grid));
        sum += tensor_get(session->host_losses, 0, LOSS_CROSS_ENTROPY);
        log_progress((double)(first + count) / (double)rows->count,
                     "evaluating %" PRId64 "/%" PRId64 " rows", first + count, rows->count);
    }
    grid_host_all_reduce(session->grid, GRID_DP, &sum, 1, MPI_DOUBLE, MPI_SUM);
    *mean = sum / (double)rows->count;
    return OK;
}
