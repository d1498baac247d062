#include "run/session.h"

#include "backend/check.h"
#include "base/log.h"
#include "base/memory.h"
#include "grid/binding.h"
#include "grid/host_memory.h"

#include <inttypes.h>

enum { MOST_TOKENS = 1 << 28 }; /* In one batch or cache, whose indices are 32 bits wide. */

enum { FIRST_LOSS_SCALE = 1 << 16 };

static const enum sharding shardings[] = {[SHARD_AUTO] = SHARDING_NONE,
                                          [SHARD_NONE] = SHARDING_NONE,
                                          [SHARD_OPTIMIZER] = SHARDING_OPTIMIZER,
                                          [SHARD_PARAMETERS] = SHARDING_PARAMETERS};

static status refuse_model_ranks(const struct settings *settings, int ranks, int heads) {
    struct buffer choices = {0};
    for (int size = 1; size <= ranks && size <= heads; size++)
        if (ranks % size == 0) buffer_printf(&choices, "%s%d", size > 1 ? ", " : "", size);
    const int64_t model = settings->grid.model;
    const bool divides = ranks % model == 0;
    const status refused = settings_refuse(
        settings, "grid.model",
        "grid.model = %" PRId64 " %s %d %s.\nChoose from %s, or leave it out.", model,
        divides ? "is more than the" : "does not divide the", divides ? heads : ranks,
        divides      ? "heads of this model"
        : ranks == 1 ? "rank of this job"
                     : "ranks of this job",
        choices.bytes);
    buffer_free(&choices);
    return refused;
}

status session_model_ranks(int *out, const struct settings *settings,
                           const struct architecture *architecture, int ranks) {
    const int64_t model = settings->grid.model == SETTING_UNSET ? 1 : settings->grid.model;
    if (ranks % model != 0 || model > architecture->heads)
        return refuse_model_ranks(settings, ranks, architecture->heads);
    *out = (int)model;
    return OK;
}

static status check_size(const struct settings *settings, const char *key, int64_t tokens) {
    if (tokens <= MOST_TOKENS) return OK;
    return settings_refuse(settings, key,
                           "this asks for up to %" PRId64
                           " tokens at once, and the limit is %d. Lower %s.",
                           tokens, MOST_TOKENS, key);
}

struct batch_bounds session_batch_of(const struct settings *settings, int64_t rows,
                                     struct lengths longest) {
    if (rows == 0) return (struct batch_bounds){0};
    const int64_t tokens = settings->train.batch_tokens;
    const int64_t asked =
        tokens == SETTING_UNSET ? settings->train.batch_size : max_of(1, tokens / longest.source);
    return (struct batch_bounds){.rows = min_of(asked, rows), .longest = longest};
}

static status plan_batches(struct batch_plan *plan, const struct session *session,
                           struct batch_bounds bounds) {
    const struct settings *settings = session->settings;
    if (bounds.tokens.source)
        TRY(check_size(settings, "train.batch_tokens",
                       max_of(bounds.tokens.source, bounds.tokens.target)));
    else
        TRY(check_size(settings, "train.batch_size",
                       bounds.rows * max_of(bounds.longest.source, bounds.longest.target)));
    const int replicas = grid_size(session->grid, GRID_DATA);
    const int micro_count =
        (int)min_of(max_of(settings->train.accumulate, 1), divide_up(bounds.rows, replicas));
    *plan = (struct batch_plan){
        .rows = bounds.rows,
        .replicas = replicas,
        .replica = grid_rank(session->grid, GRID_DATA),
        .micro_count = micro_count,
        .tokens = batch_tokens_needed(bounds, replicas * micro_count),
        .cost = model_row_cost(&session->params->architecture),
        .start_id = session->params->architecture.start_id,
    };
    return OK;
}

static status plan_decoding(struct decoder_plan *out, const struct session *session,
                            const struct tokenizer *tokenizer, struct session_plan plan) {
    const struct settings *settings = session->settings;
    const int64_t rows = divide_up(plan.decoded_rows, grid_size(session->grid, GRID_DATA));
    *out = (struct decoder_plan){
        .rules = search_rules_of(settings, session->params->architecture.start_id,
                                 tokenizer_end_id(tokenizer)),
        .slots = (int32_t)max_of(1, min_of(settings->decode.batch_size, rows)),
        .longest_source = plan.decoding,
        .id_limit = tokenizer_size(tokenizer),
    };
    return check_size(settings, "decode.batch_size",
                      (int64_t)out->slots * out->rules.lanes *
                          max_of(out->rules.max_tokens, plan.decoding));
}

static status create_training(struct session *session, struct batch_bounds bounds) {
    struct batch_plan batches;
    TRY(plan_batches(&batches, session, bounds));
    session->training_batches = batcher_create(&batches, session->backend);
    const struct model_plan plan = {batches.tokens, min_of(bounds.rows, batches.tokens.source),
                                    true, session->settings->grid.recompute == RECOMPUTE_LAYERS};
    session->trainer = model_create(session->params, session->grid, session->backend, plan);
    session->loss_scale = session->backend->compute == DTYPE_F16 ? FIRST_LOSS_SCALE : 1;
    session->optimizer = optimizer_create(session->settings, session->params, session->grid);
    return OK;
}

static status create_reading(struct session *session, const struct tokenizer *tokenizer,
                             struct session_plan plan) {
    struct batch_plan batches = {0};
    struct decoder_plan decoding = {0};
    if (plan.measuring.rows) TRY(plan_batches(&batches, session, plan.measuring));
    if (plan.decoding) TRY(plan_decoding(&decoding, session, tokenizer, plan));
    const struct lengths tokens = lengths_max(batches.tokens, decoder_tokens_needed(&decoding));
    const struct model_plan reading = {tokens, .rows = max_of(batches.rows, decoding.slots)};
    session->reader = model_create(session->params, session->grid, session->backend, reading);
    if (plan.decoding) session->decoder = decoder_create(session->reader, &decoding);
    if (plan.measuring.rows) {
        session->measured_rows = plan.measuring.rows;
        session->measuring_batches = batcher_create(&batches, session->backend);
        session->host_losses =
            tensor_of(NULL, session->backend->wide, batches.tokens.target, LOSS_COUNT);
    }
    return OK;
}

static void lay_out_training(struct session *session, struct arenas *arenas) {
    params_lay_out_grads(session->params, &arenas->kept);
    optimizer_lay_out(session->optimizer, &arenas->kept, &arenas->pinned);
    batcher_lay_out(session->training_batches, &arenas->kept, &arenas->pinned);
    session->totals = arena_tensor(&arenas->kept, DTYPE_F64, 1, TOTAL_COUNT);
    session->host_totals = arena_tensor(&arenas->pinned, DTYPE_F64, 1, TOTAL_COUNT);
    model_lay_out(session->trainer, arenas);
}

static void lay_out_reading(struct session *session, struct arenas *arenas) {
    const tensor losses = session->host_losses;
    model_lay_out(session->reader, arenas);
    if (session->decoder) decoder_lay_out(session->decoder, arenas);
    if (!session->measuring_batches) return;
    batcher_lay_out(session->measuring_batches, &arenas->work, &arenas->pinned);
    session->host_losses = arena_tensor(&arenas->pinned, losses.type, losses.rows, losses.cols);
}

/* Runs twice: to count, and then in real memory. */
static void lay_out(struct session *session) {
    struct arenas *arenas = &session->arenas;
    arenas->kept.used = arenas->work.used = arenas->pinned.used = 0;
    params_lay_out_values(session->params, session->backend, &arenas->kept);
    if (session->trainer) lay_out_training(session, arenas);
    const size_t for_training = arenas->work.used;
    arenas->work.used = 0;
    if (session->reader) lay_out_reading(session, arenas);
    if (arenas->work.used < for_training) arenas->work.used = for_training;
}

static struct workload workload_of(const struct session *session, struct session_plan plan) {
    const struct settings *settings = session->settings;
    const struct lengths decoded = {plan.decoding,
                                    plan.decoding ? (int32_t)settings->decode.max_tokens : 0};
    const struct lengths longest =
        lengths_max(lengths_max(plan.training.longest, plan.measuring.longest), decoded);
    const int64_t rows = max_of(max_of(plan.training.rows, plan.measuring.rows),
                                plan.decoding ? settings->decode.batch_size : 0);
    struct workload workload = {.longest = max_of(max_of(longest.source, longest.target),
                                                  session->backend->token_multiple)};
    if (session->trainer) model_add_workload(session->trainer, &workload);
    if (session->reader) model_add_workload(session->reader, &workload);
    workload.sequences = min_of(rows, workload.tokens) + 1; /* With the filler. */
    return workload;
}

static status take(struct session *session, struct arena *arena, bool pinned, const char *purpose) {
    void *memory = NULL;
    TRY(backend_allocate(session->backend, &memory, arena->used, pinned, purpose));
    arena->memory = memory;
    return OK;
}

/* The kernel lends more memory than there is, and later kills the job without a word. Room for
 * activations that is never filled costs nothing, so too much of that is only a risk. */
static status check_host_memory(const struct session *session) {
    if (session->backend->request.kind == BACKEND_CUDA) return OK;
    const struct arenas *arenas = &session->arenas;
    double bytes[] = {(double)arenas->kept.used, (double)(arenas->work.used + arenas->pinned.used)};
    grid_reduce(session->grid, GRID_NODE, bytes, COUNT_OF(bytes), MPI_DOUBLE, MPI_SUM);
    const double certain = bytes[0], at_most = bytes[0] + bytes[1], limit = host_memory_limit();
    if (certain > limit)
        return fail(STATUS_BAD_INPUT,
                    "the ranks of one node need %s for the model%s, but may use only %s of memory."
                    "\nRaise grid.model so that more ranks share one copy, run fewer ranks on a "
                    "node, or ask for more memory.",
                    human_bytes(certain).text, session->trainer ? " and its training state" : "",
                    human_bytes(limit).text);
    if (at_most > limit)
        log_warning("with rows of the greatest length, this node's ranks would need %s, but may "
                    "use only %s of memory. If the job is killed, raise train.accumulate or lower "
                    "decode.batch_size.",
                    human_bytes(at_most).text, human_bytes(limit).text);
    return OK;
}

static status take_memory(struct session *session, struct session_plan plan) {
    struct arenas *arenas = &session->arenas;
    const struct workload workload = workload_of(session, plan);
    lay_out(session);
    TRY(check_host_memory(session));
    TRY(take(session, &arenas->kept, false,
             "this rank's share of the model and its training state"));
    TRY(take(session, &arenas->work, false, "one micro-batch's activations, or decoding"));
    TRY(take(session, &arenas->pinned, true, "staging for batches"));
    TRY(backend_reserve(session->backend, &workload));
    lay_out(session);
    OP(session->backend, zero,
       arena_taken_since(&arenas->kept, (struct arena){arenas->kept.memory, 0}, DTYPE_F32));
    if (session->trainer) model_prepare(session->trainer);
    if (session->reader) model_prepare(session->reader);
    return OK;
}

status session_connect(struct session *session, struct grid *grid, struct settings *settings,
                       const struct architecture *architecture) {
    *session = (struct session){.grid = grid, .settings = settings};
    int model_ranks = 1;
    TRY(session_model_ranks(&model_ranks, settings, architecture, grid_size(grid, GRID_ALL)));
    grid_arrange(grid, model_ranks);
    if (settings->grid.model == SETTING_UNSET) settings_note(settings, "grid.model", "1");
    if (settings->train.accumulate == SETTING_UNSET)
        settings_note(settings, "train.accumulate", "1");
    TRY(binding_open(&session->backend, grid, settings));
    if (session->backend->request.kind != BACKEND_CUDA) return OK;
    const status checked = check_ops(session->backend, CHECK_QUICK, NULL, NULL, NULL);
    return grid_agree(grid, status_within(checked,
                                          "rank %d's GPU fails its start-up check (run "
                                          "`t5mpi selftest` for details)",
                                          grid_rank(grid, GRID_ALL)));
}

status session_open(struct session *session, struct grid *grid, struct settings *settings,
                    const struct source *source, struct session_plan plan) {
    if (!session->backend) TRY(session_connect(session, grid, settings, &source->architecture));
    const struct placement placement = {grid_size(grid, GRID_MODEL), grid_rank(grid, GRID_MODEL),
                                        grid_size(grid, GRID_DATA), grid_rank(grid, GRID_DATA),
                                        shardings[settings->grid.shard]};
    session->params = params_create(&source->architecture, &source->tuning, placement);
    if (plan.training.rows) TRY(create_training(session, plan.training));
    if (plan.measuring.rows || plan.decoding) TRY(create_reading(session, source->tokenizer, plan));
    TRY(grid_agree(grid, take_memory(session, plan)));
    log_info("Memory per rank: %s for the model%s, %s for activations.",
             human_bytes((double)session->arenas.kept.used).text,
             session->trainer ? " and its training state" : "",
             human_bytes((double)session->arenas.work.used).text);
    TRY(grid_agree_patiently(grid, weights_load(source->weights, session->params)));
    traffic_refresh(session->params, grid);
    return grid_finish(grid);
}

void session_close(struct session *session) {
    if (!session->grid) return;
    decoder_destroy(session->decoder);
    batcher_destroy(session->measuring_batches);
    model_destroy(session->reader);
    optimizer_destroy(session->optimizer);
    batcher_destroy(session->training_batches);
    model_destroy(session->trainer);
    params_destroy(session->params);
    if (session->backend) {
        grid_join(session->grid);
        backend_finish(session->backend);
        backend_release(session->backend, session->arenas.kept.memory, false);
        backend_release(session->backend, session->arenas.work.memory, false);
        backend_release(session->backend, session->arenas.pinned.memory, true);
    }
    binding_close(session->backend, session->grid);
    *session = (struct session){0};
}

size_t session_peak_bytes(const struct session *session) {
    if (session->backend->request.kind != BACKEND_CUDA) return memory_peak();
    return session->arenas.kept.used + session->arenas.work.used + session->backend->scratch_bytes;
}
