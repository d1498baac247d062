#include "generate/scheduler.h"

#include "base/memory.h"
#include "generate/topk.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    ENCODED_AT_ONCE = 4096, /* Tokens. */
    REFILL_DIVISOR = 4,     /* Waiting rows are encoded when this part of the slots is free. */
    CACHE_PAGE = 16,        /* Consecutive places of a lane. Short outputs touch few pages. */
};

struct slot {
    const struct decode_job *job; /* NULL when free. */
    struct search search;
    int32_t first_source_place;
};

struct scheduler {
    struct model *model;
    struct scheduler_plan plan;
    struct batcher *batcher;
    struct topk topk;
    struct slot *slots;
    int32_t busy_slots;
    bool is_refilling;
    struct decode_job *waiting, *end_of_waiting;
    scheduler_sink *sink;
    void *sink_context;

    struct lists lists; /* Of one call. */
    struct example *admitted;
    const struct hypothesis **queries;
    struct top_logits *tops;
};

static int32_t beam_count(const struct scheduler_plan *plan) {
    return plan->slots * plan->rules.beams;
}

struct lengths scheduler_tokens_needed(const struct scheduler_plan *plan) {
    const int64_t all_sources = (int64_t)plan->slots * plan->longest_source;
    const int64_t source = max_of(plan->longest_source, min_of(all_sources, ENCODED_AT_ONCE));
    return (struct lengths){(int32_t)source, beam_count(plan)};
}

struct scheduler *scheduler_create(struct model *model, const struct scheduler_plan *plan) {
    const size_t slots = (size_t)plan->slots;
    struct scheduler *scheduler = memory_new(1, sizeof *scheduler);
    const struct batch_plan encoding = {
        .rows = plan->slots,
        .replicas = 1,
        .micro_count = 1,
        .tokens.source = scheduler_tokens_needed(plan).source,
    };
    *scheduler = (struct scheduler){
        .model = model,
        .plan = *plan,
        .batcher = batcher_create(&encoding, model->backend),
        .slots = memory_new(slots, sizeof(struct slot)),
        .admitted = memory_new(slots, sizeof(struct example)),
        .queries = memory_new((size_t)beam_count(plan), sizeof(struct hypothesis *)),
        .tops = memory_new((size_t)plan->rules.beams, sizeof(struct top_logits)),
    };
    const struct search_rules *rules = &scheduler->plan.rules;
    topk_create(&scheduler->topk, model, rules, plan->id_limit, beam_count(plan));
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
    free(scheduler);
}

void scheduler_lay_out(struct scheduler *scheduler, struct arenas *arenas) {
    const struct scheduler_plan *plan = &scheduler->plan;
    const struct model *model = scheduler->model;
    const int64_t beams = beam_count(plan);
    const int64_t own_places = beams * round_up(plan->rules.max_tokens, CACHE_PAGE);
    const int64_t source_places = (int64_t)plan->slots * plan->longest_source;
    const struct layer_stack *stack = &model->stacks[STACK_DECODER];
    for (struct sublayer *s = stack->sublayers; s < stack->sublayers + stack->count; s++)
        if (s->kind != FEED_FORWARD)
            s->cache = arena_tensor(&arenas->work, model->backend->compute,
                                    s->kind == SELF_ATTENTION ? own_places : source_places,
                                    2 * s->mixed.cols);

    const int64_t indices = max_of(6 * beams + own_places, model->plan.tokens.source);
    scheduler->lists.room = (struct mirrored){arena_tensor(&arenas->work, DTYPE_I32, 1, indices),
                                              arena_tensor(&arenas->pinned, DTYPE_I32, 1, indices)};
    batcher_lay_out(scheduler->batcher, &arenas->work, &arenas->pinned);
    topk_lay_out(&scheduler->topk, arenas);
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
        scheduler->slots[i].first_source_place = place;
        if (i < count) place += jobs[i].example.source_length;
    }
}

/* Gives free slots to waiting rows, and lists the cache places of their tokens. */
static int32_t admit(struct scheduler *scheduler, const int32_t **places, int64_t *tokens) {
    const struct scheduler_plan *plan = &scheduler->plan;
    const int32_t room = scheduler_tokens_needed(plan).source;
    int32_t *host_places = lists_add(&scheduler->lists, places, room), rows = 0;
    for (int32_t i = 0; i < plan->slots && scheduler->waiting < scheduler->end_of_waiting; i++) {
        struct slot *slot = &scheduler->slots[i];
        const struct example example = scheduler->waiting->example;
        if (slot->job) continue;
        if (*tokens + example.source_length > room) break;
        REQUIRE(example.source_length <= plan->longest_source);
        slot->job = scheduler->waiting++;
        search_begin(&slot->search, slot->job->row);
        scheduler->admitted[rows++] =
            (struct example){example.source, NULL, example.source_length, 0};
        for (int32_t t = 0; t < example.source_length; t++)
            host_places[(*tokens)++] = slot->first_source_place + t;
    }
    scheduler->busy_slots += rows;
    lists_upload(&scheduler->lists, scheduler->model->backend);
    return rows;
}

static void encode_waiting(struct scheduler *scheduler) {
    struct model *model = scheduler->model;
    const int32_t *places;
    int64_t tokens = 0;
    const int32_t rows = admit(scheduler, &places, &tokens);
    const struct batch *batch = batcher_build(scheduler->batcher, scheduler->admitted, rows);
    const struct pass pass = {model, &model->stacks[STACK_ENCODER], &batch->micros[0].source,
                              .rows = rows};
    const tensor memory = stack_forward(&pass);

    const struct layer_stack *stack = &model->stacks[STACK_DECODER];
    for (struct sublayer *s = stack->sublayers; s < stack->sublayers + stack->count; s++) {
        if (s->kind != CROSS_ATTENTION) continue;
        const tensor projected = in_use(&pass, s->memory_projected);
        dp_unshard(model->params, model->grid, s->bucket, USE_VALUES, NULL);
        linear_forward(linear_of(model, s->memory_in, memory, NULL), projected);
        OP(model->backend, scatter_rows, s->cache, tensor_rows(projected, 0, tokens), places);
    }
}

static int32_t cache_place(const struct scheduler *scheduler, int32_t beam, int32_t position) {
    const int32_t page = position / CACHE_PAGE * beam_count(&scheduler->plan) + beam;
    return page * CACHE_PAGE + position % CACHE_PAGE;
}

/* Makes every live hypothesis a query. Beams that share a past share its places in the cache. */
static void list_queries(struct scheduler *scheduler, struct side *side, struct cache_step *cache) {
    const struct scheduler_plan *plan = &scheduler->plan;
    const int32_t beams = beam_count(plan);
    int32_t *ids = lists_add(&scheduler->lists, &side->ids, beams);
    int32_t *new_places = lists_add(&scheduler->lists, &cache->new_places, beams);
    int32_t *own_starts = lists_add(&scheduler->lists, &cache->self.starts, beams);
    int32_t *own_lengths = lists_add(&scheduler->lists, &cache->self.lengths, beams);
    int32_t *source_starts = lists_add(&scheduler->lists, &cache->cross.starts, beams);
    int32_t *source_lengths = lists_add(&scheduler->lists, &cache->cross.lengths, beams);
    int32_t *block_table = lists_add(&scheduler->lists, &cache->self.block_table, 0),
            table_size = 0, query = 0;

    for (int32_t i = 0; i < plan->slots; i++) {
        const struct slot *slot = &scheduler->slots[i];
        for (int32_t j = 0; slot->job && j < slot->search.live_count; j++, query++) {
            const struct hypothesis *live = scheduler->queries[query] = &slot->search.live[j];
            ids[query] = live->length ? live->ids[live->length - 1] : plan->rules.start_id;
            new_places[query] = live->places[live->length] =
                cache_place(scheduler, i * plan->rules.beams + j, live->length);
            own_starts[query] = table_size;
            own_lengths[query] = live->length + 1;
            memcpy(block_table + table_size, live->places,
                   (size_t)own_lengths[query] * sizeof *block_table);
            table_size += own_lengths[query];
            source_starts[query] = slot->first_source_place;
            source_lengths[query] = slot->job->example.source_length;
            cache->self.longest = (int32_t)max_of(cache->self.longest, own_lengths[query]);
            cache->cross.longest = (int32_t)max_of(cache->cross.longest, source_lengths[query]);
        }
    }
    side->sequences.tokens = query;
    scheduler->lists.used += table_size;
    lists_upload(&scheduler->lists, scheduler->model->backend);
}

static void run_decoder(struct scheduler *scheduler) {
    struct model *model = scheduler->model;
    struct side side = {0};
    struct cache_step cache = {0};
    list_queries(scheduler, &side, &cache);
    const struct pass pass = {model, &model->stacks[STACK_DECODER], &side, .cache = &cache};
    topk_start(&scheduler->topk, scheduler->queries, stack_forward(&pass));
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

/* Replicas that share their parameters all make each pass, with or without rows of their own. */
static bool on_any_in_step(const struct scheduler *scheduler, bool mine) {
    int any = mine;
    if (dp_is_fully_sharded(scheduler->model->params))
        grid_host_all_reduce(scheduler->model->grid, GRID_DP, &any, 1, MPI_INT, MPI_LOR);
    return any;
}

status scheduler_advance(struct scheduler *scheduler) {
    const int32_t free_slots = scheduler->plan.slots - scheduler->busy_slots;
    const int32_t enough =
        scheduler->is_refilling ? 1 : (int32_t)divide_up(scheduler->plan.slots, REFILL_DIVISOR);
    scheduler->is_refilling = on_any_in_step(
        scheduler, scheduler->waiting < scheduler->end_of_waiting && free_slots >= enough);
    const bool decodes =
        !scheduler->is_refilling && on_any_in_step(scheduler, scheduler->busy_slots > 0);
    if (scheduler->is_refilling) encode_waiting(scheduler);
    if (decodes) run_decoder(scheduler);
    TRY(grid_finish(scheduler->model->grid));
    return grid_agree(scheduler->model->grid, decodes ? choose_next_tokens(scheduler) : OK);
}
