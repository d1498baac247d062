#include "engine/dry_run.h"

#include "backend/counting.h"
#include "checkpoint/checkpoint.h"
#include "engine/contrastive.h"
#include "engine/layout.h"
#include "engine/step.h"

struct dry_run {
    struct session session;
    struct backend backend;
    struct op_counts counts;
};

static void open_dry_run(struct dry_run *dry, const struct problem *problem,
                         struct requirements requirements, struct parallel_config config) {
    dry->backend = backend_counting(problem->backend, &dry->counts);
    dry->session =
        (struct session){.grid = grid_create_counting(&dry->backend, config.data, config.model),
                         .settings = problem->settings,
                         .backend = &dry->backend,
                         .plan.parallel_config = config};
    layout_create(&dry->session, problem->source, requirements);
    layout_place(&dry->session);
}

static void close_dry_run(struct dry_run *dry) {
    layout_destroy(&dry->session);
    grid_destroy(dry->session.grid);
}

static struct micro_batch micro_batch_of(struct lengths tokens, int64_t rows) {
    return (struct micro_batch){.source.sequences.tokens = tokens.source,
                                .target.sequences.tokens = tokens.target,
                                .row_count = (int32_t)rows};
}

/* A contrastive loss costs by the rows of the whole batch. */
static struct batch batch_of(const struct batch_plan *plan, struct micro_batch *micros, int count) {
    return (struct batch){plan->rows, 1, 1, .micro_count = count, .micros = micros};
}

static void evaluate(struct session *session, struct micro_batch *micro) {
    const struct batch batch = batch_of(&session->eval_plan, micro, 1);
    if (session->eval_plan.is_contrastive)
        contrastive_evaluate(session, NULL, &batch);
    else if (session->params->architecture.is_encoder)
        model_embed(session->eval_model, micro);
    else
        model_evaluate(session->eval_model, micro);
}

static void run_micro_batches(struct session *session, struct micro_batch *micros, int count) {
    const struct batch batch = batch_of(&session->training_plan, micros, count);
    if (session->train_model) step_dry_run(session, &batch);
    for (int i = 0; i < count && !session->train_model; i++) evaluate(session, &micros[i]);
}

/* ---- FLOPs ---- */

static double all_flops_of(struct dry_run *dry, int32_t source, int32_t target) {
    struct micro_batch micro = micro_batch_of((struct lengths){source, target}, 1);
    dry->counts.flops = 0;
    run_micro_batches(&dry->session, &micro, 1);
    return dry->counts.flops;
}

/* Without what a row of no tokens takes, as an embedder's modules do. */
static double flops_of(struct dry_run *dry, int32_t source, int32_t target) {
    return all_flops_of(dry, source, target) - all_flops_of(dry, 0, 0);
}

/* A power of two, by which division is exact. */
static int32_t about_half(int32_t length) {
    int32_t half = 1;
    while (2 * half < length) half *= 2;
    return half;
}

/* The FLOPs are a polynomial in the two lengths, so five examples give its coefficients. Under a
 * window they are only near one, so the examples are about as long as the job's rows. */
struct row_cost dry_run_row_cost(const struct problem *problem, bool trains) {
    const struct requirements *job = &problem->requirements;
    const struct lengths longest =
        trains ? job->training.longest
               : lengths_max(job->evaluating.longest, (struct lengths){job->decoding, 0});
    const int32_t s = about_half(longest.source), t = about_half(longest.target);
    const struct batch_bounds *real = trains ? &job->training : &job->evaluating;
    const struct batch_bounds one_row = {
        .rows = 1, .longest = {2 * s, 2 * t}, .is_contrastive = real->is_contrastive};
    struct dry_run dry;
    open_dry_run(&dry, problem,
                 trains ? (struct requirements){.training = one_row}
                        : (struct requirements){.evaluating = one_row},
                 (struct parallel_config){.data = 1, .model = 1, .accumulate = 1});
    /* Padding is no work of the example's. */
    dry.session.params->vocab_multiple = dry.backend.token_multiple = 1;
    layout_place(&dry.session);
    const double source = flops_of(&dry, s, 0), target = flops_of(&dry, 0, t);
    struct row_cost cost = {.s_s = (flops_of(&dry, 2 * s, 0) / 2 - source) / s / s};
    cost.t_t = (flops_of(&dry, 0, 2 * t) / 2 - target) / t / t;
    cost.s_t = (flops_of(&dry, s, t) - source - target) / s / t;
    cost.s = source / s - cost.s_s * s;
    cost.t = target / t - cost.t_t * t;
    close_dry_run(&dry);
    if (!real->is_contrastive) return cost;
    /* Only the queries' forward pass was repeated. A target is several texts, attended apart. */
    return (struct row_cost){cost.t, cost.t, cost.t_t,
                             .t_t = cost.t_t / (1 + real->further_targets)};
}

/* ---- Memory ---- */

static struct micro_batch largest_of(const struct batch_plan *batches, int32_t multiple) {
    const struct lengths padded = {(int32_t)round_up(batches->tokens.source, multiple),
                                   (int32_t)round_up(batches->tokens.target, multiple)};
    struct micro_batch micro =
        micro_batch_of(padded, min_of(batches->rows, batches->tokens.source));
    micro.further_targets = micro.row_count * batches->further_targets;
    return micro;
}

static struct workload workload_of(const struct dry_run *dry, struct requirements requirements) {
    const struct settings *settings = dry->session.settings;
    const struct lengths decoded = {
        requirements.decoding, requirements.decoding ? (int32_t)settings->decode.max_tokens : 0};
    const struct lengths longest = lengths_max(
        lengths_max(requirements.training.longest, requirements.evaluating.longest), decoded);
    const int64_t rows = max_of(max_of(requirements.training.rows, requirements.evaluating.rows),
                                requirements.decoding ? settings->decode.batch_size : 0);
    struct workload workload = op_counts_workload(&dry->counts);
    workload.longest = max_of(max_of(longest.source, longest.target), dry->backend.token_multiple);
    const int64_t sequences = rows * (1 + max_of(requirements.training.further_targets,
                                                 requirements.evaluating.further_targets));
    workload.sequences = min_of(sequences, workload.tokens) + 1; /* With the padding row. */
    return workload;
}

/* Every kind of pass runs once, at its largest. */
static void find_needs(struct dry_run *dry, struct requirements requirements) {
    struct session *session = &dry->session;
    struct needs *needs = &session->plan.needs;
    struct micro_batch training = largest_of(&session->training_plan, dry->backend.token_multiple);
    struct micro_batch evaluating = largest_of(&session->eval_plan, dry->backend.token_multiple);
    if (session->train_model) run_micro_batches(session, &training, 1);
    if (session->eval_batches) evaluate(session, &evaluating);
    if (requirements.ranks) model_two_logits(session->eval_model, &evaluating, (int32_t[2]){0});
    if (session->scheduler) scheduler_dry_run(session->scheduler);
    if (session_scores_prefills(session))
        model_evaluate_prefilled(session->eval_model, &evaluating, &(int32_t){0});
    if (session->train_model) needs->training = model_workspace_sizes(session->train_model);
    if (session->eval_model) needs->inference = model_workspace_sizes(session->eval_model);
    needs->workload = workload_of(dry, requirements);
}

static double checkpoint_bytes(const struct params *params) {
    double values = 0;
    for (const struct param *p = params->items; p < params->items + params->count; p++) {
        const int64_t wholes = p->is_saved + p->has_state[SLOT_M] + p->has_state[SLOT_V];
        values += (double)(wholes * p->rows * p->cols + p->has_state[SLOT_ROW] * p->rows +
                           p->has_state[SLOT_COLUMN] * p->cols);
    }
    return values * (double)dtype_size(params->backend->accum);
}

/* ---- Matmuls ---- */

struct matmul_listing {
    matmul_visitor *visit;
    void *context;
};

static void list_matmul(struct backend *backend, const struct matmul *matmul) {
    const struct matmul_listing *listing = backend->state;
    listing->visit(listing->context, matmul);
}

/* No matmul depends on both counts, so they fall together. Later micro-batches add to gradients. */
void dry_run_list_matmuls(const struct plan *plan, const struct problem *problem,
                          matmul_visitor *visit, void *context) {
    struct dry_run dry;
    open_dry_run(&dry, problem, problem->requirements, plan->parallel_config);
    struct backend_ops ops = *dry.backend.ops;
    ops.multiply = list_matmul;
    dry.backend.ops = &ops;
    dry.backend.state = &(struct matmul_listing){visit, context};
    const struct batch_plan *batches = &dry.session.training_plan;
    const int32_t step = dry.backend.token_multiple;
    for (struct micro_batch micro = largest_of(batches, step);
         micro.source.sequences.tokens || micro.target.sequences.tokens;) {
        struct micro_batch micros[] = {micro, micro};
        run_micro_batches(&dry.session, micros, (int)min_of(batches->micro_count, 2));
        if (micro.source.sequences.tokens) micro.source.sequences.tokens -= step;
        if (micro.target.sequences.tokens) micro.target.sequences.tokens -= step;
    }
    close_dry_run(&dry);
}

/* ---- Traffic ---- */

static struct sent_bytes sent_in(struct session *session, struct micro_batch *micros, int count) {
    const struct sent_bytes before = grid_sent(session->grid);
    run_micro_batches(session, micros, count);
    const struct sent_bytes after = grid_sent(session->grid);
    return (struct sent_bytes){after.data - before.data, after.model - before.model};
}

/* Tokens send as much in one pass as in many, and each further pass adds an empty one's bytes. */
static struct sent_bytes traffic_of(struct session *session, struct trial trial) {
    struct micro_batch micros[2] = {micro_batch_of(trial.tokens, 1)};
    const struct sent_bytes one = sent_in(session, micros, 1), two = sent_in(session, micros, 2);
    const double further = (double)(trial.passes - 1);
    return (struct sent_bytes){one.data + further * (two.data - one.data),
                               one.model + further * (two.model - one.model)};
}

void dry_run_plan(struct plan *plan, const struct problem *problem, struct trial trial) {
    struct dry_run dry;
    struct session *session = &dry.session;
    open_dry_run(&dry, problem, problem->requirements, plan->parallel_config);
    find_needs(&dry, problem->requirements);
    plan->needs = session->plan.needs;
    plan->footprint = layout_place(session);
    if (session->train_model || session->eval_model) plan->sent = traffic_of(session, trial);
    if (problem->requirements.saves) {
        plan->checkpoint_bytes = checkpoint_bytes(session->params);
        plan->snapshot_bytes = checkpoint_snapshot_bytes(session->params);
    }
    close_dry_run(&dry);
}

/* ---- Time ---- */

static struct side side_of(int64_t rows, int32_t length, int32_t multiple) {
    return (struct side){.sequences = {.count = (int32_t)rows,
                                       .tokens = (int32_t)round_up(rows * length, multiple),
                                       .longest = rows ? length : 0}};
}

/* A step of micro-batches with these numbers of rows. */
static struct step_time time_of(struct dry_run *dry, const struct machine *machine, double network,
                                struct lengths lengths, const int64_t *rows, int count) {
    const int32_t texts = 1 + dry->session.training_plan.further_targets; /* In a target. */
    struct micro_batch micros[3];
    int64_t indices = 0; /* About what the batcher uploads. */
    for (int i = 0; i < count; i++) {
        micros[i] = (struct micro_batch){
            .source = side_of(rows[i], lengths.source, dry->backend.token_multiple),
            .target = side_of(rows[i] * texts, (int32_t)divide_up(lengths.target, texts),
                              dry->backend.token_multiple),
            .row_count = (int32_t)rows[i]};
        indices += rows[i] * (3 * (int64_t)lengths.source + 4 * (int64_t)lengths.target);
    }
    struct timeline timeline = {.card = machine->card};
    backend_price_ops(&dry->backend, &timeline);
    grid_connect_timeline(dry->session.grid, &dry->backend, machine->node_ranks, network);
    OP(&dry->backend, upload, NULL, NULL, (size_t)indices * sizeof(int32_t));
    run_micro_batches(&dry->session, micros, count);
    grid_disconnect(dry->session.grid);
    dry->backend.timeline = NULL;
    return timeline.spent;
}

/* The first and the last micro-batch differ from the others, of which each adds what one of its
 * size does. */
struct step_time dry_run_time(const struct problem *problem, struct parallel_config config,
                              int64_t rows, struct lengths lengths, double network) {
    struct dry_run dry;
    open_dry_run(&dry, problem, (struct requirements){.training = problem->requirements.training},
                 config);
    const int count = dry.session.training_plan.micro_count;
    const int64_t most = divide_up(rows, count), least = rows / count;
    const struct step_time ends = time_of(&dry, &problem->machine, network, lengths,
                                          (int64_t[]){most, least}, count == 1 ? 1 : 2);
    struct step_time time = ends;
    const int64_t larger = max_of(0, rows % count - 1), smaller = count - 2 - larger;
    for (int is_larger = 0; is_larger <= 1; is_larger++) {
        const double repeats = (double)(is_larger ? larger : smaller);
        if (repeats <= 0) continue;
        const struct step_time three = time_of(&dry, &problem->machine, network, lengths,
                                               (int64_t[]){most, least + is_larger, least}, 3);
        step_time_add(&time, repeats, &three);
        step_time_add(&time, -repeats, &ends);
    }
    close_dry_run(&dry);
    return time;
}

/* What the host's search takes between two steps, while the GPU waits. */
static double search_seconds(const struct scheduler_plan *plan) {
    const int32_t picked = search_logits_needed(&plan->rules);
    return (0.13e-6 + 20e-9 * (picked ? picked : plan->id_limit)) * plan->slots * plan->rules.beams;
}

struct decoding_time dry_run_decoding_time(const struct problem *problem,
                                           struct parallel_config config) {
    struct dry_run dry;
    open_dry_run(&dry, problem, problem->requirements, config);
    struct session *session = &dry.session;
    const struct scheduler_plan *plan = scheduler_plan_of(session->scheduler);
    struct decoding_time time = {
        .lengths = {plan->longest_source, plan->rules.max_tokens},
        .slots = plan->slots,
        .absorbs = scheduler_absorbs(plan, plan->longest_source),
        .replays = model_decodes_in_a_graph(session->eval_model),
    };
    struct timeline timeline = {.card = problem->machine.card};
    backend_price_ops(&dry.backend, &timeline);
    grid_connect_timeline(session->grid, &dry.backend, problem->machine.node_ranks,
                          PLAN_SLOW_NETWORK);
    const int32_t encoded = scheduler_dry_prefill(session->scheduler, time.lengths.source);
    grid_synchronize(session->grid);
    const struct step_time prefill = timeline.spent;
    timeline.host += search_seconds(plan);
    scheduler_dry_step(session->scheduler,
                       (struct lengths){time.lengths.source, time.lengths.target / 2 + 1});
    grid_synchronize(session->grid);
    time.token = timeline.spent;
    step_time_add(&time.token, -1, &prefill);
    time.encoder_seconds = prefill.seconds / encoded;
    time.rows_per_second = config.data / (time.encoder_seconds +
                                          time.lengths.target * time.token.seconds / time.slots);
    grid_disconnect(session->grid);
    close_dry_run(&dry);
    return time;
}
