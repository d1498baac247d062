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

struct decoder {
    struct model *model;
    struct decoder_plan plan;
    struct batcher *batcher;
    struct picker picker;
    struct slot *slots;
    int32_t busy_slots;
    bool is_refilling;
    struct decode_job *waiting, *end_of_waiting;
    decoder_sink *sink;
    void *sink_context;

    struct lists lists; /* Of one call. */
    struct example *admitted;
    const struct hypothesis **queries;
    struct forecast *forecasts;
};

static int32_t lane_count(const struct decoder_plan *plan) {
    return plan->slots * plan->rules.lanes;
}

struct lengths decoder_tokens_needed(const struct decoder_plan *plan) {
    const int64_t all_sources = (int64_t)plan->slots * plan->longest_source;
    const int64_t source = max_of(plan->longest_source, min_of(all_sources, ENCODED_AT_ONCE));
    return (struct lengths){(int32_t)source, lane_count(plan)};
}

struct decoder *decoder_create(struct model *model, const struct decoder_plan *plan) {
    const size_t slots = (size_t)plan->slots;
    struct decoder *decoder = memory_new(1, sizeof *decoder);
    const struct batch_plan encoding = {
        .rows = plan->slots,
        .replicas = 1,
        .micro_count = 1,
        .tokens.source = decoder_tokens_needed(plan).source,
    };
    *decoder = (struct decoder){
        .model = model,
        .plan = *plan,
        .batcher = batcher_create(&encoding, model->backend),
        .slots = memory_new(slots, sizeof(struct slot)),
        .admitted = memory_new(slots, sizeof(struct example)),
        .queries = memory_new((size_t)lane_count(plan), sizeof(struct hypothesis *)),
        .forecasts = memory_new((size_t)plan->rules.lanes, sizeof(struct forecast)),
    };
    const struct search_rules *rules = &decoder->plan.rules;
    picker_create(&decoder->picker, model, rules, plan->id_limit, lane_count(plan));
    for (size_t i = 0; i < slots; i++) search_create(&decoder->slots[i].search, rules);
    return decoder;
}

void decoder_destroy(struct decoder *decoder) {
    if (!decoder) return;
    for (int32_t i = 0; i < decoder->plan.slots; i++) search_destroy(&decoder->slots[i].search);
    picker_destroy(&decoder->picker);
    batcher_destroy(decoder->batcher);
    free(decoder->slots);
    free(decoder->admitted);
    free(decoder->queries);
    free(decoder->forecasts);
    free(decoder);
}

void decoder_lay_out(struct decoder *decoder, struct arenas *arenas) {
    const struct decoder_plan *plan = &decoder->plan;
    const struct model *model = decoder->model;
    const int64_t lanes = lane_count(plan);
    const int64_t own_places = lanes * round_up(plan->rules.max_tokens, CACHE_PAGE);
    const int64_t source_places = (int64_t)plan->slots * plan->longest_source;
    const struct layer_stack *stack = &model->stacks[STACK_DECODER];
    for (struct sublayer *s = stack->sublayers; s < stack->sublayers + stack->count; s++)
        if (s->kind != FEED_FORWARD)
            s->cache = arena_tensor(&arenas->work, model->backend->compute,
                                    s->kind == SELF_ATTENTION ? own_places : source_places,
                                    2 * s->mixed.cols);

    const int64_t indices = max_of(6 * lanes + own_places, model->plan.tokens.source);
    decoder->lists.room = (struct mirrored){arena_tensor(&arenas->work, DTYPE_I32, 1, indices),
                                            arena_tensor(&arenas->pinned, DTYPE_I32, 1, indices)};
    batcher_lay_out(decoder->batcher, &arenas->work, &arenas->pinned);
    picker_lay_out(&decoder->picker, arenas);
}

static int longer_first(const void *left, const void *right) {
    const struct decode_job *a = left, *b = right;
    const int32_t difference = b->example.source_length - a->example.source_length;
    return difference ? difference : (a->row > b->row) - (a->row < b->row);
}

void decoder_begin(struct decoder *decoder, struct decode_job *jobs, size_t count,
                   decoder_sink *sink, void *context) {
    qsort(jobs, count, sizeof *jobs, longer_first);
    decoder->waiting = jobs;
    decoder->end_of_waiting = jobs + count;
    decoder->sink = sink;
    decoder->sink_context = context;
    decoder->busy_slots = 0;
    /* No slot ever gets a longer row than the job of its own number. Packing them so leaves the end
     * of the cache untouched, and on a CPU that memory is never paged in. */
    int32_t place = 0;
    for (size_t i = 0; i < (size_t)decoder->plan.slots; i++) {
        decoder->slots[i].job = NULL;
        decoder->slots[i].first_source_place = place;
        if (i < count) place += jobs[i].example.source_length;
    }
}

/* Gives free slots to waiting rows, and lists the cache places of their tokens. */
static int32_t admit(struct decoder *decoder, const int32_t **places, int64_t *tokens) {
    const struct decoder_plan *plan = &decoder->plan;
    const int32_t room = decoder_tokens_needed(plan).source;
    int32_t *host_places = lists_add(&decoder->lists, places, room), rows = 0;
    for (int32_t i = 0; i < plan->slots && decoder->waiting < decoder->end_of_waiting; i++) {
        struct slot *slot = &decoder->slots[i];
        const struct example example = decoder->waiting->example;
        if (slot->job) continue;
        if (*tokens + example.source_length > room) break;
        REQUIRE(example.source_length <= plan->longest_source);
        slot->job = decoder->waiting++;
        search_begin(&slot->search, slot->job->row);
        decoder->admitted[rows++] =
            (struct example){example.source, NULL, example.source_length, 0};
        for (int32_t t = 0; t < example.source_length; t++)
            host_places[(*tokens)++] = slot->first_source_place + t;
    }
    decoder->busy_slots += rows;
    lists_upload(&decoder->lists, decoder->model->backend);
    return rows;
}

static void encode_waiting(struct decoder *decoder) {
    struct model *model = decoder->model;
    const int32_t *places;
    int64_t tokens = 0;
    const int32_t rows = admit(decoder, &places, &tokens);
    const struct batch *batch = batcher_build(decoder->batcher, decoder->admitted, rows);
    const struct pass pass = {model, &model->stacks[STACK_ENCODER], &batch->micros[0].source,
                              .rows = rows};
    const tensor memory = stack_forward(&pass);

    const struct layer_stack *stack = &model->stacks[STACK_DECODER];
    for (struct sublayer *s = stack->sublayers; s < stack->sublayers + stack->count; s++) {
        if (s->kind != CROSS_ATTENTION) continue;
        const tensor projected = in_use(&pass, s->memory_projected);
        traffic_visit(model->params, model->grid, s->bucket, USE_VALUES, NULL);
        linear_forward(linear_of(model, s->memory_in, memory, NULL), projected);
        OP(model->backend, scatter_rows, s->cache, tensor_rows(projected, 0, tokens), places);
    }
}

static int32_t cache_place(const struct decoder *decoder, int32_t lane, int32_t position) {
    const int32_t page = position / CACHE_PAGE * lane_count(&decoder->plan) + lane;
    return page * CACHE_PAGE + position % CACHE_PAGE;
}

/* Makes every live hypothesis a query. Beams that share a past share its places in the cache. */
static void list_queries(struct decoder *decoder, struct side *side, struct cache_step *cache) {
    const struct decoder_plan *plan = &decoder->plan;
    const int32_t lanes = lane_count(plan);
    int32_t *ids = lists_add(&decoder->lists, &side->ids, lanes);
    int32_t *new_places = lists_add(&decoder->lists, &cache->new_places, lanes);
    int32_t *own_starts = lists_add(&decoder->lists, &cache->self.starts, lanes);
    int32_t *own_lengths = lists_add(&decoder->lists, &cache->self.lengths, lanes);
    int32_t *source_starts = lists_add(&decoder->lists, &cache->cross.starts, lanes);
    int32_t *source_lengths = lists_add(&decoder->lists, &cache->cross.lengths, lanes);
    int32_t *links = lists_add(&decoder->lists, &cache->self.links, 0), link_count = 0, query = 0;

    for (int32_t i = 0; i < plan->slots; i++) {
        const struct slot *slot = &decoder->slots[i];
        for (int32_t j = 0; slot->job && j < slot->search.live_count; j++, query++) {
            const struct hypothesis *live = decoder->queries[query] = &slot->search.live[j];
            ids[query] = live->length ? live->ids[live->length - 1] : plan->rules.start_id;
            new_places[query] = live->places[live->length] =
                cache_place(decoder, i * plan->rules.lanes + j, live->length);
            own_starts[query] = link_count;
            own_lengths[query] = live->length + 1;
            memcpy(links + link_count, live->places, (size_t)own_lengths[query] * sizeof *links);
            link_count += own_lengths[query];
            source_starts[query] = slot->first_source_place;
            source_lengths[query] = slot->job->example.source_length;
            cache->self.longest = (int32_t)max_of(cache->self.longest, own_lengths[query]);
            cache->cross.longest = (int32_t)max_of(cache->cross.longest, source_lengths[query]);
        }
    }
    side->sequences.tokens = query;
    decoder->lists.used += link_count;
    lists_upload(&decoder->lists, decoder->model->backend);
}

static void forecast_next_tokens(struct decoder *decoder) {
    struct model *model = decoder->model;
    struct side side = {0};
    struct cache_step cache = {0};
    list_queries(decoder, &side, &cache);
    const struct pass pass = {model, &model->stacks[STACK_DECODER], &side, .cache = &cache};
    picker_start(&decoder->picker, decoder->queries, stack_forward(&pass));
}

static status choose_next_tokens(struct decoder *decoder) {
    int32_t query = 0;
    for (struct slot *slot = decoder->slots; slot < decoder->slots + decoder->plan.slots; slot++) {
        if (!slot->job) continue;
        struct search *search = &slot->search;
        picker_read(&decoder->picker, decoder->forecasts, query, search->live_count);
        query += search->live_count;
        for (int32_t i = 0; i < search->live_count; i++)
            if (!isfinite(decoder->forecasts[i].log_sum))
                return fail(STATUS_DIVERGED,
                            "the logits of row %" PRId64 " are not finite: the weights have "
                            "diverged. Use an earlier checkpoint.",
                            slot->job->row);
        search_advance(search, decoder->forecasts);
        if (search->live_count > 0) continue;
        decoder->sink(decoder->sink_context, slot->job, search->done,
                      (int32_t)min_of(search->done_count, decoder->plan.rules.candidates));
        slot->job = NULL;
        decoder->busy_slots--;
    }
    return OK;
}

/* Replicas that share their parameters all make each pass, with or without rows of their own. */
static bool on_any_in_step(const struct decoder *decoder, bool mine) {
    int any = mine;
    if (traffic_is_in_step(decoder->model->params))
        grid_reduce(decoder->model->grid, GRID_DATA, &any, 1, MPI_INT, MPI_LOR);
    return any;
}

status decoder_advance(struct decoder *decoder) {
    const int32_t free_slots = decoder->plan.slots - decoder->busy_slots;
    const int32_t enough =
        decoder->is_refilling ? 1 : (int32_t)divide_up(decoder->plan.slots, REFILL_DIVISOR);
    decoder->is_refilling =
        on_any_in_step(decoder, decoder->waiting < decoder->end_of_waiting && free_slots >= enough);
    const bool decodes = !decoder->is_refilling && on_any_in_step(decoder, decoder->busy_slots > 0);
    if (decoder->is_refilling) encode_waiting(decoder);
    if (decodes) forecast_next_tokens(decoder);
    TRY(grid_finish(decoder->model->grid));
    return grid_agree(decoder->model->grid, decodes ? choose_next_tokens(decoder) : OK);
}
