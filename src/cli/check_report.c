#include "cli/check_report.h"

#include "base/auto.h"
#include "base/log.h"
#include "cli/json_output.h"
#include "cli/sbatch.h"
#include "engine/dry_run.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* Bytes a second: about what one file server takes, and a small part of what Lustre can. */
static const double stated_write_rate = 500 << 20;

static bool is_on_gpus(const struct findings *findings) {
    return findings->problem.backend->request.kind == BACKEND_CUDA;
}

void check_log_device(const struct findings *findings) {
    const struct problem *problem = &findings->problem;
    const struct backend_request device = problem->backend->request;
    const struct machine machine = problem->machine;
    log_info("Planning for %d rank%s, %d to a node, on %s in %s, with %s each.", machine.ranks,
             machine.ranks == 1 ? "" : "s", machine.node_ranks, backend_kind_name(device.kind),
             precision_name(device.precision), human_bytes((double)machine.memory).text);
    if (device.kind == BACKEND_CPU && problem->settings->run.device == BACKEND_AUTO)
        log_info(
            "This machine has no GPU. To plan for GPUs all the same, name them, as in --gpu h100.");
}

static const char *script_for(const struct findings *findings) {
    const struct problem *problem = &findings->problem;
    if (findings->streaming_command) return findings->streaming_command;
    if (!problem->requirements.training.rows)
        return problem->requirements.evaluating.rows ? "evaluate" : "predict";
    const struct settings *first = settings_task(problem->settings, 0).settings;
    return first->data.objective == OBJECTIVE_SUPERVISED || settings_are_contrastive(first)
               ? "finetune"
               : "pretrain";
}

/* The most bytes that the plan's tensors take on the job's CPUs. The job runs its own threads and
 * not this machine's, and "auto" may mean fp32 there. */
static int64_t bytes_on_job_cpus(const struct findings *findings, int threads) {
    struct problem problem = findings->problem;
    struct backend_request request = problem.backend->request;
    request.threads = threads;
    const bool may_widen =
        problem.settings->run.precision == PRECISION_AUTO && request.precision == PRECISION_BF16;
    int64_t most = 0;
    for (int widened = 0; widened <= may_widen; widened++) {
        if (widened) request.precision = PRECISION_FP32;
        REQUIRE(backend_describe(&problem.backend, request).code == STATUS_OK);
        most = max_of(most, plan_weigh(&problem, findings->plan.parallel_config).footprint.total);
        backend_destroy(problem.backend);
    }
    return most;
}

static struct resources resources_of(const struct findings *findings) {
    const struct settings *settings = findings->problem.settings;
    const struct machine machine = findings->problem.machine;
    const int threads = (int)settings->run.threads;
    struct resources resources = {
        .nodes = machine.ranks / machine.node_ranks,
        .node_ranks = machine.node_ranks,
        .rank_cpus = settings->run.threads == SETTING_UNSET ? SBATCH_USUAL_CPUS : threads,
        .on_gpus = is_on_gpus(findings),
        .data_bytes = max_of(findings->validation_bytes, findings->predicted_bytes),
        .snapshot_bytes = findings->plan.snapshot_bytes,
        .time_limit = settings->run.time_limit.seconds,
    };
    if (resources.on_gpus)
        resources.rank_cpus = (int)max_of(resources.rank_cpus, SBATCH_USUAL_CPUS);
    else
        resources.tensor_bytes = bytes_on_job_cpus(findings, resources.rank_cpus);
    return resources;
}

/* One line serves all cells of a sweep. Those that write predict.output take turns in one job. */
static struct resources job_resources(const struct findings *findings) {
    const struct invocation *call = findings->call;
    if (!call->sweep) return resources_of(findings);
    sbatch_cover(call->sweep_resources, resources_of(findings));
    struct resources most = *call->sweep_resources;
    if (!findings->streaming_command && strcmp(script_for(findings), "predict") != 0)
        most.array_tasks = call->sweep->tasks;
    return most;
}

/* A job on GPUs measures their memory itself, which is safer than a size that was typed. */
static void append_assumptions(struct buffer *line, const struct findings *findings) {
    const struct problem *problem = &findings->problem;
    if (problem->settings->run.device != problem->backend->request.kind)
        buffer_printf(line, " run.device=%s", backend_kind_name(problem->backend->request.kind));
    const char *memory = arguments_option(findings->arguments, "--memory");
    if (!memory || is_on_gpus(findings)) return;
    AUTO_FREE char *override = string_format("grid.memory=%s", memory);
    append_shell_word(line, override);
}

/* Returns whether the job script exists. */
static bool append_sbatch(struct buffer *line, const struct findings *findings) {
    const bool has_script =
        sbatch_append_command(line, job_resources(findings), script_for(findings));
    const struct string_list *overrides = &findings->arguments->overrides;
    append_shell_word(line, findings->arguments->words.items[0]);
    for (size_t i = 0; i < overrides->count; i++) append_shell_word(line, overrides->items[i]);
    append_assumptions(line, findings);
    return has_script;
}

static void log_sbatch(const struct findings *findings) {
    const struct requirements *requirements = &findings->problem.requirements;
    AUTO(buffer_free) struct buffer line = {0};
    const bool has_script = append_sbatch(&line, findings);
    const struct sweep *sweep = findings->call->sweep;
    if (sweep && findings->call->cell < sweep->cells + sweep->count - 1) return;
    if (!has_script)
        log_warning("the job scripts are neither in jobs/ nor beside the program. `t5mpi new DIR` "
                    "writes them: copy its jobs/ here.");
    if (!requirements->training.rows && requirements->evaluating.rows &&
        !findings->streaming_command)
        log_info("An evaluation starts over after a requeue, so --time must cover all of it.");
    else
        log_info("The job requeues itself until it is done, so --time is no estimate: change it to "
                 "suit your partition.");
    log_info("The input is ready, and the job needs no network. Submit it with:\n  %s", line.bytes);
}

static double grace_seconds(const struct plan *plan) {
    return ceil(plan->checkpoint_bytes / stated_write_rate);
}

static void log_steps(const struct findings *findings) {
    const struct plan *plan = &findings->plan;
    log_info("Each step takes up to %.3g FLOPs, and the run %.3g.", plan->flops,
             plan->flops * (double)findings->steps);
    if (findings->problem.machine.ranks > 1)
        log_info("In a step, a rank sends up to %s over the data-parallel axis and %s over the "
                 "tensor-parallel axis.",
                 human_bytes(plan->sent.data).text, human_bytes(plan->sent.model).text);
    log_info("A checkpoint takes %s. At %s/s, a preemption must leave %s of grace time to save it.",
             human_bytes(plan->checkpoint_bytes).text, human_bytes(stated_write_rate).text,
             human_seconds(grace_seconds(plan)).text);
}

/* In milliseconds. Parts under a thousandth of the step are left out. */
static void list_parts(struct buffer *parts, const struct step_time *time, int decimals) {
    for (enum time_kind kind = 0; kind < TIME_KINDS; kind++)
        if (time->parts[kind] >= time->seconds / 1000)
            buffer_printf(parts, "%s%s %.*f", parts->size ? ", " : "", plan_time_name(kind),
                          decimals, 1000 * time->parts[kind]);
}

static void log_time(const struct findings *findings) {
    const struct problem *problem = &findings->problem;
    const struct machine machine = problem->machine;
    const struct step_time *time = &findings->plan.time;
    const struct lengths mean = problem->requirements.training.mean;
    AUTO(buffer_free) struct buffer parts = {0};
    list_parts(&parts, time, 1);
    log_info("Calculated for the %s and rows of %d and %d tokens, not measured: a step takes %.1f "
             "ms (%s).",
             machine.card->title, mean.source, mean.target, 1000 * time->seconds,
             buffer_text(&parts));
    const double seconds = time->seconds * (double)findings->steps;
    log_info("The run is calculated to take %s and %.*f GPU hours, without evaluations and saves.",
             human_seconds(seconds).text, seconds * machine.ranks < 10 * 3600 ? 2 : 0,
             seconds * machine.ranks / 3600);
}

static bool times_decoding(const struct findings *findings) {
    const struct problem *problem = &findings->problem;
    return problem->machine.card && !problem->machine.shares_cards && plan_fits(&findings->plan) &&
           problem->requirements.decoding && !problem->requirements.training.rows;
}

static void log_decoding_time(const struct findings *findings) {
    const struct decoding_time time =
        dry_run_decoding_time(&findings->problem, findings->plan.parallel_config);
    AUTO(buffer_free) struct buffer parts = {0};
    list_parts(&parts, &time.token, 3);
    log_info("Calculated for the %s and rows of %d and %d tokens, not measured: decoding makes "
             "%.*f rows/s. "
             "Encoding a row takes %.2f ms, and a token for %d at once %.2f ms (%s).",
             findings->problem.machine.card->title, time.lengths.source, time.lengths.target,
             time.rows_per_second < 100 ? 1 : 0, time.rows_per_second, 1000 * time.encoder_seconds,
             time.slots, 1000 * time.token.seconds, buffer_text(&parts));
}

void check_log_plan(const struct findings *findings) {
    const struct settings *settings = findings->problem.settings;
    const struct parallel_config chosen = findings->plan.parallel_config;
    const bool trains = findings->problem.requirements.training.rows > 0;
    const bool counts_tokens = settings->train.batch_tokens != SETTING_UNSET;
    AUTO(buffer_free) struct buffer text = {0};
    if (trains)
        buffer_printf(&text, "%" PRId64 " steps of %" PRId64 " %s, on ", findings->steps,
                      counts_tokens ? settings->train.batch_tokens : settings->train.batch_size,
                      counts_tokens ? "source tokens" : "rows");
    log_info("Plan: %sa grid of %d data parallel x %d tensor parallel.", buffer_text(&text),
             chosen.data, chosen.model);
    plan_log(&findings->plan);
    if (trains) log_steps(findings);
    if (findings->plan.time.seconds > 0) log_time(findings);
    if (times_decoding(findings)) log_decoding_time(findings);
    log_sbatch(findings);
}

static json_t *parts_of(const struct step_time *time) {
    json_t *parts = json_object();
    for (enum time_kind kind = 0; kind < TIME_KINDS; kind++)
        json_object_set_new(parts, plan_time_name(kind), json_real(time->parts[kind]));
    return parts;
}

/* The calls have the names of the emulator's counts. */
static json_t *calls_of(const struct step_time *time) {
    static const char *const call_names[] = {[CALL_LAUNCH] = "launches",
                                             [CALL_PRODUCT] = "products",
                                             [CALL_FILL] = "fills",
                                             [CALL_COPY] = "copies",
                                             [CALL_COLLECTIVE] = "collectives",
                                             [CALL_GROUP] = "collective_groups",
                                             [CALL_SYNC] = "syncs"};
    json_t *calls = json_object();
    for (enum call_kind kind = 0; kind < CALL_KINDS; kind++)
        json_object_set_new(calls, call_names[kind], json_integer((json_int_t)time->calls[kind]));
    return calls;
}

static json_t *decoding_time_of(const struct findings *findings) {
    if (!times_decoding(findings)) return json_null();
    const struct decoding_time time =
        dry_run_decoding_time(&findings->problem, findings->plan.parallel_config);
    return json_pack("{ss sf sf sf so so sb sb}", "gpu", findings->problem.machine.card->name,
                     "rows_per_second", time.rows_per_second, "encoder_seconds",
                     time.encoder_seconds, "token_seconds", time.token.seconds, "parts",
                     parts_of(&time.token), "calls", calls_of(&time.token), "graph", time.replays,
                     "keeps_encoder_output", time.absorbs);
}

static void add_time(json_t *root, const struct findings *findings) {
    const struct step_time *time = &findings->plan.time;
    const struct machine machine = findings->problem.machine;
    json_object_set_new(root, "step_seconds",
                        time->seconds > 0 ? json_real(time->seconds) : json_null());
    json_object_set_new(root, "calculated", json_null());
    if (time->seconds == 0) return;
    const double seconds = time->seconds * (double)findings->steps;
    json_object_set_new(root, "calculated",
                        json_pack("{ss so so sf sf}", "gpu", machine.card->name, "parts",
                                  parts_of(time), "calls", calls_of(time), "run_seconds", seconds,
                                  "gpu_hours", seconds * machine.ranks / 3600));
}

void check_print_json(const struct findings *findings) {
    const struct plan *plan = &findings->plan;
    const struct parallel_config chosen = plan->parallel_config;
    const struct backend_request device = findings->problem.backend->request;
    json_t *kinds = json_object(), *warnings = json_array();
    for (enum memory_kind kind = 0; kind < MEMORY_KINDS; kind++)
        json_object_set_new(kinds, plan_kind_name(kind), json_integer(plan->footprint.bytes[kind]));
    for (size_t i = 0; i < findings->warnings.count; i++)
        json_array_append_new(warnings, json_text(findings->warnings.items[i]));
    AUTO(buffer_free) struct buffer sbatch = {0};
    append_sbatch(&sbatch, findings);

    // clang-format off
    json_auto_t *root = json_pack(
        "{sI sI ss ss s{si si ss ss sb} si sI so sI sb sI sI sf s{sI sI} sI sI sf so so}",
        "parameters", (json_int_t)findings->parameters,
        "trainable", (json_int_t)findings->trainable,
        "device", backend_kind_name(device.kind),
        "precision", precision_name(device.precision),
        "grid", "data", chosen.data, "model", chosen.model,
                "shard", plan_shard_name(chosen), "recompute", plan_recompute_name(chosen),
                "sequence_parallel", chosen.is_sequence_parallel,
        "accumulate", (int)chosen.accumulate,
        "bytes_per_rank", (json_int_t)plan->footprint.total,
        "bytes_by_kind", kinds,
        "bytes_available", (json_int_t)plan->budget,
        "fits", plan_fits(plan),
        "train_rows", (json_int_t)findings->train_rows,
        "steps", (json_int_t)findings->steps,
        "step_flops", plan->flops,
        "sent_bytes", "data", (json_int_t)plan->sent.data, "model", (json_int_t)plan->sent.model,
        "checkpoint_bytes", (json_int_t)plan->checkpoint_bytes,
        "snapshot_bytes", (json_int_t)plan->snapshot_bytes,
        "grace_seconds", grace_seconds(plan),
        "sbatch", json_text(sbatch.bytes),
        "warnings", warnings);
    // clang-format on
    if (findings->call->cell)
        json_object_set_new(root, "cell", json_string(findings->call->cell->name));
    add_time(root, findings);
    json_object_set_new(root, "calculated_decoding", decoding_time_of(findings));
    json_print_line(root, 0);
}
