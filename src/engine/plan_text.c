/* plan_text.c: a plan in words. */
#include "engine/plan.h"

#include "base/auto.h"
#include "base/log.h"

const char *plan_kind_name(enum memory_kind kind) {
    static const char *const names[] = {
        [MEMORY_WEIGHTS] = "weights",     [MEMORY_GRADIENTS] = "gradients",
        [MEMORY_OPTIMIZER] = "optimizer", [MEMORY_ACTIVATIONS] = "activations",
        [MEMORY_DECODING] = "decoding",   [MEMORY_SCRATCH] = "scratch"};
    return names[kind];
}

const char *plan_time_name(enum time_kind kind) {
    static const char *const names[] = {[TIME_MATMULS] = "matmuls",
                                        [TIME_ATTENTION] = "attention",
                                        [TIME_NORMS] = "norms",
                                        [TIME_ACTIVATIONS] = "activations",
                                        [TIME_LOSS] = "loss",
                                        [TIME_OPTIMIZER] = "optimizer",
                                        [TIME_OTHER] = "other",
                                        [TIME_HOST] = "host_wait",
                                        [TIME_OVERLAP] = "overlap",
                                        [TIME_DATA_AXIS] = "data_wait",
                                        [TIME_MODEL_AXIS] = "model_wait"};
    return names[kind];
}

const char *plan_shard_name(struct parallel_config parallel_config) {
    static const char *const names[] = {[SHARDING_NONE] = "none",
                                        [SHARDING_OPTIMIZER] = "optimizer",
                                        [SHARDING_PARAMETERS] = "parameters"};
    return names[parallel_config.sharding];
}

const char *plan_recompute_name(struct parallel_config parallel_config) {
    return parallel_config.recomputes ? "layers" : "none";
}

const char *plan_sequence_parallel_name(struct parallel_config parallel_config) {
    return parallel_config.is_sequence_parallel ? "true" : "false";
}

void plan_list_bytes(struct buffer *text, const struct footprint *footprint) {
    const int64_t *bytes = footprint->bytes;
    for (enum memory_kind kind = MEMORY_WEIGHTS; kind < MEMORY_KINDS; kind++) {
        const bool takes_turns = kind == MEMORY_DECODING && bytes[MEMORY_ACTIVATIONS];
        if (bytes[kind])
            buffer_printf(text, "%s%s %s",
                          kind == MEMORY_WEIGHTS ? ""
                          : takes_turns          ? " or "
                                                 : ", ",
                          plan_kind_name(kind), human_bytes((double)bytes[kind]).text);
    }
}

static void log_network(const struct plan *plan) {
    const bool is_guessed = plan->fast_seconds > 0;
    if (is_guessed)
        log_info("grid.network is not set, so the plan is a compromise, and times are for %.4gGB/s "
                 "out of each node. With %.4gGB/s, a step is calculated to take %.1f ms. `t5mpi "
                 "selftest` on two nodes measures yours.",
                 plan->network / 1e9, PLAN_FAST_NETWORK / 1e9, 1000 * plan->fast_seconds);
    else if (plan->network > 0)
        log_info("The plan is for grid.network=%.4gGB/s out of each node.", plan->network / 1e9);
    if (plan->enough_ranks)
        log_warning("%d GPU%s would be as fast as these %d: a step is calculated to take %.3g s "
                    "there, and %.3g s here%s. Use fewer GPUs, or a larger batch.",
                    plan->enough_ranks, plan->enough_ranks == 1 ? "" : "s",
                    plan->parallel_config.data * plan->parallel_config.model, plan->their_seconds,
                    is_guessed ? plan->fast_seconds : plan->time.seconds,
                    is_guessed ? ", even on a fast network" : "");
}

void plan_log(const struct plan *plan) {
    const struct parallel_config chosen = plan->parallel_config;
    log_info(
        "Layout: grid.shard=%s grid.recompute=%s grid.sequence_parallel=%s train.accumulate=%d",
        plan_shard_name(chosen), plan_recompute_name(chosen), plan_sequence_parallel_name(chosen),
        chosen.accumulate);
    AUTO(buffer_free) struct buffer kinds = {0};
    plan_list_bytes(&kinds, &plan->footprint);
    log_info("Memory per rank: %s of %s (%s).", human_bytes((double)plan->footprint.total).text,
             human_bytes((double)plan->budget).text, buffer_text(&kinds));
    if (plan->snapshot_bytes)
        log_info(
            "Routine saves run in the background, from a snapshot of %s per rank in host memory.",
            human_bytes((double)plan->snapshot_bytes).text);
    else if (plan->checkpoint_bytes > 0)
        log_info("Saves pause training, because checkpoint.background is off or the host has no "
                 "memory to spare for a snapshot.");
    log_network(plan);
}

void plan_note(const struct plan *plan, const struct problem *problem) {
    struct settings *settings = problem->settings;
    const struct parallel_config chosen = plan->parallel_config;
    if (settings->grid.model == SETTING_UNSET)
        settings_note(settings, "grid.model", "%d", chosen.model);
    if (settings->grid.shard == SHARD_AUTO)
        settings_note(settings, "grid.shard", "%s", plan_shard_name(chosen));
    if (settings->grid.recompute == RECOMPUTE_AUTO)
        settings_note(settings, "grid.recompute", "%s", plan_recompute_name(chosen));
    if (!settings->grid.sequence_parallel.is_set)
        settings_note(settings, "grid.sequence_parallel", "%s",
                      plan_sequence_parallel_name(chosen));
    if (settings->grid.memory.bytes == SETTING_UNSET)
        settings_note(settings, "grid.memory", "%s",
                      human_bytes((double)problem->machine.memory).text);
    if (settings->grid.reserve.bytes == SETTING_UNSET)
        settings_note(settings, "grid.reserve", "%s", human_bytes((double)plan->reserve).text);
    if (settings->train.accumulate == SETTING_UNSET)
        settings_note(settings, "train.accumulate", "%d", chosen.accumulate);
}
