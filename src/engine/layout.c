#include "engine/layout.h"

#include "base/random.h"
#include "engine/contrastive.h"
#include "model/parameters.h"

/* Self-attention that also sees the source needs a source for each target. */
static bool targets_can_share_source(const struct params *params) {
    for (size_t i = 0; i < params->layers.count; i++)
        if (params->layers.items[i].sees_source) return false;
    return true;
}

static struct batch_plan plan_batches(const struct session *session, struct batch_bounds bounds,
                                      struct row_cost cost) {
    const struct params *params = session->params;
    const int replicas = params->position.dp_size;
    const int micro_count =
        (int)min_of(session->plan.parallel_config.accumulate, divide_up(bounds.rows, replicas));
    return (struct batch_plan){
        .rows = bounds.rows,
        .replicas = replicas,
        .replica = params->position.dp_rank,
        .micro_count = micro_count,
        .tokens = batch_tokens_needed(bounds, replicas * micro_count),
        .cost = cost,
        .start_id = params->architecture.start_id,
        .global_block_size = architecture_global_block_size(&params->architecture),
        .pools = params->architecture.embedder.pooling_count > 0,
        .further_targets =
            bounds.is_contrastive || targets_can_share_source(params) ? bounds.further_targets : 0,
        .is_contrastive = bounds.is_contrastive,
        .unpooled =
            params->architecture.embedder.skips_prompt ? bounds.prompts : (struct lengths){0},
    };
}

/* Outside training, a replica has rows of its own, and takes a micro-batch of them at a time. */
static struct batch_plan plan_own_batches(const struct session *session,
                                          struct batch_bounds bounds) {
    struct batch_plan plan = plan_batches(session, bounds, session->plan.costs.evaluation);
    if (bounds.is_contrastive) return plan; /* Its loss is of the whole batch. */
    const int64_t bins = (int64_t)plan.replicas * plan.micro_count;
    plan.rows = divide_up(plan.rows, bins);
    if (bounds.tokens.source) /* No room is needed for dealing. */
        plan.tokens.source = (int32_t)max_of(bounds.longest.source, bounds.tokens.source / bins);
    plan.masks_padding = bounds.masks_padding;
    plan.replicas = plan.micro_count = 1;
    plan.replica = 0;
    return plan;
}

struct search_rules layout_search_rules(const struct settings *settings, int32_t start_id,
                                        int32_t end_id) {
    const bool samples = settings->decode.sample;
    const struct model_decoding *own = &settings->decode.of_model;
    return (struct search_rules){
        .beams = (int32_t)(samples ? settings->decode.candidates : settings->decode.beams),
        .candidates = (int32_t)settings->decode.candidates,
        .min_tokens = (int32_t)settings->decode.min_tokens,
        .max_tokens = (int32_t)settings->decode.max_tokens,
        .no_repeat_ngram = (int32_t)settings->decode.no_repeat_ngram,
        .top_k = (int32_t)settings->decode.top_k,
        .start_id = start_id,
        .end_id = end_id,
        .length_penalty = settings->decode.length_penalty,
        .repetition_penalty = settings->decode.repetition_penalty,
        .temperature = settings->decode.temperature,
        .top_p = settings->decode.top_p,
        .samples = samples,
        .stops_early = own->stops_early,
        .never_stops_early = own->never_stops_early,
        .first_id = own->first_id.count ? (int32_t)own->first_id.items[0] : -1,
        .bad_words = {own->bad_words.items, own->bad_words.count},
        .key = random_bits((uint64_t)settings->run.seed, RANDOM_SAMPLE),
    };
}

static void create_training(struct session *session, struct batch_bounds bounds) {
    const struct model_options options = {true, session->plan.parallel_config.recomputes,
                                          &session->scales};
    session->train_model = model_create(session->params, session->grid, session->backend, options);
    session->training_plan = plan_batches(session, bounds, session->plan.costs.training);
    session->training_batches = batcher_create(&session->training_plan, session->backend);
    session->optimizer =
        optimizer_create(&session->settings->optimizer, session->params, session->grid);
    session->fp8 = fp8_create(session->params, session->backend);
}

static void create_scheduler(struct session *session, const struct tokenizer *tokenizer,
                             struct requirements requirements) {
    const struct settings *settings = session->settings;
    const struct params *params = session->params;
    const int64_t rows = divide_up(requirements.decoded_rows, params->position.dp_size);
    struct scheduler_plan plan = {
        .rules = layout_search_rules(settings, params->architecture.start_id,
                                     tokenizer_end_id(tokenizer)),
        .slots = (int32_t)max_of(1, min_of(settings->decode.batch_size, rows)),
        .longest_source = requirements.decoding,
        .id_limit = tokenizer_size(tokenizer),
    };
    const struct end_ids *ends = &params->architecture.more_end_ids;
    struct end_ids *more = &plan.rules.more_end_ids;
    for (const int32_t *id = ends->ids; id < ends->ids + ends->count; id++)
        if (*id != plan.rules.end_id && *id < plan.id_limit) more->ids[more->count++] = *id;
    /* Beams already share one read of their keys and values. */
    if (plan.rules.beams == 1)
        plan.absorbs_from = model_absorbs_from(session->eval_model, plan.slots);
    session->scheduler =
        scheduler_create(session->eval_model, params, session->grid, session->backend, &plan);
}

void layout_create(struct session *session, const struct model_source *source,
                   struct requirements requirements) {
    const struct grid *grid = session->grid;
    const struct grid_position position = {grid_size(grid, GRID_TP),
                                           grid_rank(grid, GRID_TP),
                                           grid_size(grid, GRID_DP),
                                           grid_rank(grid, GRID_DP),
                                           session->plan.parallel_config.sharding,
                                           session->plan.parallel_config.is_sequence_parallel};
    session->params = params_create(&source->architecture, &source->tuning, position);
    session->params->narrows_grads =
        session->settings->grid.reduce_precision == REDUCE_IN_BF16 && position.dp_size > 1;
    session->scales = fp16_scales_for(session->backend);
    if (!requirements.training.rows && !requirements.saves) params_forgo_masters(session->params);
    if (requirements.training.rows) create_training(session, requirements.training);
    if (!requirements.evaluating.rows && !requirements.decoding) return;

    const struct model_options options = {.scales = &session->scales};
    session->eval_model = model_create(session->params, session->grid, session->backend, options);
    if (requirements.decoding) create_scheduler(session, source->tokenizer, requirements);
    if (!requirements.evaluating.rows) return;
    session->eval_plan = plan_own_batches(session, requirements.evaluating);
    session->eval_plan.is_forward_only = true;
    session->eval_batches = batcher_create(&session->eval_plan, session->backend);
}

static void place_training(struct session *session, struct arenas *arenas, int64_t *bytes) {
    const size_t before_grads = arenas->persistent.used;
    params_lay_out_grads(session->params, &arenas->persistent);
    const size_t before_state = arenas->persistent.used;
    optimizer_lay_out(session->optimizer, &arenas->persistent, &arenas->pinned);
    bytes[MEMORY_GRADIENTS] = (int64_t)(before_state - before_grads);
    bytes[MEMORY_OPTIMIZER] = (int64_t)(arenas->persistent.used - before_state);

    batcher_lay_out(session->training_batches, &arenas->persistent, &arenas->pinned);
    session->totals = arena_tensor(&arenas->persistent, DTYPE_F64, 1, TOTAL_COUNT);
    session->host_totals = arena_tensor(&arenas->pinned, DTYPE_F64, 1, TOTAL_COUNT);
    fp8_lay_out(session->fp8, &arenas->persistent, &arenas->pinned);
    model_lay_out(session->train_model, arenas, session->plan.needs.training);
    if (session->training_plan.is_contrastive)
        session->training_vectors =
            contrastive_lay_out(session, &arenas->work, &session->training_plan, true);
    bytes[MEMORY_ACTIVATIONS] = (int64_t)arenas->work.used;
}

static tensor take_host_vectors(const struct session *session, struct arena *pinned) {
    const struct batch_plan *plan = &session->eval_plan;
    const int32_t width = architecture_vector_width(&session->params->architecture);
    if (!plan->pools)
        return arena_tensor(pinned, session->backend->compute, plan->tokens.source, width);
    return arena_tensor(pinned, session->backend->accum, min_of(plan->rows, plan->tokens.source),
                        width);
}

static void place_inference(struct session *session, struct arenas *arenas, int64_t *bytes) {
    arenas->work.used = 0;
    model_lay_out(session->eval_model, arenas, session->plan.needs.inference);
    if (session->scheduler) scheduler_lay_out(session->scheduler, arenas);
    if (session->eval_batches) {
        batcher_lay_out(session->eval_batches, &arenas->work, &arenas->pinned);
        session->host_losses = arena_tensor(&arenas->pinned, session->backend->accum,
                                            session->eval_plan.tokens.target, LOSS_COUNT);
        if (session->eval_plan.is_contrastive) {
            session->eval_vectors =
                contrastive_lay_out(session, &arenas->work, &session->eval_plan, false);
            session->host_losses = arena_tensor(&arenas->pinned, DTYPE_F64, 1, LOSS_COUNT);
        } else if (session->params->architecture.is_encoder) {
            session->host_vectors = take_host_vectors(session, &arenas->pinned);
        }
    }
    const enum memory_kind kind = session->scheduler ? MEMORY_DECODING : MEMORY_ACTIVATIONS;
    bytes[kind] = max_of(bytes[kind], (int64_t)arenas->work.used);
}

struct footprint layout_place(struct session *session) {
    struct backend *backend = session->backend;
    struct arenas *arenas = &session->arenas;
    struct footprint footprint = {0};
    int64_t *bytes = footprint.bytes;
    arenas->persistent.used = arenas->work.used = arenas->pinned.used = 0;
    params_lay_out_values(session->params, backend, &arenas->persistent);
    bytes[MEMORY_WEIGHTS] = (int64_t)arenas->persistent.used;
    if (session->train_model) place_training(session, arenas, bytes);
    if (session->eval_model) place_inference(session, arenas, bytes);
    const int64_t work = max_of(bytes[MEMORY_ACTIVATIONS], bytes[MEMORY_DECODING]);
    arenas->work.used = (size_t)work;

    const size_t pinned = backend->request.kind == BACKEND_CUDA ? 0 : arenas->pinned.used;
    footprint.total =
        work + (int64_t)(arenas->persistent.used + pinned +
                         backend->ops->scratch_bytes(backend, &session->plan.needs.workload));
    bytes[MEMORY_SCRATCH] = footprint.total - work - bytes[MEMORY_WEIGHTS] -
                            bytes[MEMORY_GRADIENTS] - bytes[MEMORY_OPTIMIZER];
    return footprint;
}

void layout_destroy(struct session *session) {
    scheduler_destroy(session->scheduler);
    batcher_destroy(session->eval_batches);
    model_destroy(session->eval_model);
    fp8_destroy(session->fp8);
    optimizer_destroy(session->optimizer);
    batcher_destroy(session->training_batches);
    model_destroy(session->train_model);
    params_destroy(session->params);
}
