#include "engine/layout.h"

static struct batch_plan plan_batches(const struct session *session, struct batch_bounds bounds,
                                      int accumulate) {
    const struct params *params = session->params;
    const int replicas = params->placement.data_size;
    const int micro_count = (int)min_of(accumulate, divide_up(bounds.rows, replicas));
    return (struct batch_plan){
        .rows = bounds.rows,
        .replicas = replicas,
        .replica = params->placement.data_rank,
        .micro_count = micro_count,
        .tokens = batch_tokens_needed(bounds, replicas * micro_count),
        .start_id = params->architecture.start_id,
    };
}

static struct decoder_plan plan_decoding(const struct session *session,
                                         const struct tokenizer *tokenizer, struct demand demand) {
    const struct settings *settings = session->settings;
    const int64_t rows = divide_up(demand.decoded_rows, session->params->placement.data_size);
    return (struct decoder_plan){
        .rules = search_rules_of(settings, session->params->architecture.start_id,
                                 tokenizer_end_id(tokenizer)),
        .slots = (int32_t)max_of(1, min_of(settings->decode.batch_size, rows)),
        .longest_source = demand.decoding,
        .id_limit = tokenizer_size(tokenizer),
    };
}

static void create_training(struct session *session, struct batch_bounds bounds,
                            struct arrangement arrangement) {
    struct batch_plan batches = plan_batches(session, bounds, arrangement.accumulate);
    const struct model_plan plan = {batches.tokens, min_of(bounds.rows, batches.tokens.source),
                                    true, arrangement.recomputes};
    session->trainer = model_create(session->params, session->grid, session->backend, plan);
    batches.cost = model_row_cost(session->trainer);
    session->training_batches = batcher_create(&batches, session->backend);
    session->optimizer = optimizer_create(session->settings, session->params, session->grid);
}

static void create_reading(struct session *session, const struct tokenizer *tokenizer,
                           struct demand demand, int accumulate) {
    struct batch_plan batches = {0};
    struct decoder_plan decoding = {0};
    if (demand.measuring.rows) batches = plan_batches(session, demand.measuring, accumulate);
    if (demand.decoding) decoding = plan_decoding(session, tokenizer, demand);
    const struct lengths tokens = lengths_max(batches.tokens, decoder_tokens_needed(&decoding));
    const struct model_plan reading = {tokens, .rows = max_of(batches.rows, decoding.slots)};
    session->reader = model_create(session->params, session->grid, session->backend, reading);
    if (demand.decoding) session->decoder = decoder_create(session->reader, &decoding);
    if (demand.measuring.rows) {
        session->measured_rows = demand.measuring.rows;
        batches.cost = model_row_cost(session->reader);
        session->measuring_batches = batcher_create(&batches, session->backend);
        session->host_losses =
            tensor_of(NULL, session->backend->wide, batches.tokens.target, LOSS_COUNT);
    }
}

static struct workload workload_of(const struct session *session, struct demand demand) {
    const struct settings *settings = session->settings;
    const struct lengths decoded = {demand.decoding,
                                    demand.decoding ? (int32_t)settings->decode.max_tokens : 0};
    const struct lengths longest =
        lengths_max(lengths_max(demand.training.longest, demand.measuring.longest), decoded);
    const int64_t rows = max_of(max_of(demand.training.rows, demand.measuring.rows),
                                demand.decoding ? settings->decode.batch_size : 0);
    struct workload workload = {.longest = max_of(max_of(longest.source, longest.target),
                                                  session->backend->token_multiple)};
    if (session->trainer) model_add_workload(session->trainer, &workload);
    if (session->reader) model_add_workload(session->reader, &workload);
    workload.sequences = min_of(rows, workload.tokens) + 1; /* With the filler. */
    return workload;
}

void layout_create(struct session *session, const struct source *source, struct demand demand,
                   struct arrangement arrangement) {
    const int rank = session->grid ? grid_rank(session->grid, GRID_ALL) : 0;
    const struct placement placement = {arrangement.model, rank % arrangement.model,
                                        arrangement.data, rank / arrangement.model,
                                        arrangement.sharding};
    session->params = params_create(&source->architecture, &source->tuning, placement);
    if (!demand.training.rows && !demand.saves) params_forgo_masters(session->params);
    if (demand.training.rows) create_training(session, demand.training, arrangement);
    if (demand.measuring.rows || demand.decoding)
        create_reading(session, source->tokenizer, demand, arrangement.accumulate);
    session->workload = workload_of(session, demand);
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
    model_lay_out(session->trainer, arenas);
    bytes[MEMORY_ACTIVATIONS] = (int64_t)arenas->work.used;
}

static void place_reading(struct session *session, struct arenas *arenas, int64_t *bytes) {
    arenas->work.used = 0;
    model_lay_out(session->reader, arenas);
    if (session->decoder) decoder_lay_out(session->decoder, arenas);
    if (session->measuring_batches) {
        const tensor losses = session->host_losses;
        batcher_lay_out(session->measuring_batches, &arenas->work, &arenas->pinned);
        session->host_losses = arena_tensor(&arenas->pinned, losses.type, losses.rows, losses.cols);
    }
    const enum memory_kind kind = session->decoder ? MEMORY_DECODING : MEMORY_ACTIVATIONS;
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
    if (session->trainer) place_training(session, arenas, bytes);
    if (session->reader) place_reading(session, arenas, bytes);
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
    decoder_destroy(session->decoder);
    batcher_destroy(session->measuring_batches);
    model_destroy(session->reader);
    optimizer_destroy(session->optimizer);
    batcher_destroy(session->training_batches);
    model_destroy(session->trainer);
    params_destroy(session->params);
}
