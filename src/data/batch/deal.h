/* deal.h: assigns a batch's rows to bins, each of which is one micro-batch of one DP rank. Every
 * rank finds the same assignment, from the rows' lengths alone, in O(rows log bins). */
#pragma once
#include "data/batch/batch.h"

struct bin {
    double cost;
    int64_t source_tokens, target_tokens;
    int32_t rows;
};

struct deal {
    const struct batch_plan *plan;
    struct batch totals;           /* Without its micro-batches. */
    struct lengths *token_indices; /* By row: its first tokens' indices in the whole batch. */
    struct own_rows own;           /* Those of this rank's first bin, then of its second... */

    struct bin *bins;
    int32_t *bin_of; /* By row. */
    struct costed *by_cost, *sorting;
    struct costed *tournament; /* Among the bins; it has this many leaves. */
    int64_t leaves;
};

void deal_create(struct deal *deal, const struct batch_plan *plan);
void deal_destroy(struct deal *deal);
void deal_rows(struct deal *deal, const struct example *rows, int32_t count);
/* This rank's bin for that micro-batch. */
const struct bin *deal_own_bin(const struct deal *deal, int micro);
