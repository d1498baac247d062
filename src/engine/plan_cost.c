/* plan_cost.c: the memory and the time that one parallel configuration takes. */
#include "engine/plan.h"

#include "engine/dry_run.h"

#include <math.h>

/* For inference, and for the CPU: round figures, which only have to put plans in order. */
static const struct prices {
    double within_node, between_nodes; /* FLOPs in the time that one byte takes. */
    int32_t tokens_per_pass;           /* Whose matmuls take as long as reading the weights. */
} gpu_prices = {2000, 4000, 256}, cpu_prices = {50, 100, 32};

/* What the time is reckoned for. */
struct trial_batch {
    int64_t rows;
    struct lengths lengths;
    int64_t passes;
};

int64_t plan_full_rows(struct batch_bounds bounds) {
    if (!bounds.tokens.source || !bounds.longest.source) return bounds.rows;
    return min_of(bounds.rows, divide_up(bounds.tokens.source, bounds.longest.source));
}

static struct trial_batch trial_batch_of(const struct problem *problem, int accumulate) {
    const struct requirements *requirements = &problem->requirements;
    const struct settings *settings = problem->settings;
    if (requirements->training.rows || !requirements->decoding) {
        const struct batch_bounds bounds =
            requirements->training.rows ? requirements->training : requirements->evaluating;
        return (struct trial_batch){plan_full_rows(bounds), bounds.longest, accumulate};
    }
    const int32_t tokens = (int32_t)settings->decode.max_tokens;
    return (struct trial_batch){min_of(requirements->decoded_rows, settings->decode.batch_size),
                                {requirements->decoding, tokens},
                                tokens};
}

static double cost_of(const struct plan *plan, const struct problem *problem,
                      struct trial_batch batch, struct row_cost row) {
    const struct parallel_config at = plan->parallel_config;
    const struct machine machine = problem->machine;
    const struct prices prices =
        problem->backend->request.kind == BACKEND_CUDA ? gpu_prices : cpu_prices;
    const double flops = (double)divide_up(batch.rows, at.data) * row_cost_of(row, batch.lengths) +
                         (double)batch.passes * prices.tokens_per_pass * (row.s + row.t);
    const int32_t heads = architecture_fewest_heads(&problem->source->architecture);
    const double share = (double)divide_up(heads, at.model) / heads;
    const double repeats = problem->requirements.training.rows && at.recomputes ? 4.0 / 3 : 1;
    /* Each rank of a TP group has a ring over the DP axis, and they share the node's link. */
    const double rings = (double)min_of(at.model, machine.node_ranks);
    const double over_data =
        machine.node_ranks < machine.ranks ? rings * prices.between_nodes : prices.within_node;
    const double over_model =
        machine.node_ranks % at.model != 0 ? prices.between_nodes : prices.within_node;
    return repeats * flops * share + plan->sent.data * over_data + plan->sent.model * over_model;
}

/* For the CUDA context and cuBLAS, and for NCCL's communicator on each axis with several ranks.
 * Ranks that share a card talk through the network, which takes few buffers. */
static int64_t reserve_of(const struct problem *problem, struct parallel_config parallel_config) {
    enum { BASE_MIB = 1024, COMMUNICATOR_MIB = 1536, SHARED_COMMUNICATOR_MIB = 128 };
    if (problem->backend->request.kind != BACKEND_CUDA) return 0;
    const int64_t given = problem->settings->grid.reserve.bytes;
    if (given != SETTING_UNSET) return given;
    const int64_t communicators = (parallel_config.data > 1) + (parallel_config.model > 1);
    const int64_t each = problem->machine.shares_cards ? SHARED_COMMUNICATOR_MIB : COMMUNICATOR_MIB;
    return (BASE_MIB + communicators * each) << 20;
}

struct plan plan_weigh(const struct problem *problem, struct parallel_config config) {
    struct plan plan = {config, problem->costs, .reserve = reserve_of(problem, config)};
    plan.budget = max_of(0, problem->machine.memory - plan.reserve);
    const struct trial_batch batch = trial_batch_of(problem, config.accumulate);
    const int64_t own_rows = divide_up(batch.rows, config.data);
    const struct lengths tokens = {(int32_t)(own_rows * batch.lengths.source),
                                   (int32_t)(own_rows * batch.lengths.target)};
    dry_run_plan(&plan, problem, (struct trial){tokens, batch.passes});

    const struct row_cost row =
        problem->requirements.training.rows ? plan.costs.training : plan.costs.evaluation;
    plan.flops = (double)batch.rows * row_cost_of(row, batch.lengths);
    plan.cost = cost_of(&plan, problem, batch, row);
    return plan;
}

/* The best plan for a slow network can be far from the best on a fast one. So on an unknown network
 * the cost is the geometric mean of the two times, which weighs a tenth lost on either alike. */
void plan_add_time(struct plan *plan, const struct problem *problem) {
    const struct parallel_config config = plan->parallel_config;
    struct batch_bounds batch = problem->requirements.training;
    if (batch.mean.source) batch.longest = batch.mean;
    const int64_t rows = divide_up(plan_full_rows(batch), config.data);
    const int64_t given = problem->settings->grid.network.bytes;
    const double network = given == SETTING_UNSET ? PLAN_SLOW_NETWORK : (double)given;
    plan->time = dry_run_time(problem, config, rows, batch.longest, network);
    plan->cost = plan->time.seconds;
    if (problem->machine.ranks == problem->machine.node_ranks) return;
    plan->network = network;
    if (given != SETTING_UNSET) return;
    plan->fast_seconds =
        dry_run_time(problem, config, rows, batch.longest, PLAN_FAST_NETWORK).seconds;
    plan->cost = sqrt(plan->cost * plan->fast_seconds);
}
