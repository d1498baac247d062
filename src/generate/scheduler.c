#include "generate/scheduler.h"

#include "base/index_lists.h"
#include "base/memory.h"
#include "generate/topk.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    ENCODED_AT_ONCE = 4096, /* Tokens. */
    REFILL_DIVISOR = 4,     /* Waiting rows are encoded when this part of the slots is free. */
    CACHE_PAGE = 16,        /* Consecutive rows of a beam. Short outputs touch few pages. */
    LISTS_BY_QUERY = 6,     /* In list_queries. An overrun fails a check. */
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
    struct slot *slots;
    int32_t busy_slots;
    bool is_refilling;
    struct decode_job *waiting, *end_of_waiting;
    scheduler_sink *sink;
    void *sink_context;

    struct index_lists lists; /* Of one call. */
    struct example *admitted;
    const struct hypothesis **queries;
    struct top_logits *tops;
    double *floors; /* By query. */
};

static int32_t beam_count(const struct scheduler_plan *plan) {
    return plan->slots * plan->rules.beams;
}

static int32_t prefill_tokens(const struct scheduler_plan *plan) {
    const int64_t all_sources = (int64_t)plan->slots * plan->longest_source;
    return (int32_t)max_of(plan->longest_source, min_of(all_sources, ENCODED_AT_ONCE));
}

struct scheduler *scheduler_create(struct model *model, const struct params *params,
                                   struct grid *grid, struct backend *backend,
                                   const struct scheduler_plan *plan) {
    const size_t slots = (size_t)plan->slots;
    struct scheduler *scheduler = memory_new(1, sizeof *scheduler);
    const struct batch_plan encoding = {
        .rows = plan->slots,
        .replicas = 1,
        .micro_count = 1,
        .tokens.source = prefill_tokens(plan),
    };
    *scheduler = (struct scheduler){
        .model = model,
        .params = params,
        .grid = grid,
        .backend = backend,
        .plan = *plan,
        .batcher = batcher_create(&encoding, backend),
        .slots = memory_new(slots, sizeof(struct slot)),
        .admitted = memory_new(slots, sizeof(struct example)),
        .queries = memory_new((size_t)beam_count(plan), sizeof(struct hypothesis *)),
        .tops = memory_new((size_t)plan->rules.beams, sizeof(struct top_logits)),
        .floors = memory_new((size_t)beam_count(plan), sizeof(double)),
    };
    const struct search_rules *rules = &scheduler->plan.rules;
    topk_create(&scheduler->topk, params, grid, rules, plan->id_limit, beam_count(plan));
    for (size_t i = 0; i < slots; i++) search_create(&scheduler->slots[i].search, rules);
    return scheduler;
}

void scheduler_destroy(struct scheduler *scheduler) {
    if (!scheduler) return;
    for (int32_t i = 0; i < scheduler->plan.slots; i++) search_destroy(&scheduler->slots[i].search);
    topk_destroy(&scheduler->topk);
    batcher_destroy(scheduler->batcher);
    free(scheduler->slots);
    free(scheduler->admitted);
    free(scheduler->queries);
    free(scheduler->tops);
    free(scheduler->floors);
    free(scheduler);
}

void scheduler_lay_out(struct scheduler *scheduler, struct arenas *arenas) {
    const struct scheduler_plan *plan = &scheduler->plan;
    const int32_t beams = beam_count(plan);
    const struct lengths cache_rows = {plan->slots * plan->longest_source,
                                       beams *
                                           (int32_t)round_up(plan->rules.max_tokens, CACHE_PAGE)};
    model_lay_out_caches(scheduler->model, &arenas->work, cache_rows);
    const int64_t indices =
        max_of(LISTS_BY_QUERY * (int64_t)beams + 1 + cache_rows.target, prefill_tokens(plan));
    scheduler->lists.device = arena_tensor(&arenas->work, DTYPE_I32, 1, indices);
    scheduler->lists.host = arena_tensor(&arenas->pinned, DTYPE_I32, 1, indices);
    batcher_lay_out(scheduler->batcher, &arenas->work, &arenas->pinned);
    topk_lay_out(&scheduler->topk, arenas);
}

void scheduler_dry_run(struct scheduler *scheduler) {
    const struct scheduler_plan *plan = &scheduler->plan;
    const int64_t tokens = round_up(prefill_tokens(plan), scheduler->backend->token_multiple);
    const struct micro_batch sources = {.source.sequences.tokens = (int32_t)tokens,
                                        .row_count = plan->slots};
    const struct side queries = {.sequences.tokens = beam_count(plan)};
    model_prefill(scheduler->model, &sources, (struct cache_fill){0});
    model_decode(scheduler->model, &queries, &(struct decode_step){0},
                 topk_begin(&scheduler->topk, beam_count(plan)));
}

static void upload_lists(struct scheduler *scheduler) {
    struct index_lists *lists = &scheduler->lists;
    OP(scheduler->backend, upload, lists->device.data, lists->host.data, index_lists_end(lists));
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
    /* No slot ever gets a longer row than the job of its own number. Packing them so leaves the end
     * of the cache untouched, and on a CPU that memory is never paged in. */
    int32_t place = 0;
    for (size_t i = 0; i < (size_t)scheduler->plan.slots; i++) {
        scheduler->slots[i].job = NULL;
        scheduler->slots[i].first_cache_row = place;
        if (i < count) place += jobs[i].example.source_length;
    }
}

size_t scheduler_waiting(const struct scheduler *scheduler) {
    return (size_t)(scheduler->end_of_waiting - scheduler->waiting);
}

/* Gives free slots to waiting rows, and lists the KV cache rows of their tokens. */
static int32_t admit(struct scheduler *scheduler, const int32_t **cache_rows, int64_t *tokens) {
    const struct scheduler_plan *plan = &scheduler->plan;
    const int32_t room = prefill_tokens(plan);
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
    upload_lists(scheduler);
    return rows;
}

static void prefill(struct scheduler *scheduler) {
    struct cache_fill fill = {0};
    const int32_t requests = admit(scheduler, &fill.rows, &fill.count);
    const struct batch *batch = batcher_build(scheduler->batcher, scheduler->admitted, requests);
    model_prefill(scheduler->model, batch->micros, fill);
}

static int32_t cache_row(const struct scheduler *scheduler, int32_t beam, int32_t position) {
    const int32_t page = position / CACHE_PAGE * beam_count(&scheduler->plan) + beam;
    return page * CACHE_PAGE + position % CACHE_PAGE;
}

/* Makes every live hypothesis a query. Beams that share a past share its rows of the KV cache. */
static void list_queries(struct scheduler *scheduler, struct side *side,
                         struct decode_step *cache) {
    const struct scheduler_plan *plan = &scheduler->plan;
    const int32_t beams = beam_count(plan);
    int32_t *ids = index_lists_add(&scheduler->lists, &side->ids, beams);
    int32_t *groups = index_lists_add(&scheduler->lists, &cache->groups.offsets, plan->slots + 1);
    int32_t *own_starts = index_lists_add(&scheduler->lists, &cache->own.starts, beams);
    int32_t *own_lengths = index_lists_add(&scheduler->lists, &cache->own.lengths, beams);
    int32_t *source_starts = index_lists_add(&scheduler->lists, &cache->source.starts, beams);
    int32_t *source_lengths = index_lists_add(&scheduler->lists, &cache->source.lengths, beams);
    int32_t *block_table = index_lists_add(&scheduler->lists, &cache->own.block_table, 0),
            table_size = 0, query = 0;

    for (int32_t i = 0; i < plan->slots; i++) {
        const struct slot *slot = &scheduler->slots[i];
        if (!slot->job) continue;
        groups[cache->groups.count++] = query;
        for (int32_t j = 0; j < slot->search.live_count; j++, query++) {
            const struct hypothesis *live = scheduler->queries[query] = &slot->search.live[j];
            ids[query] = live->length ? live->ids[live->length - 1] : plan->rules.start_id;
            live->cache_rows[live->length] =
                cache_row(scheduler, i * plan->rules.beams + j, live->length);
            own_starts[query] = table_size;
            own_lengths[query] = live->length + 1;
            memcpy(block_table + table_size, live->cache_rows,
                   (size_t)own_lengths[query] * sizeof *block_table);
            table_size += own_lengths[query];
            source_starts[query] = slot->first_cache_row;
            source_lengths[query] = slot->job->example.source_length;
            cache->own.longest = (int32_t)max_of(cache->own.longest, own_lengths[query]);
            cache->source.longest = (int32_t)max_of(cache->source.longest, source_lengths[query]);
        }
    }
    side->sequences.tokens = groups[cache->groups.count] = query;
    cache->groups.largest = plan->rules.beams;
    scheduler->lists.used += table_size;
    upload_lists(scheduler);
}

static void run_decoder(struct scheduler *scheduler) {
    struct side queries = {0};
    struct decode_step step = {0};
    list_queries(scheduler, &queries, &step);
    const struct logits buffers = topk_begin(&scheduler->topk, queries.sequences.tokens);
    topk_start(&scheduler->topk, scheduler->queries,
               model_decode(scheduler->model, &queries, &step, buffers));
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
