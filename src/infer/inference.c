#include "infer/inference.h"

#include "base/auto.h"
#include "base/log.h"
#include "base/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { FILLS_PER_CHUNK = 16 };

static void show(struct task_progress progress, int64_t more) {
    const int64_t done =
        min_of(progress.done + more, progress.total); /* A row may be scored often. */
    log_progress((double)done / (double)progress.total, "%s %" PRId64 "/%" PRId64 " rows",
                 progress.verb, done, progress.total);
}

static status evaluate_micro_batch(double *losses, struct session *session,
                                   const struct micro_batch *micro) {
    const int32_t *offsets = micro->target.sequences.host_offsets;
    const tensor on_device =
        tensor_rows(model_evaluate(session->eval_model, micro), 0, offsets[micro->row_count]);
    OP(session->backend, download, session->host_losses.data, on_device.data,
       tensor_bytes(on_device));
    TRY(grid_finish(session->grid));
    for (int32_t i = 0; i < micro->row_count; i++)
        for (int32_t token = offsets[i]; token < offsets[i + 1]; token++)
            losses[micro->batch_rows[i]] +=
                tensor_get(session->host_losses, token, LOSS_CROSS_ENTROPY);
    return OK;
}

status inference_losses(double *losses, struct session *session, struct stopping *stopping,
                        const struct dataset *rows, struct task_progress progress) {
    const int64_t most = session->eval_plan.rows;
    AUTO_FREE struct example *examples = memory_new((size_t)most, sizeof *examples);
    for (int64_t first = 0; first < rows->count; first += most) {
        const int64_t count = min_of(most, rows->count - first);
        for (int64_t i = 0; i < count; i++) examples[i] = dataset_row(rows, first + i);
        memset(losses + first, 0, (size_t)count * sizeof *losses);
        const struct batch *batch = batcher_build(session->eval_batches, examples, count);
        for (int i = 0; i < batch->micro_count; i++) {
            TRY(stopping_check(stopping));
            TRY(evaluate_micro_batch(losses + first, session, &batch->micros[i]));
        }
        grid_host_all_reduce(session->grid, GRID_DP, losses + first, (int)count, MPI_DOUBLE,
                             MPI_SUM);
        show(progress, first + count);
    }
    return OK;
}

void candidate_fields(struct field *fields, const struct candidate *candidate) {
    fields[0] = (struct field){"prediction", FIELD_TEXT, .text = candidate->text};
    fields[1] = (struct field){"log_probability", FIELD_REAL, .real = candidate->log_probability};
    fields[2] = (struct field){"tokens", FIELD_INTEGER, .integer = candidate->tokens};
    fields[3] = (struct field){"truncated", FIELD_BOOL, .integer = candidate->truncated};
}

/* On the way to the leader, each of these is followed by its text. */
struct packed_candidate {
    int64_t row;
    int32_t rank, count;
    size_t text_size;
    struct candidate candidate;
};

struct outbox {
    const struct tokenizer *tokenizer;
    struct buffer packed, text;
    int64_t rows;
};

static void pack(void *context, const struct decode_job *job, const struct hypothesis *hypotheses,
                 int32_t count) {
    struct outbox *outbox = context;
    outbox->rows++;
    for (int32_t i = 0; i < count; i++) {
        const struct hypothesis *h = &hypotheses[i];
        buffer_clear(&outbox->text);
        tokenizer_decode(outbox->tokenizer, &outbox->text, h->ids, (size_t)h->length);
        const struct packed_candidate packed = {
            job->row,
            i,
            count,
            outbox->text.size + 1,
            {NULL, h->log_probability, h->score, h->length, h->truncated}};
        buffer_append(&outbox->packed, &packed, sizeof packed);
        buffer_append(&outbox->packed, buffer_text(&outbox->text), packed.text_size);
    }
}

static void deliver(struct prediction *predictions, int64_t first_row, const struct grid *grid,
                    const struct outbox *outbox) {
    if (grid_rank(grid, GRID_TP) != 0) return;
    AUTO(buffer_free) struct buffer all = {0};
    grid_host_gather(grid, GRID_DP, &all, outbox->packed.bytes, outbox->packed.size);
    struct packed_candidate packed;
    for (size_t at = 0; at < all.size; at += sizeof packed + packed.text_size) {
        memcpy(&packed, all.bytes + at, sizeof packed);
        struct prediction *prediction = &predictions[packed.row - first_row];
        if (packed.rank == 0)
            *prediction = (struct prediction){
                memory_new((size_t)packed.count, sizeof(struct candidate)), packed.count};
        packed.candidate.text = string_copy(all.bytes + at + sizeof packed);
        prediction->candidates[packed.rank] = packed.candidate;
    }
}

/* DP ranks keep step with each other, so that a stop is noticed at once. */
static status decode_all(struct session *session, struct stopping *stopping,
                         const struct outbox *outbox, int64_t count,
                         struct task_progress progress) {
    for (int64_t finished = 0; finished < count;) {
        TRY(stopping_check(stopping));
        TRY(scheduler_advance(session->scheduler));
        finished = outbox->rows;
        grid_host_all_reduce(session->grid, GRID_DP, &finished, 1, MPI_INT64_T, MPI_SUM);
        show(progress, finished);
    }
    return OK;
}

status inference_decode(struct prediction *predictions, struct session *session,
                        struct stopping *stopping, const struct tokenizer *tokenizer,
                        const struct example *examples, int64_t count,
                        struct task_progress progress) {
    const int dp_size = grid_size(session->grid, GRID_DP);
    AUTO_FREE struct decode_job *jobs = memory_new((size_t)divide_up(count, dp_size), sizeof *jobs);
    size_t job_count = 0;
    for (int64_t i = grid_rank(session->grid, GRID_DP); i < count; i += dp_size)
        jobs[job_count++] = (struct decode_job){examples[i], progress.done + i};
    struct outbox outbox = {.tokenizer = tokenizer};
    scheduler_begin(session->scheduler, jobs, job_count, pack, &outbox);
    const status decoded = decode_all(session, stopping, &outbox, count, progress);
    if (decoded.code == STATUS_OK) deliver(predictions, progress.done, session->grid, &outbox);
    buffer_free(&outbox.packed);
    buffer_free(&outbox.text);
    return decoded;
}

void predictions_free(struct prediction *predictions, int64_t count) {
    for (struct prediction *p = predictions; p < predictions + count; p++) {
        for (int32_t i = 0; i < p->count; i++) free(p->candidates[i].text);
        free(p->candidates);
    }
    free(predictions);
}

int64_t inference_chunk_rows(const struct settings *settings, int dp_size) {
    return FILLS_PER_CHUNK * settings->decode.batch_size * dp_size;
}
