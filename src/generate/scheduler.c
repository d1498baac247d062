#include "generate/scheduler.h"

#include "base/index_lists.h"
#include "base/memory.h"
#include "generate/token_step.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    ENCODED_ON_A_CPU = 2048, /* Tokens. More would only take their activations out of the cache. */
    /* A GPU needs more to be busy: so many with a hidden layer of 2048, and fewer with a wider. */
    ENCODED_ON_A_GPU = 32768,
    ENCODED_MULTIPLE = 4096,
    REFILL_DIVISOR = 4, /* Waiting rows are encoded when this part of the slots is free. */
};

struct slot {
    const struct decode_job *job; /* NULL when free. */
    struct search search;
    int32_t first_cache_row;
};

struct scheduler {
    struct model *model;
    const struct params *params;
    struct grid *grid;
    struct backend *backend;
    struct scheduler_plan plan;
    struct batcher *batcher;
    struct topk topk;
    struct token_step *step;
    struct slot *slots;
    int32_t busy_slots, paged_in_rows;
    bool is_refilling, absorbs;
    struct decode_job *waiting, *end_of_waiting;
    scheduler_sink *sink;
    void *sink_context;

    struct index_lists lists; /* Of one prefill. */
    struct example *admitted;
    struct top_logits *tops;
    double *floors; /* By query. */
};

static int32_t beam_count(const struct scheduler_plan *plan) {
    return plan->slots * plan->rules.beams;
}

static int32_t prefill_tokens(const struct scheduler *scheduler) {
    const struct scheduler_plan *plan = &scheduler->plan;
    const int64_t hidden = max_of(scheduler->params->architecture.d_ff, 2048);
    const int64_t on_gpu = round_up(ENCODED_ON_A_GPU * INT64_C(2048) / hidden, ENCODED_MULTIPLE);
    const int64_t most =
        scheduler->backend->request.kind == BACKEND_CUDA ? on_gpu : ENCODED_ON_A_CPU;
    const int64_t all_sources = (int64_t)plan->slots * plan->longest_source;
    return (int32_t)max_of(plan->longest_source, min_of(all_sources, most));
}

struct scheduler *scheduler_create(struct model *model, const struct params *params,
                                   struct grid *grid, struct backend *backend,
                                   const struct scheduler_plan *plan) {
    const size_t slots = (size_t)plan->slots;
    struct scheduler *scheduler = memory_new(1, sizeof *scheduler);
    *scheduler = (struct scheduler){
        .model = model,
        .params = params,
        .grid = grid,
        .backend = backend,
        .plan = *plan,
        .slots = memory_new(slots, sizeof(struct slot)),
        .admitted = memory_new(slots, sizeof(struct example)),
        .tops = memory_new((size_t)plan->rules.beams, sizeof(struct top_logits)),
        .floors = memory_new((size_t)beam_count(plan), sizeof(double)),
    };
    const struct batch_plan encoding = {
        .rows = plan->slots,
        .replicas = 1,
        .micro_count = 1,
        .tokens.source = prefill_tokens(scheduler),
        .is_forward_only = true,
        .global_block_size = architecture_global_block_size(&params->architecture),
    };
    scheduler->batcher = batcher_create(&encoding, backend);
    const struct search_rules *rules = &scheduler->plan.rules;
    topk_create(&scheduler->topk, params, grid, rules, plan->id_limit, beam_count(plan));
    scheduler->step =
        token_step_create(model, backend, &scheduler->topk, plan->slots, plan->longest_source);
    for (size_t i = 0; i < slots; i++) search_create(&scheduler->slots[i].search, rules);
    return scheduler;
}

void scheduler_destroy(struct scheduler *scheduler) {
    if (!scheduler) return;
    for (int32_t i = 0; i < scheduler->plan.slots; i++) search_destroy(&scheduler->slots[i].search);
    token_step_destroy(scheduler->step);
    topk_destroy(&scheduler->topk);
    batcher_destroy(scheduler->batcher);
    free(scheduler->slots);
    free(scheduler->admitted);
    free(scheduler->tops);
    free(scheduler->floors);
    free(scheduler);
}

const struct scheduler_plan *scheduler_plan_of(const struct scheduler *scheduler) {
    return &scheduler->plan;
}

void scheduler_lay_out(struct scheduler *scheduler, struct arenas *arenas) {
    const struct scheduler_plan *plan = &scheduler->plan;
    const int32_t source_rows = plan->slots * plan->longest_source;
    const struct lengths cache_rows = {scheduler_absorbs(plan, 0) ? 0 : source_rows,
                                       token_step_cache_rows(scheduler->step)};
    model_lay_out_caches(scheduler->model, &arenas->work, cache_rows,
                         scheduler_absorbs(plan, plan->longest_source) ? source_rows : 0);
    scheduler->lists.device = arena_tensor(&arenas->work, DTYPE_I32, 1, prefill_tokens(scheduler));
    scheduler->lists.host = arena_tensor(&arenas->pinned, DTYPE_I32, 1, prefill_tokens(scheduler));
    token_step_lay_out(scheduler->step, arenas);
    batcher_lay_out(scheduler->batcher, &arenas->work, &arenas->pinned);
    topk_lay_out(&scheduler->topk, arenas);
}

static void dry_prefill(struct scheduler *scheduler, int32_t rows, struct cache_fill fill) {
    const int64_t tokens = round_up(fill.count, scheduler->backend->token_multiple);
    const struct micro_batch sources = {
        .source.sequences = {rows, (int32_t)tokens, .longest = (int32_t)(fill.count / rows)},
        .row_count = rows};
    model_prefill(scheduler->model, &sources, fill);
}

/* Absorbing adds to what a step takes, and takes from what a prefill does. */
void scheduler_dry_run(struct scheduler *scheduler) {
    const struct scheduler_plan *plan = &scheduler->plan;
    dry_prefill(scheduler, plan->slots,
                (struct cache_fill){NULL, prefill_tokens(scheduler), scheduler_absorbs(plan, 0)});
    scheduler_dry_step(scheduler, (struct lengths){plan->longest_source, plan->rules.max_tokens});
}

int32_t scheduler_dry_prefill(struct scheduler *scheduler, int32_t length) {
    const int32_t rows = (int32_t)min_of(scheduler->plan.slots, prefill_tokens(scheduler) / length);
    const struct cache_fill fill = {NULL, (int64_t)rows * length,
                                    scheduler_absorbs(&scheduler->plan, length)};
    OP(scheduler->backend, upload, NULL, NULL, tensor_bytes(scheduler->lists.host));
    OP(scheduler->backend, upload, NULL, NULL,
       3 * (size_t)fill.count * sizeof(int32_t)); /* The batcher's. */
    dry_prefill(scheduler, rows, fill);
    return rows;
}

void scheduler_dry_step(struct scheduler *scheduler, struct lengths lengths) {
    token_step_dry_run(scheduler->step, scheduler_absorbs(&scheduler->plan, lengths.source),
                       lengths);
}

static int longer_first(const void *left, const void *right) {
    const struct decode_job *a = left, *b = right;
    const int32_t difference = b->example.source_length - a->example.source_length;
    return difference ? difference : (a->row > b->row) - (a->row < b->row);
}

void scheduler_begin(struct scheduler *scheduler, struct decode_job *jobs, size_t count,
                     scheduler_sink *sink, void *context) {
    qsort(jobs, count, sizeof *jobs, longer_first);
    scheduler->waiting = jobs;
    scheduler->end_of_waiting = jobs + count;
    scheduler->sink = sink;
    scheduler->sink_context = context;
    scheduler->busy_slots = 0;
    int64_t tokens = 0;
    for (size_t i = 0; i < count; i++) tokens += jobs[i].example.source_length;
    scheduler->absorbs = scheduler_absorbs(&scheduler->plan, tokens / max_of((int64_t)count, 1));
    /* No slot ever gets a longer row than the job of its own number. Packing them so leaves the end
     * of the cache untouched, and on a CPU that memory is never paged in. */
    int32_t place = 0;
    for (size_t i = 0; i < (size_t)scheduler->plan.slots; i++) {
        scheduler->slots[i].job = NULL;
        scheduler->slots[i].first_cache_row = place;
        if (i < count) place += jobs[i].example.source_length;
    }
    const struct range fresh = {scheduler->paged_in_rows, place - scheduler->paged_in_rows};
    if (scheduler->backend->request.kind != BACKEND_CPU || fresh.count <= 0) return;
    model_page_in_sources(scheduler->model, fresh, scheduler->absorbs);
    scheduler->paged_in_rows = place;
}

size_t scheduler_waiting(const struct scheduler *scheduler) {
    return (size_t)(scheduler->end_of_waiting - scheduler->waiting);
}

/* Gives free slots to waiting rows, and lists the KV cache rows of their tokens. */
static int32_t admit(struct scheduler *scheduler, const int32_t **cache_rows, int64_t *tokens) {
    const struct scheduler_plan *plan = &scheduler->plan;
    const int32_t room = prefill_tokens(scheduler);
    int32_t *host_rows = index_lists_add(&scheduler->lists, cache_rows, room), rows = 0;
    for (int32_t i = 0; i < plan->slots && scheduler->waiting < scheduler->end_of_waiting; i++) {
        struct slot *slot = &scheduler->slots[i];
        const struct example example = scheduler->waiting->example;
        if (slot->job) continue;
        if (*tokens + example.source_length > room) break;
        REQUIRE(example.source_length <= plan->longest_source);
        slot->job = scheduler->waiting++;
        search_begin(&slot->search, slot->job->row);
        scheduler->admitted[rows++] =
            (struct example){example.source, NULL, example.source_length, .target_length = 0};
        for (int32_t t = 0; t < example.source_length; t++)
            host_rows[(*tokens)++] = slot->first_cache_row + t;
    }
    scheduler->busy_slots += rows;
    struct index_lists *lists = &scheduler->lists;
    OP(scheduler->backend, upload, lists->device.data, lists->host.data, index_lists_end(lists));
    return rows;
}

static void prefill(struct scheduler *scheduler) {
    struct cache_fill fill = {.absorbs = scheduler->absorbs};
    const int32_t requests = admit(scheduler, &fill.rows, &fill.count);
    const struct batch *batch = batcher_build(scheduler->batcher, scheduler->admitted, requests);
    model_prefill(scheduler->model, batch->micros, fill);
}

static void run_decoder(struct scheduler *scheduler) {
    token_step_begin(scheduler->step, scheduler->absorbs);
    for (int32_t i = 0; i < scheduler->plan.slots; i++)
        if (scheduler->slots[i].job) token_step_keep(scheduler->step, &scheduler->slots[i].search);
    for (int32_t i = 0; i < scheduler->plan.slots; i++) {
        const struct slot *slot = &scheduler->slots[i];
        if (!slot->job) continue;
        const struct range source = {slot->first_cache_row, slot->job->example.source_length};
        token_step_add(scheduler->step, i, &slot->search, source);
    }
    token_step_run(scheduler->step);
}

static void pick_above_floors(struct scheduler *scheduler) {
    int32_t query = 0;
    for (int32_t i = 0; i < scheduler->plan.slots; i++) {
        if (!scheduler->slots[i].job) continue;
        const struct search *search = &scheduler->slots[i].search;
        topk_read(&scheduler->topk, scheduler->tops, query, search->live_count);
        search_floors(search, scheduler->tops, scheduler->floors + query);
        query += search->live_count;
    }
    topk_pick_above(&scheduler->topk, scheduler->floors);
}

static status choose_next_tokens(struct scheduler *scheduler) {
    int32_t query = 0;
    for (struct slot *slot = scheduler->slots; slot < scheduler->slots + scheduler->plan.slots;
         slot++) {
        if (!slot->job) continue;
        struct search *search = &slot->search;
        topk_read(&scheduler->topk, scheduler->tops, query, search->live_count);
        query += search->live_count;
        for (int32_t i = 0; i < search->live_count; i++)
            if (!isfinite(scheduler->tops[i].lse))
                return fail(STATUS_DIVERGED,
                            "the logits of row %" PRId64 " are not finite: the weights have "
                            "diverged. Use an earlier checkpoint.",
                            slot->job->row);
        search_advance(search, scheduler->tops);
        if (search->live_count > 0) continue;
        scheduler->sink(scheduler->sink_context, slot->job, search->done,
                        (int32_t)min_of(search->done_count, scheduler->plan.rules.candidates));
        slot->job = NULL;
        scheduler->busy_slots--;
    }
    return OK;
}

/* Under FSDP, all DP ranks make each pass, with or without rows of their own. */
static bool on_any_in_lockstep(const struct scheduler *scheduler, bool mine) {
    int any = mine;
    if (dp_is_fully_sharded(scheduler->params))
        grid_host_all_reduce(scheduler->grid, GRID_DP, &any, 1, MPI_INT, MPI_LOR);
    return any;
}

status scheduler_advance(struct scheduler *scheduler) {
    const int32_t free_slots = scheduler->plan.slots - scheduler->busy_slots;
    const int32_t enough =
        scheduler->is_refilling ? 1 : (int32_t)divide_up(scheduler->plan.slots, REFILL_DIVISOR);
    scheduler->is_refilling = on_any_in_lockstep(
        scheduler, scheduler->waiting < scheduler->end_of_waiting && free_slots >= enough);
    const bool decodes =
        !scheduler->is_refilling && on_any_in_lockstep(scheduler, scheduler->busy_slots > 0);
    if (scheduler->is_refilling) prefill(scheduler);
    if (decodes) run_decoder(scheduler);
    if (topk_needs_floors(&scheduler->topk)) {
        TRY(grid_finish(scheduler->grid)); /* Collective, so also on ranks that do not decode. */
        if (decodes) pick_above_floors(scheduler);
    }
    TRY(grid_finish(scheduler->grid));
    return grid_agree(scheduler->grid, decodes ? choose_next_tokens(scheduler) : OK);
}
