#include "generate/topk.h"

#include "base/memory.h"

#include <math.h>
#include <stdlib.h>

void picker_create(struct picker *picker, const struct model *model,
                   const struct search_rules *rules, int32_t id_limit, int32_t most_queries) {
    *picker = (struct picker){
        .model = model,
        .rules = rules,
        .id_limit = id_limit,
        .most_queries = most_queries,
        .special_ends = memory_new((size_t)most_queries, sizeof(int32_t)),
    };
}

void picker_destroy(struct picker *picker) {
    free(picker->special_ends);
    free(picker->forecast_logits);
}

static int model_ranks(const struct picker *picker) {
    return picker->model->params->placement.model_size;
}

static bool takes_all(const struct picker *picker) {
    return search_logits_needed(picker->rules) == 0;
}

/* The ids that a rank holds and that may be chosen. */
static struct range choosable(const struct picker *picker, int rank) {
    struct range ids =
        params_vocab_share(&picker->model->params->architecture, model_ranks(picker), rank);
    ids.count = max_of(0, min_of(ids.count, picker->id_limit - ids.first));
    return ids;
}

static struct mirrored mirror(struct arenas *arenas, enum dtype type, int64_t rows, int64_t cols) {
    return (struct mirrored){arena_tensor(&arenas->work, type, rows, cols),
                             arena_tensor(&arenas->pinned, type, rows, cols)};
}

void picker_lay_out(struct picker *picker, struct arenas *arenas) {
    const struct model *model = picker->model;
    const struct search_rules *rules = picker->rules;
    const enum dtype wide = model->backend->wide;
    const int64_t queries = picker->most_queries, gathered = queries * model_ranks(picker);
    const struct range widest =
        params_vocab_share(&model->params->architecture, model_ranks(picker), 0);
    const int64_t vocab = round_up(widest.count, PARAMS_WIDTH_MULTIPLE);
    const int64_t picked = search_logits_needed(rules);
    picker->logits = arena_tensor(&arenas->work, wide, takes_all(picker) ? 0 : queries, vocab);
    picker->summaries = mirror(arenas, wide, gathered, SUMMARY_COUNT);
    picker->best = mirror(arenas, wide, gathered, takes_all(picker) ? vocab : picked);
    picker->best_ids = mirror(arenas, DTYPE_I32, gathered, picked);

    const bool looks_back = rules->repetition_penalty != 1 || rules->no_repeat_ngram > 0;
    const int64_t specials = queries * (looks_back ? rules->max_tokens + 1 : 1);
    picker->special_queries = mirror(arenas, DTYPE_I32, 1, specials);
    picker->special_ids = mirror(arenas, DTYPE_I32, 1, specials);
    picker->special_logits = mirror(arenas, wide, 1, specials);
}

static void download(const struct picker *picker, const struct mirrored *to, tensor from) {
    OP(picker->model->backend, download, to->host.data, from.data, tensor_bytes(from));
}

/* Takes the special ids' logits out, so that the largest of the others can be picked. */
static void take_special(struct picker *picker, const struct hypothesis *const *hypotheses,
                         tensor logits) {
    const struct model *model = picker->model;
    int32_t *queries = picker->special_queries.host.data, *ids = picker->special_ids.host.data;
    int32_t count = 0;
    for (int32_t query = 0; query < picker->queries; query++) {
        picker->special_ends[query] =
            count + search_special_ids(picker->rules, hypotheses[query], ids + count);
        while (count < picker->special_ends[query]) queries[count++] = query;
    }
    if (count == 0) return;
    const size_t bytes = (size_t)count * sizeof(int32_t);
    const tensor taken = tensor_cols(picker->special_logits.device, 0, count);
    OP(model->backend, upload, picker->special_queries.device.data, queries, bytes);
    OP(model->backend, upload, picker->special_ids.device.data, ids, bytes);
    OP(model->backend, take_logits, taken, logits, picker->special_queries.device.data,
       picker->special_ids.device.data, (int32_t)model->params->vocab.first);
    grid_sum(model->grid, GRID_MODEL, taken);
    download(picker, &picker->special_logits, taken);
}

static tensor own_rows(const struct picker *picker, const struct mirrored *all) {
    const int64_t rank = grid_rank(picker->model->grid, GRID_MODEL);
    return tensor_rows(all->device, rank * picker->queries, picker->queries);
}

static void gather_to_host(const struct picker *picker, const struct mirrored *all) {
    const tensor used = tensor_rows(all->device, 0, (int64_t)model_ranks(picker) * picker->queries);
    grid_gather(picker->model->grid, GRID_MODEL, used);
    download(picker, all, used);
}

void picker_start(struct picker *picker, const struct hypothesis *const *hypotheses,
                  tensor output) {
    const struct model *model = picker->model;
    picker->queries = (int32_t)output.rows;
    const tensor best = own_rows(picker, &picker->best);
    const tensor logits = head_logits(model, takes_all(picker) ? best : picker->logits, output);
    download(picker, &picker->summaries,
             head_summaries(model, picker->summaries.device, logits, NULL));
    take_special(picker, hypotheses, logits);
    if (!takes_all(picker)) {
        const struct range ids = choosable(picker, grid_rank(model->grid, GRID_MODEL));
        OP(model->backend, top_logits, best, own_rows(picker, &picker->best_ids),
           tensor_cols(logits, 0, ids.count), (int32_t)ids.first);
        gather_to_host(picker, &picker->best_ids);
    }
    gather_to_host(picker, &picker->best);
}

static double log_sum_of(const struct picker *picker, int32_t query) {
    const tensor summaries = picker->summaries.host;
    const int64_t end = (int64_t)model_ranks(picker) * picker->queries;
    double largest = -INFINITY, sum = 0;
    for (int64_t row = query; row < end; row += picker->queries)
        largest = fmax(largest, tensor_get(summaries, row, SUMMARY_MAX));
    for (int64_t row = query; row < end; row += picker->queries)
        sum += tensor_get(summaries, row, SUMMARY_EXP_SUM) *
               exp(tensor_get(summaries, row, SUMMARY_MAX) - largest);
    return largest + log(sum);
}

static int32_t special_start(const struct picker *picker, int32_t query) {
    return query ? picker->special_ends[query - 1] : 0;
}

static struct forecast forecast_of(const struct picker *picker, int32_t query,
                                   struct token_logit *logits) {
    int32_t count = 0;
    for (int32_t i = special_start(picker, query); i < picker->special_ends[query]; i++)
        logits[count++] = (struct token_logit){((const int32_t *)picker->special_ids.host.data)[i],
                                               tensor_get(picker->special_logits.host, 0, i)};
    const int32_t special_count = count;
    const bool all = takes_all(picker);
    for (int rank = 0; rank < model_ranks(picker); rank++) {
        const int64_t row = (int64_t)rank * picker->queries + query;
        const struct range ids = choosable(picker, rank);
        for (int64_t i = 0; i < (all ? ids.count : picker->best.host.cols); i++) {
            const double logit = tensor_get(picker->best.host, row, i);
            const int32_t id =
                all ? (int32_t)(ids.first + i) : (int32_t)tensor_get(picker->best_ids.host, row, i);
            if (logit > -INFINITY) logits[count++] = (struct token_logit){id, logit};
        }
    }
    return (struct forecast){log_sum_of(picker, query), logits, special_count, count};
}

void picker_read(struct picker *picker, struct forecast *forecasts, int32_t first, int32_t count) {
    const int64_t specials = special_start(picker, first + count) - special_start(picker, first);
    const int64_t most = specials + picker->best.host.cols * model_ranks(picker) * count;
    struct token_logit *logits = picker->forecast_logits = memory_reserve(
        picker->forecast_logits, &picker->forecast_capacity, (size_t)most, sizeof *logits);
    for (int32_t i = 0; i < count; i++) {
        forecasts[i] = forecast_of(picker, first + i, logits);
        logits += forecasts[i].count;
    }
}
