#include "generate/token_step.h"

#include "base/index_lists.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

enum {
    CACHE_PAGE = 16,     /* Consecutive rows of a lone beam. Short outputs touch few pages. */
    QUERY_MULTIPLE = 16, /* Smaller counts are padded to powers of two. */
    MOST_MULTIPLES = 32, /* Larger batches are padded more coarsely, to keep their graphs few. */
    LISTS_BY_QUERY = 6,  /* In token_step_begin. An overrun fails a check. */
};

/* The steps with one count of queries. */
struct step_graph {
    struct graph graph;
    struct logits made; /* A replay does not call model_decode, which returns this. */
};

struct token_step {
    struct model *model;
    struct backend *backend;
    struct topk *topk;
    int32_t slots, longest_source;
    int32_t most_queries, multiple;       /* The multiple is 1 where nothing is padded. */
    struct step_graph *graphs;            /* By count of queries, and whether the step absorbs. */
    const struct hypothesis **hypotheses; /* By query. */
    struct index_lists lists;
    int64_t number;   /* Counts the steps. */
    int64_t *kept_in; /* By row of the KV cache: the last step in which a beam kept it. */

    /* Of the step in hand: its arguments, and the host's side of their lists. */
    struct side side;
    struct decode_step cache;
    int32_t *ids, *own_starts, *own_lengths, *source_starts, *source_lengths, *groups, *block_table;
    int32_t table_size, next_row;
};

static size_t graph_count(const struct token_step *step) {
    return 2 * ((size_t)step->most_queries + 1);
}

/* Padding queries have the rows of the KV cache from here on. */
static int32_t first_spare_row(const struct token_step *step) {
    return step->most_queries * (int32_t)round_up(step->topk->rules->max_tokens, CACHE_PAGE);
}

struct token_step *token_step_create(struct model *model, struct backend *backend,
                                     struct topk *topk, int32_t slots, int32_t longest_source) {
    struct token_step *step = memory_new(1, sizeof *step);
    const int32_t most = slots * topk->rules->beams;
    const int64_t multiple = round_up(divide_up(most, MOST_MULTIPLES), QUERY_MULTIPLE);
    *step = (struct token_step){model,
                                backend,
                                topk,
                                slots,
                                longest_source,
                                most,
                                .multiple =
                                    backend->request.kind == BACKEND_CUDA ? (int32_t)multiple : 1};
    step->graphs = memory_new(graph_count(step), sizeof(struct step_graph));
    step->hypotheses = memory_new((size_t)most, sizeof(struct hypothesis *));
    step->kept_in = memory_new((size_t)first_spare_row(step), sizeof(int64_t));
    return step;
}

void token_step_destroy(struct token_step *step) {
    free(step->graphs);
    free(step->hypotheses);
    free(step->kept_in);
    free(step);
}

int32_t token_step_cache_rows(const struct token_step *step) {
    return first_spare_row(step) + step->multiple - 1;
}

static int64_t list_entries(const struct token_step *step, int64_t table_size) {
    return LISTS_BY_QUERY * (int64_t)step->most_queries + 1 + table_size;
}

void token_step_lay_out(struct token_step *step, struct arenas *arenas) {
    const int64_t entries = list_entries(step, token_step_cache_rows(step));
    step->lists.device = arena_tensor(&arenas->work, DTYPE_I32, 1, entries);
    step->lists.host = arena_tensor(&arenas->pinned, DTYPE_I32, 1, entries);
    memset(step->graphs, 0, graph_count(step) * sizeof(struct step_graph));
}

/* ---- The lists, which lie at the same places in every step ---- */

void token_step_begin(struct token_step *step, bool absorbs) {
    struct index_lists *lists = &step->lists;
    struct decode_step *cache = &step->cache;
    const int32_t most = step->most_queries;
    step->number++;
    step->side = (struct side){0};
    *cache = (struct decode_step){.groups.largest = step->topk->rules->beams, .absorbs = absorbs};
    step->ids = index_lists_add(lists, &step->side.ids, most);
    step->own_starts = index_lists_add(lists, &cache->own.starts, most);
    step->own_lengths = index_lists_add(lists, &cache->own.lengths, most);
    step->source_starts = index_lists_add(lists, &cache->source.starts, most);
    step->source_lengths = index_lists_add(lists, &cache->source.lengths, most);
    step->groups = index_lists_add(lists, &cache->groups.offsets, most + 1);
    step->block_table = index_lists_add(lists, &cache->own.block_table, 0);
    REQUIRE(lists->used == list_entries(step, 0));
    index_lists_end(lists);
    step->groups[0] = step->table_size = step->next_row = 0;
}

static void add_query(struct token_step *step, const struct hypothesis *hypothesis,
                      struct range source) {
    const int32_t query = step->side.sequences.tokens++, length = hypothesis->length;
    step->hypotheses[query] = hypothesis;
    step->ids[query] = length ? hypothesis->ids[length - 1] : step->topk->rules->start_id;
    step->own_starts[query] = step->table_size;
    step->own_lengths[query] = length + 1;
    memcpy(step->block_table + step->table_size, hypothesis->cache_rows,
           (size_t)(length + 1) * sizeof(int32_t));
    step->table_size += length + 1;
    step->source_starts[query] = (int32_t)source.first;
    step->source_lengths[query] = (int32_t)source.count;
    step->cache.own.longest = (int32_t)max_of(step->cache.own.longest, length + 1);
    step->cache.source.longest = (int32_t)max_of(step->cache.source.longest, source.count);
}

static void end_group(struct token_step *step) {
    step->groups[++step->cache.groups.count] = step->side.sequences.tokens;
}

void token_step_keep(struct token_step *step, const struct search *search) {
    for (int32_t beam = 0; search->rules->beams > 1 && beam < search->live_count; beam++)
        for (int32_t t = 0; t < search->live[beam].length; t++)
            step->kept_in[search->live[beam].cache_rows[t]] = step->number;
}

/* Beams share the rows of a common past, and most beams die. So they take the first rows that none
 * reads any more, and on a CPU most of the cache is never paged in. */
static int32_t take_cache_row(struct token_step *step, int32_t slot, int32_t position) {
    if (step->topk->rules->beams == 1)
        return (position / CACHE_PAGE * step->slots + slot) * CACHE_PAGE + position % CACHE_PAGE;
    while (step->kept_in[step->next_row] == step->number) step->next_row++;
    return step->next_row++;
}

void token_step_add(struct token_step *step, int32_t slot, const struct search *search,
                    struct range source) {
    for (int32_t beam = 0; beam < search->live_count; beam++) {
        const struct hypothesis *live = &search->live[beam];
        live->cache_rows[live->length] = take_cache_row(step, slot, live->length);
        add_query(step, live, source);
    }
    end_group(step);
}

static int32_t padded_count(const struct token_step *step, int32_t count) {
    int64_t padded = 1;
    while (padded < count && padded < step->multiple) padded *= 2;
    if (count > padded || padded > step->multiple) padded = round_up(count, step->multiple);
    return (int32_t)min_of(padded, step->most_queries);
}

/* A padding query begins an output for the first token of the first query's source. Afterwards the
 * arguments depend on the count of queries alone. */
static void pad(struct token_step *step) {
    const int32_t live = step->side.sequences.tokens, count = padded_count(step, live);
    for (int32_t query = live; query < count; query++) {
        int32_t row = first_spare_row(step) + query - live;
        add_query(step, &(struct hypothesis){.cache_rows = &row},
                  (struct range){step->source_starts[0], 1});
        step->hypotheses[query] = step->hypotheses[0]; /* For top-k, whose picks are not read. */
        end_group(step);
    }
    while (step->cache.groups.count < min_of(count, step->slots + step->multiple - 1))
        end_group(step);
    step->cache.own.longest = step->topk->rules->max_tokens;
    step->cache.source.longest = step->longest_source;
}

/* ---- The ops ---- */

static struct step_graph *graph_of(const struct token_step *step) {
    return &step->graphs[2 * step->side.sequences.tokens + step->cache.absorbs];
}

struct decoder_call {
    struct token_step *step;
    struct logits buffers;
};

static void call_decoder(void *context) {
    const struct decoder_call *call = context;
    struct token_step *step = call->step;
    graph_of(step)->made = model_decode(step->model, &step->side, &step->cache, call->buffers);
}

/* Top-k stays outside the graph, since the ids that it takes out differ in number. The host issues
 * it while the graph runs. */
static void issue(struct token_step *step, const struct hypothesis *const *hypotheses) {
    struct backend *backend = step->backend;
    OP(backend, upload, step->lists.device.data, step->lists.host.data,
       (size_t)list_entries(step, step->table_size) * sizeof(int32_t));
    struct decoder_call call = {step, topk_begin(step->topk, step->side.sequences.tokens)};
    if (model_decodes_in_a_graph(step->model))
        backend->ops->replay(backend, &graph_of(step)->graph, call_decoder, &call);
    else
        call_decoder(&call);
    topk_start(step->topk, hypotheses, graph_of(step)->made);
}

void token_step_run(struct token_step *step) {
    if (step->multiple > 1 && step->side.sequences.tokens > 0) pad(step);
    issue(step, step->hypotheses);
}

void token_step_dry_run(struct token_step *step, bool absorbs, struct lengths lengths) {
    step->side = (struct side){.sequences.tokens = step->most_queries};
    step->cache = (struct decode_step){.own.longest = lengths.target,
                                       .source.longest = lengths.source,
                                       .groups = {NULL, step->slots, step->topk->rules->beams},
                                       .absorbs = absorbs};
    step->table_size = step->most_queries * lengths.target;
    issue(step, NULL);
}
