#include "generate/topk.h"

#include "base/memory.h"

#include <math.h>
#include <stdlib.h>

enum {
    MOST_BEAMS_IN_ONE_ROUND = 8, /* For these, a second wait for the device would gain nothing. */
    PICKED_FIRST = 4,
};

void topk_create(struct topk *topk, const struct params *params, struct grid *grid,
                 const struct search_rules *rules, int32_t id_limit, int32_t most_queries) {
    *topk = (struct topk){
        params,   grid,         rules,
        id_limit, most_queries, .special_ends = memory_new((size_t)most_queries, sizeof(int32_t))};
}

void topk_destroy(struct topk *topk) {
    free(topk->special_ends);
    free(topk->host_logits);
}

static int tp_ranks(const struct topk *topk) { return topk->params->position.tp_size; }

static bool takes_all(const struct topk *topk) { return search_logits_needed(topk->rules) == 0; }

bool topk_needs_floors(const struct topk *topk) {
    return !topk->rules->samples && topk->rules->beams > MOST_BEAMS_IN_ONE_ROUND;
}

/* The ids that a rank holds and that may be chosen. */
static struct range choosable(const struct topk *topk, int rank) {
    struct range ids = params_vocab_shard(&topk->params->architecture, tp_ranks(topk), rank);
    ids.count = max_of(0, min_of(ids.count, topk->id_limit - ids.first));
    return ids;
}

static struct mirrored mirror(struct arenas *arenas, enum dtype type, int64_t rows, int64_t cols) {
    return (struct mirrored){arena_tensor(&arenas->work, type, rows, cols),
                             arena_tensor(&arenas->pinned, type, rows, cols)};
}

void topk_lay_out(struct topk *topk, struct arenas *arenas) {
    const struct search_rules *rules = topk->rules;
    const enum dtype accum = topk->params->backend->accum;
    const int64_t queries = topk->most_queries, gathered = queries * tp_ranks(topk);
    const struct range widest = params_vocab_shard(&topk->params->architecture, tp_ranks(topk), 0);
    const int64_t vocab = round_up(widest.count, PARAMS_WIDTH_MULTIPLE);
    const int64_t picked = search_logits_needed(rules);
    topk->logits = arena_tensor(&arenas->work, accum, takes_all(topk) ? 0 : queries, vocab);
    topk->summaries = mirror(arenas, accum, gathered, SUMMARY_COUNT);
    topk->best.logits = mirror(arenas, accum, gathered, takes_all(topk) ? vocab : picked);
    topk->best.ids = mirror(arenas, DTYPE_I32, gathered, picked);
    if (topk_needs_floors(topk)) {
        topk->few.logits = mirror(arenas, accum, gathered, PICKED_FIRST);
        topk->few.ids = mirror(arenas, DTYPE_I32, gathered, PICKED_FIRST);
        topk->floors = mirror(arenas, accum, queries, 1);
    }

    const int64_t specials = queries * search_most_special_ids(rules);
    topk->special_queries = mirror(arenas, DTYPE_I32, 1, specials);
    topk->special_ids = mirror(arenas, DTYPE_I32, 1, specials);
    topk->special_logits = mirror(arenas, accum, 1, specials);
}

static void download(const struct topk *topk, const struct mirrored *to, tensor from) {
    OP(topk->params->backend, download, to->host.data, from.data, tensor_bytes(from));
}

/* Lists the ids whose logits are taken out, so that the largest of the others can be picked.
 * Returns the room for those logits. */
static tensor list_special(struct topk *topk, const struct hypothesis *const *hypotheses) {
    int32_t *queries = topk->special_queries.host.data, *ids = topk->special_ids.host.data;
    int32_t count = 0;
    for (int32_t query = 0; hypotheses && query < topk->queries; query++) {
        topk->special_ends[query] =
            count + search_special_ids(topk->rules, hypotheses[query], ids + count);
        while (count < topk->special_ends[query]) queries[count++] = query;
    }
    const size_t bytes = (size_t)count * sizeof(int32_t);
    if (count) OP(topk->params->backend, upload, topk->special_queries.device.data, queries, bytes);
    if (count) OP(topk->params->backend, upload, topk->special_ids.device.data, ids, bytes);
    return tensor_cols(topk->special_logits.device, 0, count);
}

static tensor own_rows(const struct topk *topk, const struct mirrored *all) {
    const int64_t rank = grid_rank(topk->grid, GRID_TP);
    return tensor_rows(all->device, rank * topk->queries, topk->queries);
}

static void gather_to_host(const struct topk *topk, const struct mirrored *all) {
    const tensor used = tensor_rows(all->device, 0, (int64_t)tp_ranks(topk) * topk->queries);
    grid_all_gather(topk->grid, GRID_TP, used);
    download(topk, all, used);
}

struct logits topk_begin(struct topk *topk, int32_t queries) {
    topk->queries = queries;
    return (struct logits){takes_all(topk) ? own_rows(topk, &topk->best.logits) : topk->logits,
                           .is_deferred = !takes_all(topk) && !topk_needs_floors(topk) &&
                                          topk->best.ids.device.cols <= MOST_FUSED_PICKS};
}

static void gather_picks(struct topk *topk, const struct picks *picks) {
    if (!takes_all(topk)) gather_to_host(topk, &picks->ids);
    gather_to_host(topk, &picks->logits);
    topk->latest = picks;
}

static void pick(struct topk *topk, const struct picks *picks, tensor summary, tensor floors) {
    const struct range ids = choosable(topk, grid_rank(topk->grid, GRID_TP));
    if (!takes_all(topk))
        OP(topk->params->backend, top_logits,
           &(struct top_k){own_rows(topk, &picks->logits), own_rows(topk, &picks->ids), summary,
                           topk->made, floors, (int32_t)ids.first, (int32_t)ids.count});
    gather_picks(topk, picks);
}

/* Where no logit is ever taken out first, one read of them serves the summary and the picks. */
static void summarize_and_pick(struct topk *topk, tensor taken) {
    struct backend *backend = topk->params->backend;
    const int32_t first_id = (int32_t)topk->params->vocab.first;
    const tensor summary = own_rows(topk, &topk->summaries);
    const bool is_fused = !takes_all(topk) && !search_has_special_ids(topk->rules);
    if (!is_fused) OP(backend, summarize_logits, summary, topk->made, NULL, first_id);
    if (taken.cols)
        OP(backend, take_logits, taken, topk->made, topk->special_queries.device.data,
           topk->special_ids.device.data, first_id);
    pick(topk, topk_needs_floors(topk) ? &topk->few : &topk->best, is_fused ? summary : (tensor){0},
         (tensor){0});
}

static void pick_with_head(struct topk *topk, struct matmul head, tensor taken) {
    const struct logit_picking picking = {
        .summary = own_rows(topk, &topk->summaries),
        .taken = taken,
        .best = own_rows(topk, &topk->best.logits),
        .ids = own_rows(topk, &topk->best.ids),
        .head = head,
        .cap = topk->params->architecture.logit_cap,
        .first_id = (int32_t)topk->params->vocab.first,
        .entries = (int32_t)topk->params->vocab.count,
        .choosable = (int32_t)choosable(topk, grid_rank(topk->grid, GRID_TP)).count,
        .taken_rows = topk->special_queries.device.data,
        .taken_ids = topk->special_ids.device.data,
    };
    OP(topk->params->backend, pick_logits, &picking);
    gather_picks(topk, &topk->best);
}

void topk_start(struct topk *topk, const struct hypothesis *const *hypotheses, struct logits made) {
    const tensor taken = list_special(topk, hypotheses);
    topk->made = made.values;
    if (made.is_deferred)
        pick_with_head(topk, made.deferred, taken);
    else
        summarize_and_pick(topk, taken);
    gather_to_host(topk, &topk->summaries);
    if (!taken.cols) return;
    grid_all_reduce(topk->grid, GRID_TP, taken);
    download(topk, &topk->special_logits, taken);
}

void topk_pick_above(struct topk *topk, const double *floors) {
    const tensor used = tensor_rows(topk->floors.device, 0, topk->queries);
    for (int32_t query = 0; query < topk->queries; query++)
        tensor_set(topk->floors.host, query, 0, floors[query]);
    OP(topk->params->backend, upload, used.data, topk->floors.host.data, tensor_bytes(used));
    pick(topk, &topk->best, (tensor){0}, used);
}

static double lse_of(const struct topk *topk, int32_t query) {
    const tensor summaries = topk->summaries.host;
    const int64_t end = (int64_t)tp_ranks(topk) * topk->queries;
    double largest = -INFINITY, sum = 0;
    for (int64_t row = query; row < end; row += topk->queries)
        largest = fmax(largest, tensor_get(summaries, row, SUMMARY_MAX));
    for (int64_t row = query; row < end; row += topk->queries)
        sum += tensor_get(summaries, row, SUMMARY_EXP_SUM) *
               exp(tensor_get(summaries, row, SUMMARY_MAX) - largest);
    return largest + log(sum);
}

static int32_t special_start(const struct topk *topk, int32_t query) {
    return query ? topk->special_ends[query - 1] : 0;
}

static struct top_logits top_logits_of(const struct topk *topk, int32_t query,
                                       struct token_logit *logits) {
    int32_t count = 0;
    for (int32_t i = special_start(topk, query); i < topk->special_ends[query]; i++)
        logits[count++] = (struct token_logit){((const int32_t *)topk->special_ids.host.data)[i],
                                               tensor_get(topk->special_logits.host, 0, i)};
    const int32_t special_count = count;
    const bool all = takes_all(topk);
    const struct picks *picks = topk->latest;
    for (int rank = 0; rank < tp_ranks(topk); rank++) {
        const int64_t row = (int64_t)rank * topk->queries + query;
        const struct range ids = choosable(topk, rank);
        for (int64_t i = 0; i < (all ? ids.count : picks->logits.host.cols); i++) {
            const double logit = tensor_get(picks->logits.host, row, i);
            if (!all && logit == -INFINITY) break;
            const int32_t id =
                all ? (int32_t)(ids.first + i) : (int32_t)tensor_get(picks->ids.host, row, i);
            if (logit > -INFINITY) logits[count++] = (struct token_logit){id, logit};
        }
    }
    return (struct top_logits){lse_of(topk, query), logits, special_count, count};
}

void topk_read(struct topk *topk, struct top_logits *tops, int32_t first, int32_t count) {
    const int64_t specials = special_start(topk, first + count) - special_start(topk, first);
    const int64_t most = specials + topk->latest->logits.host.cols * tp_ranks(topk) * count;
    struct token_logit *logits = topk->host_logits =
        memory_reserve(topk->host_logits, &topk->host_capacity, (size_t)most, sizeof *logits);
    for (int32_t i = 0; i < count; i++) {
        tops[i] = top_logits_of(topk, first + i, logits);
        logits += tops[i].count;
    }
}
