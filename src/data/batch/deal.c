#include "data/batch/deal.h"

#include "base/auto.h"
#include "base/memory.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A row, or a bin. */
struct costed {
    double cost;
    int32_t index;
};

double row_cost_of(struct row_cost cost, struct lengths lengths) {
    const double s = lengths.source, t = lengths.target;
    return s * (cost.s + s * cost.s_s) + t * (cost.t + t * cost.t_t + s * cost.s_t);
}

static int bin_count(const struct batch_plan *plan) { return plan->replicas * plan->micro_count; }

/* While a row is unassigned, some bin holds fewer than rows / bins rows, so the longest row fits
 * it. Likewise, fewer than half of the bins can hold over 2 tokens / bins of either side's tokens,
 * so some bin is within that on both sides. */
struct lengths batch_tokens_needed(struct batch_bounds bounds, int bins) {
    const int64_t rows = divide_up(bounds.rows, bins);
    const int64_t by_rows[] = {rows * bounds.longest.source, rows * bounds.longest.target};
    const struct lengths all = bounds.tokens;
    const int64_t by_tokens[] = {
        min_of(all.source, divide_up(2 * (int64_t)all.source, bins) + bounds.longest.source),
        min_of(all.target, divide_up(2 * (int64_t)all.target, bins) + bounds.longest.target)};
    const bool tokens_are_tighter =
        all.source && by_tokens[0] + by_tokens[1] < by_rows[0] + by_rows[1];
    const int64_t *needed = tokens_are_tighter ? by_tokens : by_rows;
    return (struct lengths){(int32_t)needed[0], (int32_t)needed[1]};
}

void deal_create(struct deal *deal, const struct batch_plan *plan) {
    const size_t rows = (size_t)plan->rows;
    *deal = (struct deal){.plan = plan, .leaves = 1};
    while (deal->leaves < bin_count(plan)) deal->leaves *= 2;
    deal->token_indices = memory_new(rows, sizeof *deal->token_indices);
    deal->own.rows = memory_new(rows, sizeof *deal->own.rows);
    deal->bins = memory_new((size_t)bin_count(plan), sizeof *deal->bins);
    deal->bin_of = memory_new(rows, sizeof *deal->bin_of);
    deal->by_cost = memory_new(rows, sizeof *deal->by_cost);
    deal->sorting = memory_new(rows, sizeof *deal->sorting);
    deal->tournament = memory_new(2 * (size_t)deal->leaves, sizeof *deal->tournament);
}

void deal_destroy(struct deal *deal) {
    free(deal->token_indices);
    free(deal->own.rows);
    free(deal->bins);
    free(deal->bin_of);
    free(deal->by_cost);
    free(deal->sorting);
    free(deal->tournament);
}

const struct bin *deal_own_bin(const struct deal *deal, int micro) {
    return &deal->bins[micro * deal->plan->replicas + deal->plan->replica];
}

static void count_tokens(struct deal *deal, const struct example *rows, int32_t count) {
    struct batch totals = {.rows = count};
    for (int32_t i = 0; i < count; i++) {
        const struct lengths lengths = {rows[i].source_length, rows[i].target_length};
        deal->token_indices[i] =
            (struct lengths){(int32_t)totals.source_tokens, (int32_t)totals.target_tokens};
        deal->by_cost[i] = (struct costed){row_cost_of(deal->plan->cost, lengths), i};
        totals.source_tokens += lengths.source;
        totals.target_tokens += lengths.target;
        totals.cost += deal->by_cost[i].cost;
    }
    deal->totals = totals;
}

/* No cost is negative, so costs are in the order of their bits, and these in the opposite one. */
static uint64_t sort_key(struct costed row) {
    uint64_t bits;
    memcpy(&bits, &row.cost, sizeof bits);
    return ~bits;
}

/* Costliest first, and equals in the batch's order. This radix sort skips the bytes in which all
 * rows agree, which under span corruption are all of them. */
static void sort_by_cost(struct deal *deal, int32_t count) {
    uint64_t differing = 0;
    for (int32_t i = 0; i < count; i++)
        differing |= sort_key(deal->by_cost[i]) ^ sort_key(deal->by_cost[0]);
    for (int shift = 0; shift < 64; shift += CHAR_BIT) {
        if (!(uint8_t)(differing >> shift)) continue;
        struct costed *from = deal->by_cost, *to = deal->sorting;
        int32_t places[UINT8_MAX + 2] = {0};
        for (int32_t i = 0; i < count; i++) places[(uint8_t)(sort_key(from[i]) >> shift) + 1]++;
        for (int byte = 0; byte < UINT8_MAX; byte++) places[byte + 1] += places[byte];
        for (int32_t i = 0; i < count; i++)
            to[places[(uint8_t)(sort_key(from[i]) >> shift)]++] = from[i];
        deal->by_cost = to;
        deal->sorting = from;
    }
}

/* ---- The tournament: node n holds the lighter of nodes 2 n and 2 n + 1, the first among equals,
 * so node 1 is the lightest bin. A bin that takes no more rows costs infinity. ---- */

static void play(struct costed *nodes, int64_t node) {
    nodes[node] = nodes[2 * node + (nodes[2 * node + 1].cost < nodes[2 * node].cost)];
}

static void begin_tournament(struct deal *deal) {
    for (int32_t bin = 0; bin < deal->leaves; bin++)
        deal->tournament[deal->leaves + bin] =
            (struct costed){bin < bin_count(deal->plan) ? 0 : INFINITY, bin};
    for (int64_t node = deal->leaves - 1; node > 0; node--) play(deal->tournament, node);
}

static void set_cost(struct deal *deal, int32_t bin, double cost) {
    struct costed *nodes = deal->tournament;
    nodes[deal->leaves + bin] = (struct costed){cost, bin};
    for (int64_t node = (deal->leaves + bin) / 2; node > 0; node /= 2) play(nodes, node);
}

/* A bin that once lacks room is closed, or each later row would try it again. The bin that
 * batch_tokens_needed promises has always had room. */
static int32_t lightest_with_room(struct deal *deal, struct example row) {
    const struct lengths room = deal->plan->tokens;
    for (;;) {
        const struct costed lightest = deal->tournament[1];
        REQUIRE(lightest.cost < INFINITY);
        const struct bin *bin = &deal->bins[lightest.index];
        if (bin->source_tokens + row.source_length <= room.source &&
            bin->target_tokens + row.target_length <= room.target)
            return lightest.index;
        set_cost(deal, lightest.index, INFINITY);
    }
}

/* Costliest first, each row goes to the lightest bin. */
static void assign(struct deal *deal, const struct example *rows, int32_t count) {
    sort_by_cost(deal, count);
    memset(deal->bins, 0, (size_t)bin_count(deal->plan) * sizeof *deal->bins);
    begin_tournament(deal);
    for (const struct costed *next = deal->by_cost; next < deal->by_cost + count; next++) {
        const struct example row = rows[next->index];
        const int32_t chosen = lightest_with_room(deal, row);
        struct bin *bin = &deal->bins[chosen];
        bin->cost += next->cost;
        bin->source_tokens += row.source_length;
        bin->target_tokens += row.target_length;
        bin->rows++;
        deal->bin_of[next->index] = chosen;
        set_cost(deal, chosen, bin->cost);
    }
}

/* Within a bin, the rows keep the batch's order. */
static void list_own_rows(struct deal *deal, int32_t count) {
    const struct batch_plan *plan = deal->plan;
    AUTO_FREE int32_t *places = memory_new((size_t)plan->micro_count, sizeof *places);
    deal->own.count = 0;
    for (int micro = 0; micro < plan->micro_count; micro++) {
        places[micro] = deal->own.count;
        deal->own.count += deal_own_bin(deal, micro)->rows;
    }
    for (int32_t row = 0; row < count; row++)
        if (deal->bin_of[row] % plan->replicas == plan->replica)
            deal->own.rows[places[deal->bin_of[row] / plan->replicas]++] = row;
}

void deal_rows(struct deal *deal, const struct example *rows, int32_t count) {
    count_tokens(deal, rows, count);
    assign(deal, rows, count);
    list_own_rows(deal, count);
}
