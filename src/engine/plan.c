/* plan.c: refuses what cannot be planned, and finds the remedy. */
#include "engine/plan.h"

#include "base/auto.h"
#include "engine/dry_run.h"
#include "engine/layout.h"

#include <inttypes.h>

enum {
    MOST_TOKENS = 1 << 28, /* In one batch or cache, whose indices are 32 bits wide. */
    MOST_RANKS_SUGGESTED = 4096,
    MOST_HALVINGS = 3,
};

status plan_check_training(const struct settings *settings) {
    if (settings->run.precision != PRECISION_INT8) return OK;
    return settings_refuse(settings, "run.precision",
                           "int8 cannot train.\nTrain with run.precision = \"auto\", and add "
                           "run.precision=int8 to the command that evaluates or predicts.");
}

status plan_check_tp_size(const struct settings *settings, int heads, int ranks) {
    const int64_t model = settings->grid.model;
    if (model == SETTING_UNSET || (ranks % model == 0 && model <= heads)) return OK;
    AUTO(buffer_free) struct buffer choices = {0};
    for (int size = 1; size <= ranks && size <= heads; size++)
        if (ranks % size == 0) buffer_printf(&choices, "%s%d", size > 1 ? ", " : "", size);
    const bool divides = ranks % model == 0;
    return settings_refuse(settings, "grid.model",
                           "grid.model = %" PRId64 " %s %d %s.\nChoose from %s, or leave it out.",
                           model, divides ? "is more than the" : "does not divide the",
                           divides ? heads : ranks,
                           divides      ? "heads of this model"
                           : ranks == 1 ? "rank of this job"
                                        : "ranks of this job",
                           choices.bytes);
}

struct batch_bounds plan_batch_of(const struct settings *settings, int64_t rows,
                                  struct lengths longest) {
    if (rows == 0) return (struct batch_bounds){0};
    const int64_t tokens = settings->train.batch_tokens;
    const int64_t asked =
        tokens == SETTING_UNSET ? settings->train.batch_size : max_of(1, tokens / longest.source);
    return (struct batch_bounds){.rows = min_of(asked, rows), .longest = longest};
}

static status check_size(const struct settings *settings, const char *key, int64_t tokens) {
    if (tokens <= MOST_TOKENS) return OK;
    return settings_refuse(settings, key,
                           "this asks for up to %" PRId64
                           " tokens at once, and the limit is %d. Lower %s.",
                           tokens, MOST_TOKENS, key);
}

static status check_batch(const struct settings *settings, struct batch_bounds bounds) {
    if (bounds.tokens.source)
        return check_size(settings, "train.batch_tokens",
                          max_of(bounds.tokens.source, bounds.tokens.target));
    return check_size(settings, "train.batch_size",
                      bounds.rows * max_of(bounds.longest.source, bounds.longest.target));
}

static status check_reduce_precision(const struct problem *problem) {
    if (problem->settings->grid.reduce_precision != REDUCE_IN_BF16 ||
        problem->backend->compute == DTYPE_BF16 || !problem->requirements.training.rows)
        return OK;
    return settings_refuse(problem->settings, "grid.reduce_precision",
                           "grid.reduce_precision = \"bf16\" is for runs in bf16, and this one is "
                           "in %s.\nLeave it out, or set run.precision = \"bf16\".",
                           precision_name(problem->backend->request.precision));
}

static bool has_targets(struct batch_bounds bounds) {
    return bounds.longest.target && !bounds.is_contrastive;
}

static status check_problem(const struct problem *problem) {
    const struct settings *settings = problem->settings;
    const struct requirements *requirements = &problem->requirements;
    TRY(plan_check_tp_size(settings, architecture_fewest_heads(&problem->source->architecture),
                           problem->machine.ranks));
    if (requirements->decoding || has_targets(requirements->training) ||
        has_targets(requirements->evaluating))
        TRY(model_source_require_decoder(problem->source));
    TRY(check_reduce_precision(problem));
    TRY(check_batch(settings, requirements->training));
    TRY(check_batch(settings, requirements->evaluating));
    const struct search_rules rules = layout_search_rules(settings, 0, 0);
    return check_size(settings, "decode.batch_size",
                      min_of(settings->decode.batch_size, requirements->decoded_rows) *
                          rules.beams * max_of(rules.max_tokens, requirements->decoding));
}

/* ---- Remedies. Each changes the problem, which is a copy. ---- */

static bool fits_decoding_fewer(struct plan *plan, const struct problem *problem, int64_t most) {
    int64_t *rows = &problem->settings->decode.batch_size;
    for (*rows = most;; *rows = min_of(*rows, problem->requirements.decoded_rows) / 2) {
        *plan = plan_search(problem);
        const int64_t *bytes = plan->footprint.bytes;
        if (plan_fits(plan)) return true;
        if (bytes[MEMORY_DECODING] <= bytes[MEMORY_ACTIVATIONS] ||
            min_of(*rows, problem->requirements.decoded_rows) == 1)
            return false;
    }
}

/* The least change comes first: micro-batches, then the grid, then more ranks. */
static bool find_remedy(struct plan *plan, struct problem *problem) {
    struct settings *settings = problem->settings;
    const int64_t decoded = settings->decode.batch_size;
    settings->train.accumulate = SETTING_UNSET;
    if (fits_decoding_fewer(plan, problem, decoded)) return true;
    settings->grid.model = SETTING_UNSET;
    settings->grid.shard = SHARD_AUTO;
    settings->grid.recompute = RECOMPUTE_AUTO;
    settings->grid.sequence_parallel.is_set = false;
    while (!fits_decoding_fewer(plan, problem, decoded))
        if ((problem->machine.ranks *= 2) > MOST_RANKS_SUGGESTED) return false;
    return true;
}

static void describe_remedy(struct buffer *text, const struct problem *given) {
    struct settings settings = *given->settings;
    struct problem changed = *given;
    changed.settings = &settings;
    struct plan plan;
    if (!find_remedy(&plan, &changed)) {
        buffer_printf(text, "More ranks would not help. Give each more memory, or choose shorter "
                            "rows or a smaller model");
        return;
    }
    const struct parallel_config at = plan.parallel_config;
    buffer_printf(text, "It would fit");
    if (changed.machine.ranks != given->machine.ranks)
        buffer_printf(text, " on %d ranks that each have as much,", changed.machine.ranks);
    buffer_printf(text,
                  " with grid.model=%d grid.shard=%s grid.recompute=%s grid.sequence_parallel=%s "
                  "train.accumulate=%d",
                  at.model, plan_shard_name(at), plan_recompute_name(at),
                  plan_sequence_parallel_name(at), at.accumulate);
    if (settings.decode.batch_size != given->settings->decode.batch_size)
        buffer_printf(text, " decode.batch_size=%" PRId64, settings.decode.batch_size);
}

static status refuse_for_memory(const struct plan *smallest, const struct problem *problem) {
    AUTO(buffer_free) struct buffer kinds = {0}, reserve = {0}, remedy = {0};
    plan_list_bytes(&kinds, &smallest->footprint);
    if (smallest->reserve > 0)
        buffer_printf(&reserve, ", after a grid.reserve of %s",
                      human_bytes((double)smallest->reserve).text);
    describe_remedy(&remedy, problem);
    return settings_refuse(
        problem->settings, "grid.memory",
        "this does not fit on %d rank%s. Each would need %s (%s), but has only %s of "
        "memory%s.\n%s.",
        problem->machine.ranks, problem->machine.ranks == 1 ? "" : "s",
        human_bytes((double)smallest->footprint.total).text, buffer_text(&kinds),
        human_bytes((double)smallest->budget).text, buffer_text(&reserve), buffer_text(&remedy));
}

/* A snapshot gets only what the plan leaves over: no speed of a step is given up for it. */
static bool has_room_for_snapshot(const struct plan *plan, const struct problem *problem) {
    if (!problem->settings->checkpoint.background) return false;
    if (problem->backend->request.kind != BACKEND_CUDA || problem->machine.gpu_uses_host_memory)
        return plan->snapshot_bytes <= plan->budget - plan->footprint.total;
    return plan->snapshot_bytes <=
           problem->machine.host_memory - ((int64_t)GPU_LIBRARIES_HOST_MIB << 20);
}

/* Halves the ranks while that costs no time, down to an eighth. An unknown network is taken to be
 * fast, so that the advice does not rest on a guess. */
static void find_enough_ranks(struct plan *plan, struct problem problem) {
    struct machine *machine = &problem.machine;
    const int64_t model = problem.settings->grid.model;
    if (!plan_is_timed(&problem)) return;
    struct settings settings = *problem.settings;
    struct plan rival = *plan;
    problem.settings = &settings;
    if (plan->fast_seconds > 0) {
        settings.grid.network.bytes = (int64_t)PLAN_FAST_NETWORK;
        rival.cost = plan->fast_seconds;
    }
    for (int turn = 0; turn < MOST_HALVINGS && (machine->ranks /= 2) > 0; turn++) {
        while (machine->ranks % machine->node_ranks != 0) machine->node_ranks--;
        if (model != SETTING_UNSET && machine->ranks % model != 0) return;
        const double seconds = plan_search_as_fast(&problem, &rival);
        if (seconds == 0) return;
        plan->enough_ranks = machine->ranks;
        plan->their_seconds = seconds;
    }
}

status plan_make(struct plan *out, const struct problem *problem) {
    *out = (struct plan){0};
    TRY(check_problem(problem));
    struct problem costed = *problem;
    costed.costs.evaluation = dry_run_row_cost(problem, false);
    if (problem->requirements.training.rows)
        costed.costs.training = dry_run_row_cost(problem, true);
    *out = plan_search(&costed);
    if (!has_room_for_snapshot(out, problem)) out->snapshot_bytes = 0;
    if (!plan_fits(out)) return refuse_for_memory(out, &costed);
    find_enough_ranks(out, costed);
    return OK;
}
