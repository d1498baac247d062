#include "infer/inference.h"

#include "base/auto.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/stop.h"
#include "grid/replicas.h"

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

/* A replica that has work never waits for the others: it only looks whether a round is over. */
status inference_run(struct session *session, struct stopping *stopping, inference_step *step,
                     void *context, int64_t count, struct task_progress progress) {
    struct grid *grid = session->grid;
    const bool keeps_step = dp_is_fully_sharded(session->params);
    struct tally_round round = {0};
    int64_t finished = 0;
    status mine = OK;
    replicas_run_free(grid, !keeps_step);
    for (;;) {
        if (mine.code == STATUS_OK) mine = grid_agree(grid, stop_check());
        const struct tally tally = {finished, finished < count, mine.code != STATUS_OK};
        const bool works = !tally.halted && tally.busy;
        if (replicas_tally(grid, &round, tally, keeps_step || !works)) {
            stopping_note_check(stopping);
            show(progress, round.sum.finished);
            if (round.sum.halted || !round.sum.busy) break;
        }
        if (works || keeps_step) mine = step(context, &finished);
    }
    replicas_run_free(grid, false);
    const bool has_own_failure = mine.code != STATUS_STOPPED && mine.message[0];
    TRY(grid_agree(grid, has_own_failure ? mine : OK));
    return round.sum.busy ? stopping_agree(stopping) : OK;
}

/* ---- Losses ---- */

struct batching {
    struct session *session;
    inference_pass *pass;
    void *context;
    const struct example *examples;
    int64_t count;
};

/* As many rows as a micro-batch has room for. */
static int64_t next_count(const struct batching *batching, int64_t first) {
    const struct batch_plan *plan = &batching->session->eval_plan;
    const int64_t most = min_of(plan->rows, batching->count - first);
    int64_t count = 0;
    for (int64_t tokens = 0; count < most; count++)
        if ((tokens += batching->examples[first + count].source_length) > plan->tokens.source)
            break;
    return count;
}

static status pass_over_next_batch(void *context, int64_t *finished) {
    const struct batching *batching = context;
    const struct session *session = batching->session;
    const int64_t first = *finished;
    const int64_t count = next_count(batching, first);
    const struct batch *batch =
        batcher_build(session->eval_batches, count ? batching->examples + first : NULL, count);
    TRY(batching->pass(batching->context, batch->micros, first));
    *finished += count;
    return OK;
}

status inference_run_batches(struct session *session, struct stopping *stopping,
                             inference_pass *pass, void *context, const struct example *examples,
                             int64_t count, struct task_progress progress) {
    struct batching batching = {session, pass, context, examples, count};
    return inference_run(session, stopping, pass_over_next_batch, &batching, count, progress);
}

status inference_sum_losses(double *losses, struct session *session,
                            const struct micro_batch *micro, tensor token_losses) {
    const int32_t *offsets = micro->target.sequences.host_offsets;
    const tensor on_device = tensor_rows(token_losses, 0, offsets[micro->row_count]);
    OP(session->backend, download, session->host_losses.data, on_device.data,
       tensor_bytes(on_device));
    TRY(grid_finish(session->grid));
    for (int32_t i = 0; i < micro->row_count; i++) {
        losses[i] = 0;
        for (int32_t token = offsets[i]; token < offsets[i + 1]; token++)
            losses[i] += tensor_get(session->host_losses, token, LOSS_CROSS_ENTROPY);
    }
    return OK;
}

struct scoring {
    struct session *session;
    double *losses;
};

static status evaluate_micro_batch(void *context, const struct micro_batch *micro, int64_t first) {
    const struct scoring *scoring = context;
    return inference_sum_losses(scoring->losses + first, scoring->session, micro,
                                model_evaluate(scoring->session->eval_model, micro));
}

status inference_losses_own(double *losses, struct session *session, struct stopping *stopping,
                            const struct example *examples, int64_t count,
                            struct task_progress progress) {
    return inference_run_batches(session, stopping, evaluate_micro_batch,
                                 &(struct scoring){session, losses}, examples, count, progress);
}

/* ---- Decoding ---- */

/* Number `own` of this replica's rows, among those of all. */
static int64_t index_of(const struct grid *grid, int64_t own) {
    return own * grid_size(grid, GRID_DP) + grid_rank(grid, GRID_DP);
}

static int64_t own_count(const struct grid *grid, int64_t all) {
    return (all + grid_size(grid, GRID_DP) - 1 - grid_rank(grid, GRID_DP)) /
           grid_size(grid, GRID_DP);
}

void candidate_fields(struct field *fields, const struct candidate *candidate) {
    fields[0] = (struct field){"prediction", FIELD_TEXT, .text = candidate->text};
    fields[1] = (struct field){"log_probability", FIELD_REAL, .real = candidate->log_probability};
    fields[2] = (struct field){"tokens", FIELD_INTEGER, .integer = candidate->tokens};
    fields[3] = (struct field){"truncated", FIELD_BOOL, .integer = candidate->truncated};
}

struct decoding {
    struct session *session;
    const struct tokenizer *tokenizer;
    struct prediction *predictions;
    struct prefill_hook hook;
    const struct decode_job *end_of_jobs;
    int64_t first_row, finished;
};

static void take_hypotheses(void *context, const struct decode_job *job,
                            const struct hypothesis *hypotheses, int32_t count) {
    struct decoding *decoding = context;
    struct candidate *candidates = memory_new((size_t)count, sizeof *candidates);
    AUTO(buffer_free) struct buffer text = {0};
    for (int32_t i = 0; i < count; i++) {
        const struct hypothesis *h = &hypotheses[i];
        buffer_clear(&text);
        tokenizer_decode(decoding->tokenizer, &text, h->ids, (size_t)h->length);
        candidates[i] = (struct candidate){string_copy(buffer_text(&text)), h->log_probability,
                                           h->score, h->length, h->truncated};
    }
    const int replicas = grid_size(decoding->session->grid, GRID_DP);
    decoding->predictions[(job->row - decoding->first_row) / replicas] =
        (struct prediction){candidates, count};
    decoding->finished++;
}

static status advance(void *context, int64_t *finished) {
    const struct decoding *decoding = context;
    struct scheduler *scheduler = decoding->session->scheduler;
    const size_t waiting = scheduler_waiting(scheduler);
    TRY(scheduler_advance(scheduler));
    *finished = decoding->finished;
    const size_t encoded = waiting - scheduler_waiting(scheduler);
    if (!encoded || !decoding->hook.call) return OK;
    return decoding->hook.call(decoding->hook.context, decoding->end_of_jobs - waiting, encoded);
}

static status decode(struct decoding decoding, struct stopping *stopping,
                     const struct example *examples, int64_t count, struct task_progress progress) {
    struct session *session = decoding.session;
    AUTO_FREE struct decode_job *jobs = memory_new((size_t)count, sizeof *jobs);
    for (int64_t i = 0; i < count; i++)
        jobs[i] = (struct decode_job){examples[i], progress.done + index_of(session->grid, i)};
    decoding.end_of_jobs = jobs + count;
    decoding.first_row = progress.done;
    scheduler_begin(session->scheduler, jobs, (size_t)count, take_hypotheses, &decoding);
    return inference_run(session, stopping, advance, &decoding, count, progress);
}

status inference_decode_own(struct prediction *predictions, struct session *session,
                            struct stopping *stopping, const struct tokenizer *tokenizer,
                            const struct example *examples, int64_t count,
                            struct task_progress progress) {
    return decode((struct decoding){session, tokenizer, .predictions = predictions}, stopping,
                  examples, count, progress);
}

/* On the way to the leader, each of these is followed by its text. */
struct packed_candidate {
    int64_t index;
    int32_t rank, count;
    size_t text_size;
    struct candidate candidate;
};

static void gather_predictions(struct prediction *predictions, const struct grid *grid,
                               const struct prediction *own, int64_t count) {
    if (grid_rank(grid, GRID_TP) != 0) return;
    AUTO(buffer_free) struct buffer mine = {0}, all = {0};
    struct packed_candidate packed;
    for (int64_t i = 0; i < count; i++) {
        for (int32_t rank = 0; rank < own[i].count; rank++) {
            const struct candidate *candidate = &own[i].candidates[rank];
            packed = (struct packed_candidate){index_of(grid, i), rank, own[i].count,
                                               strlen(candidate->text) + 1, *candidate};
            buffer_append(&mine, &packed, sizeof packed);
            buffer_append(&mine, candidate->text, packed.text_size);
        }
    }
    grid_host_gather(grid, GRID_DP, &all, mine.bytes, mine.size);
    for (size_t at = 0; at < all.size; at += sizeof packed + packed.text_size) {
        memcpy(&packed, all.bytes + at, sizeof packed);
        struct prediction *prediction = &predictions[packed.index];
        if (packed.rank == 0)
            *prediction = (struct prediction){
                memory_new((size_t)packed.count, sizeof(struct candidate)), packed.count};
        packed.candidate.text = string_copy(all.bytes + at + sizeof packed);
        prediction->candidates[packed.rank] = packed.candidate;
    }
}

status inference_decode(struct prediction *predictions, struct session *session,
                        struct stopping *stopping, const struct tokenizer *tokenizer,
                        const struct example *examples, int64_t count,
                        struct task_progress progress, struct prefill_hook hook) {
    const int64_t mine = own_count(session->grid, count);
    AUTO_FREE struct example *own_examples = memory_new((size_t)mine, sizeof *own_examples);
    for (int64_t i = 0; i < mine; i++) own_examples[i] = examples[index_of(session->grid, i)];
    struct prediction *own = memory_new((size_t)mine, sizeof *own);
    const status decoded = decode((struct decoding){session, tokenizer, own, .hook = hook},
                                  stopping, own_examples, mine, progress);
    if (decoded.code == STATUS_OK) gather_predictions(predictions, session->grid, own, mine);
    predictions_free(own, mine);
    return decoded;
}

void predictions_free(struct prediction *predictions, int64_t count) {
    for (struct prediction *p = predictions; p < predictions + count; p++) {
        for (int32_t i = 0; i < p->count; i++) free(p->candidates[i].text);
        free(p->candidates);
    }
    free(predictions);
}

struct batch_bounds inference_batch_of(const struct settings *settings, int ranks, int64_t rows,
                                       struct lengths longest) {
    const int64_t replicas = divide_up(ranks, max_of(settings->grid.model, 1));
    return (struct batch_bounds){.rows = min_of(settings->decode.batch_size * replicas, rows),
                                 .longest = longest};
}

int64_t inference_chunk_rows(const struct settings *settings, int dp_size) {
    return FILLS_PER_CHUNK * settings->decode.batch_size * dp_size;
}
