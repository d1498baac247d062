/* plan_search.c: goes through the parallel configurations that the settings allow. */
#include "engine/plan.h"

#include <limits.h>

/* Under train.batch_tokens, a micro-batch has room for twice its share and one row more. */
enum { MOST_PASSES_PER_FULL_ROW = 8 };

/* The bounds of each choice, apart from `data`, which follows. */
struct choices {
    struct parallel_config least, most;
    bool may_span_nodes;
};

static struct choices allowed_by(const struct problem *problem) {
    static const enum sharding shardings[] = {[SHARD_NONE] = SHARDING_NONE,
                                              [SHARD_OPTIMIZER] = SHARDING_OPTIMIZER,
                                              [SHARD_PARAMETERS] = SHARDING_PARAMETERS};
    const struct settings *settings = problem->settings;
    struct parallel_config least = {.model = 1, .accumulate = 1};
    struct parallel_config most = {.model =
                                       architecture_fewest_heads(&problem->source->architecture),
                                   .sharding = SHARDING_PARAMETERS,
                                   .recomputes = problem->requirements.training.rows > 0,
                                   .accumulate = INT_MAX,
                                   .is_sequence_parallel = problem->requirements.training.rows > 0};
    if (settings->grid.model != SETTING_UNSET) least.model = most.model = (int)settings->grid.model;
    if (settings->grid.shard != SHARD_AUTO)
        least.sharding = most.sharding = shardings[settings->grid.shard];
    if (settings->grid.recompute != RECOMPUTE_AUTO)
        least.recomputes = most.recomputes = settings->grid.recompute == RECOMPUTE_LAYERS;
    if (settings->grid.sequence_parallel.is_set)
        least.is_sequence_parallel = most.is_sequence_parallel =
            settings->grid.sequence_parallel.value;
    if (settings->train.accumulate != SETTING_UNSET)
        least.accumulate = most.accumulate = (int)settings->train.accumulate;
    return (struct choices){least, most, .may_span_nodes = least.model == most.model};
}

/* Nothing that was not asked for, except a split that gives idle ranks something to do. */
static struct choices plainest_of(struct choices allowed, const struct problem *problem) {
    const int64_t rows = problem->requirements.training.rows;
    struct choices plainest = allowed;
    plainest.most = allowed.least;
    if (rows > 0 && rows < problem->machine.ranks) plainest.most.model = allowed.most.model;
    return plainest;
}

/* Any that fits is better than any that does not. Plainer plans are tried first, and so keep the
 * benefit of the doubt in a calculated time. */
static void keep_better(struct plan *best, struct plan other, const struct problem *problem) {
    const bool is_timed = plan_is_timed(problem);
    if (is_timed && plan_fits(&other)) plan_add_time(&other, problem);
    const bool is_cheaper = other.cost * (is_timed ? PLAN_MARGIN : 1) < best->cost;
    const bool is_better = plan_fits(&other)
                               ? !plan_fits(best) || is_cheaper
                               : !plan_fits(best) && other.footprint.total < best->footprint.total;
    if (is_better) *best = other;
}

/* Halves the range of micro-batches, from the trial's to `most`, for the fewest that fit. */
static struct plan with_fewest_passes(const struct problem *problem, struct parallel_config trial,
                                      int most) {
    int least = (int)min_of(trial.accumulate, most);
    trial.accumulate = least;
    struct plan best = plan_weigh(problem, trial);
    if (plan_fits(&best) || least++ == most) return best;
    trial.accumulate = most;
    best = plan_weigh(problem, trial);
    while (plan_fits(&best) && least < best.parallel_config.accumulate) {
        trial.accumulate = least + (best.parallel_config.accumulate - least) / 2;
        const struct plan fewer = plan_weigh(problem, trial);
        if (plan_fits(&fewer))
            best = fewer;
        else
            least = trial.accumulate + 1;
    }
    return best;
}

/* More micro-batches and recomputing only add time to the configuration that has neither. */
static bool might_be_faster(const struct plan *best, const struct problem *problem,
                            struct parallel_config least) {
    if (!plan_is_timed(problem) || !plan_fits(best)) return true;
    struct plan bound = {.parallel_config = least};
    plan_add_time(&bound, problem);
    return bound.cost * PLAN_MARGIN < best->cost;
}

/* Recomputing can pay only by sparing micro-batches. */
static void search_passes(struct plan *best, const struct problem *problem,
                          struct parallel_config least, bool may_recompute, int most) {
    if (!might_be_faster(best, problem, least)) return;
    const struct plan plan = with_fewest_passes(problem, least, most);
    keep_better(best, plan, problem);
    const bool has_fewest = plan_fits(&plan) && plan.parallel_config.accumulate <= least.accumulate;
    if (has_fewest || least.recomputes || !may_recompute) return;
    least.recomputes = true;
    keep_better(best, with_fewest_passes(problem, least, most), problem);
}

static void search_grid(struct plan *best, const struct problem *problem, struct choices choices,
                        int model, enum sharding sharding) {
    const struct batch_bounds *training = &problem->requirements.training;
    const int data = problem->machine.ranks / model;
    if (data == 1 && sharding != choices.least.sharding) return;
    const int64_t rows = training->rows ? training->rows : problem->requirements.evaluating.rows;
    const int64_t useful =
        training->tokens.source ? MOST_PASSES_PER_FULL_ROW * plan_full_rows(*training) : rows;
    const int64_t asked = max_of(choices.least.accumulate, divide_up(useful, data));
    const int most =
        (int)max_of(1, min_of(min_of(choices.most.accumulate, asked), divide_up(rows, data)));
    if (model == 1) choices.most.is_sequence_parallel = choices.least.is_sequence_parallel;
    for (int split = choices.least.is_sequence_parallel; split <= choices.most.is_sequence_parallel;
         split++)
        search_passes(best, problem,
                      (struct parallel_config){data, model, sharding, choices.least.recomputes,
                                               choices.least.accumulate, split},
                      choices.most.recomputes, most);
}

/* Sharded parameters come last: they depend most on the network, and slow decoding down. */
static bool search(struct plan *best, const struct problem *problem, struct choices choices) {
    const struct machine machine = problem->machine;
    for (enum sharding level = choices.least.sharding; level <= choices.most.sharding; level++)
        for (int model = choices.least.model; model <= choices.most.model; model++)
            if ((choices.may_span_nodes ? machine.ranks : machine.node_ranks) % model == 0)
                search_grid(best, problem, choices, model, level);
    return plan_fits(best);
}

struct plan plan_search(const struct problem *problem) {
    struct choices allowed = allowed_by(problem);
    struct plan best = {.footprint.total = INT64_MAX};
    if (!plan_is_timed(problem) && search(&best, problem, plainest_of(allowed, problem)))
        return best;
    if (search(&best, problem, allowed)) return best;
    if (allowed.may_span_nodes || problem->machine.node_ranks == problem->machine.ranks)
        return best;
    allowed.may_span_nodes = true;
    search(&best, problem, allowed);
    return best;
}

/* The problem has fewer ranks than the rival, so less sharding is not worth a try. */
double plan_search_as_fast(const struct problem *problem, const struct plan *rival) {
    struct choices choices = allowed_by(problem);
    choices.least.sharding = rival->parallel_config.sharding;
    /* This fits, and is only there to be beaten. */
    struct plan best = {.cost = rival->cost * PLAN_MARGIN * PLAN_MARGIN};
    search(&best, problem, choices);
    return best.time.seconds;
}
