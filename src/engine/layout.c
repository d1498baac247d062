#include "engine/layout.h"

static struct batch_plan plan_batches(const struct session *session, struct batch_bounds bounds,
                                      int accumulate) {
    const struct params *params = session->params;
    const int replicas = params->placement.dp_size;
    const int micro_count = (int)min_of(accumulate, divide_up(bounds.rows, replicas));
    return (struct batch_plan){
        .rows = bounds.rows,
        .replicas = replicas,
        .replica = params->placement.dp_rank,
        .micro_count = micro_count,
        .tokens = batch_tokens_needed(bounds, replicas * micro_count),
        .start_id = params->architecture.start_id,
    };
}

static struct scheduler_plan plan_decoding(const struct session *session,
                                           const struct tokenizer *tokenizer,
                                           struct requirements requirements) {
    const struct settings *settings = session->settings;
    const int64_t rows = divide_up(requirements.decoded_rows, session->params->placement.dp_size);
    return (struct scheduler_plan){
        .rules = search_rules_of(settings, session->params->architecture.start_id,
                                 tokenizer_end_id(tokenizer)),
        .slots = (int32_t)max_of(1, min_of(settings->decode.batch_size, rows)),
        .longest_source = requirements.decoding,
        .id_limit = tokenizer_size(tokenizer),
    };
}

static void create_training(struct session *session, struct batch_bounds bounds,
                            struct parallel_config parallel_config) {
    struct batch_plan batches = plan_batches(session, bounds, parallel_config.accumulate);
    const struct model_plan plan = {batches.tokens, min_of(bounds.rows, batches.tokens.source),
                                    true, parallel_config.recomputes};
    session->train_model = model_create(session->params, session->grid, session->backend, plan);
    batches.cost = model_row_cost(session->train_model);
    session->training_batches = batcher_create(&batches, session->backend);
    session->optimizer = optimizer_create(session->settings, session->params, session->grid);
}

static void create_inference(struct session *session, const struct tokenizer *tokenizer,
                             struct requirements requirements, int accumulate) {
    struct batch_plan batches = {0};
    struct scheduler_plan decoding = {0};
    if (requirements.evaluating.rows)
        batches = plan_batches(session, requirements.evaluating, accumulate);
    if (requirements.decoding) decoding = plan_decoding(session, tokenizer, requirements);
    const struct lengths tokens = lengths_max(batches.tokens, scheduler_tokens_needed(&decoding));
    const struct model_plan reading = {tokens, .rows = max_of(batches.rows, decoding.slots)};
    session->eval_model = model_create(session->params, session->grid, session->backend, reading);
    if (requirements.decoding)
        session->scheduler = scheduler_create(session->eval_model, &decoding);
    if (requirements.evaluating.rows) {
        session->eval_rows = requirements.evaluating.rows;
        batches.cost = model_row_cost(session->eval_model);
        session->eval_batches = batcher_create(&batches, session->backend);
        session->host_losses =
            tensor_of(NULL, session->backend->accum, batches.tokens.target, LOSS_COUNT);
    }
}

static struct workload workload_of(const struct session *session,
                                   struct requirements requirements) {
    const struct settings *settings = session->settings;
    const struct lengths decoded = {
        requirements.decoding, requirements.decoding ? (int32_t)settings->decode.max_tokens : 0};
    const struct lengths longest = lengths_max(
        lengths_max(requirements.training.longest, requirements.evaluating.longest), decoded);
    const int64_t rows = max_of(max_of(requirements.training.rows, requirements.evaluating.rows),
                                requirements.decoding ? settings->decode.batch_size : 0);
    struct workload workload = {.longest = max_of(max_of(longest.source, longest.target),
                                                  session->backend->token_multiple)};
    if (session->train_model) model_add_workload(session->train_model, &workload);
    if (session->eval_model) model_add_workload(session->eval_model, &workload);
    workload.sequences = min_of(rows, workload.tokens) + 1; /* With the filler. */
    return workload;
}

void layout_create(struct session *session, const struct model_source *source,
                   struct requirements requirements, struct parallel_config parallel_config) {
    const int rank = session->grid ? grid_rank(session->grid, GRID_ALL) : 0;
    const struct placement placement = {parallel_config.model, rank % parallel_config.model,
                                        parallel_config.data, rank / parallel_config.model,
                                        parallel_config.sharding};
    session->params = params_create(&source->architecture, &source->tuning, placement);
    if (!requirements.training.rows && !requirements.saves) params_forgo_masters(session->params);
    if (requirements.training.rows)
        create_training(session, requirements.training, parallel_config);
    if (requirements.evaluating.rows || requirements.decoding)
        create_inference(session, source->tokenizer, requirements, parallel_config.accumulate);
    session->workload = workload_of(session, requirements);
}

static void place_training(struct session *session, struct arenas *arenas, int64_t *bytes) {
    const size_t before_grads = arenas->kept.used;
    params_lay_out_grads(session->params, &arenas->kept);
    const size_t before_state = arenas->kept.used;
    optimizer_lay_out(session->optimizer, &arenas->kept, &arenas->pinned);
    bytes[MEMORY_GRADIENTS] = (int64_t)(before_state - before_grads);
    bytes[MEMORY_OPTIMIZER] = (int64_t)(arenas->kept.used - before_state);

    batcher_lay_out(session->training_batches, &arenas->kept, &arenas->pinned);
    session->totals = arena_tensor(&arenas->kept, DTYPE_F64, 1, TOTAL_COUNT);
    session->host_totals = arena_tensor(&arenas->pinned, DTYPE_F64, 1, TOTAL_COUNT);
    model_lay_out(session->train_model, arenas);
    bytes[MEMORY_ACTIVATIONS] = (int64_t)arenas->work.used;
}

static void place_inference(struct session *session, struct arenas *arenas, int64_t *bytes) {
    arenas->work.used = 0;
    model_lay_out(session->eval_model, arenas);
    if (session->scheduler) scheduler_lay_out(session->scheduler, arenas);
    if (session->eval_batches) {
        const tensor losses = session->host_losses;
        batcher_lay_out(session->eval_batches, &arenas->work, &arenas->pinned);
        session->host_losses = arena_tensor(&arenas->pinned, losses.type, losses.rows, losses.cols);
    }
    const enum memory_kind kind = session->scheduler ? MEMORY_DECODING : MEMORY_ACTIVATIONS;
    bytes[kind] = max_of(bytes[kind], (int64_t)arenas->work.used);
}

struct footprint layout_place(struct session *session) {
    struct backend *backend = session->backend;
    struct arenas *arenas = &session->arenas;
    struct footprint footprint = {0};
    int64_t *bytes = footprint.bytes;
    arenas->kept.used = arenas->work.used = arenas->pinned.used = 0;
    params_lay_out_values(session->params, backend, &arenas->kept);
    bytes[MEMORY_WEIGHTS] = (int64_t)arenas->kept.used;
    if (session->train_model) place_training(session, arenas, bytes);
    if (session->eval_model) place_inference(session, arenas, bytes);
    const int64_t work = max_of(bytes[MEMORY_ACTIVATIONS], bytes[MEMORY_DECODING]);
    arenas->work.used = (size_t)work;

    const size_t pinned = backend->request.kind == BACKEND_CUDA ? 0 : arenas->pinned.used;
    footprint.total = work + (int64_t)(arenas->kept.used + pinned +
                                       backend->ops->scratch_bytes(backend, &session->workload));
    bytes[MEMORY_SCRATCH] = footprint.total - work - bytes[MEMORY_WEIGHTS] -
                            bytes[MEMORY_GRADIENTS] - bytes[MEMORY_OPTIMIZER];
    return footprint;
}

void layout_destroy(struct session *session) {
    scheduler_destroy(session->scheduler);
    batcher_destroy(session->eval_batches);
    model_destroy(session->eval_model);
    optimizer_destroy(session->optimizer);
    batcher_destroy(session->training_batches);
    model_destroy(session->train_model);
    params_destroy(session->params);
}
