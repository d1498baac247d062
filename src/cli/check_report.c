#include "cli/check_report.h"

#include "base/log.h"
#include "base/memory.h"
#include "cli/sbatch.h"
#include "io/table/writer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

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
        log_info("This machine has no GPU. To plan for GPUs all the same, add run.device=cuda and "
                 "their size, as in --memory 80GiB.");
}

static const char *script_for(const struct problem *problem) {
    if (!problem->requirements.training.rows)
        return problem->requirements.evaluating.rows ? "evaluate" : "predict";
    const struct settings *first = settings_task(problem->settings, 0).settings;
    return first->data.objective == OBJECTIVE_SUPERVISED ? "finetune" : "pretrain";
}

/* The most that the plan's tensors take on the job's CPUs. Those run the job's threads and not this
 * machine's, and "auto" may mean fp32 there. */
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
        .time_limit = settings->run.time_limit.seconds,
    };
    if (resources.on_gpus)
        resources.rank_cpus = (int)max_of(resources.rank_cpus, SBATCH_USUAL_CPUS);
    else
        resources.tensor_bytes = bytes_on_job_cpus(findings, resources.rank_cpus);
    return resources;
}

/* A job on GPUs measures their memory itself, which is safer than a size that was typed. */
static void append_assumptions(struct buffer *line, const struct findings *findings) {
    const struct problem *problem = &findings->problem;
    if (problem->settings->run.device == BACKEND_AUTO)
        buffer_printf(line, " run.device=%s", backend_kind_name(problem->backend->request.kind));
    const char *memory = arguments_option(findings->arguments, "--memory");
    if (!memory || is_on_gpus(findings)) return;
    char *override = string_format("grid.memory=%s", memory);
    append_shell_word(line, override);
    free(override);
}

/* Returns whether the job script exists. */
static bool append_sbatch(struct buffer *line, const struct findings *findings) {
    const bool has_script =
        sbatch_append_command(line, resources_of(findings), script_for(&findings->problem));
    const struct string_list *overrides = &findings->arguments->overrides;
    append_shell_word(line, findings->arguments->words.items[0]);
    for (size_t i = 0; i < overrides->count; i++) append_shell_word(line, overrides->items[i]);
    append_assumptions(line, findings);
    return has_script;
}

static void log_sbatch(const struct findings *findings) {
    const struct requirements *requirements = &findings->problem.requirements;
    struct buffer line = {0};
    if (!append_sbatch(&line, findings))
        log_warning("the job scripts are neither in jobs/ nor beside the program. `t5mpi new DIR` "
                    "writes them: copy its jobs/ here.");
    if (!requirements->training.rows && requirements->evaluating.rows)
        log_info("An evaluation starts over after a requeue, so --time must cover all of it.");
    else
        log_info("The job requeues itself until it is done, so --time is no estimate: change it to "
                 "suit your partition.");
    log_info("The input is ready, and the job needs no network. Submit it with:\n  %s", line.bytes);
    buffer_free(&line);
}

static void log_steps(const struct findings *findings) {
    const struct plan *plan = &findings->plan;
    log_info("Each step takes up to %.3g FLOPs, and the run %.3g.", plan->flops,
             plan->flops * (double)findings->steps);
    if (findings->problem.machine.ranks > 1)
        log_info("In a step, a rank sends up to %s over the data axis and %s over the model axis.",
                 human_bytes(plan->sent.data).text, human_bytes(plan->sent.model).text);
    log_info("A checkpoint takes %s.", human_bytes(plan->checkpoint_bytes).text);
}

void check_log_plan(const struct findings *findings) {
    const struct settings *settings = findings->problem.settings;
    const struct parallel_config chosen = findings->plan.parallel_config;
    const bool trains = findings->problem.requirements.training.rows > 0;
    const bool counts_tokens = settings->train.batch_tokens != SETTING_UNSET;
    struct buffer text = {0};
    if (trains)
        buffer_printf(&text, "%" PRId64 " steps of %" PRId64 " %s, on ", findings->steps,
                      counts_tokens ? settings->train.batch_tokens : settings->train.batch_size,
                      counts_tokens ? "source tokens" : "rows");
    log_info("Plan: %sa grid of %d data x %d model.", buffer_text(&text), chosen.data,
             chosen.model);
    plan_log(&findings->plan);
    if (trains) log_steps(findings);
    log_sbatch(findings);
    buffer_free(&text);
}

static struct field integer(const char *name, int64_t value) {
    return (struct field){name, FIELD_INTEGER, .integer = value};
}

static struct field text(const char *name, const char *value) {
    return (struct field){name, FIELD_TEXT, .text = value};
}

static struct field object(const char *name, struct buffer *room, const struct field *fields,
                           size_t count) {
    records_append(room, RECORDS_JSONL, fields, count);
    room->bytes[--room->size] = '\0'; /* The line end. */
    return (struct field){name, FIELD_JSON, .text = room->bytes};
}

void check_print_json(const struct findings *findings) {
    const struct plan *plan = &findings->plan;
    const struct parallel_config chosen = plan->parallel_config;
    const struct backend_request device = findings->problem.backend->request;
    const struct field grid[] = {integer("data", chosen.data), integer("model", chosen.model),
                                 text("shard", plan_shard_name(chosen)),
                                 text("recompute", plan_recompute_name(chosen))};
    const struct field sent[] = {integer("data", (int64_t)plan->sent.data),
                                 integer("model", (int64_t)plan->sent.model)};
    struct field kinds[MEMORY_KINDS];
    for (enum memory_kind kind = MEMORY_WEIGHTS; kind < MEMORY_KINDS; kind++)
        kinds[kind] = integer(plan_kind_name(kind), plan->footprint.bytes[kind]);

    enum { GRID, KINDS, SENT, WARNINGS, SBATCH, LINE, ROOMS };
    struct buffer rooms[ROOMS] = {0};
    json_append_strings(&rooms[WARNINGS], &findings->warnings);
    append_sbatch(&rooms[SBATCH], findings);
    const struct field fields[] = {
        integer("parameters", findings->parameters),
        integer("trainable", findings->trainable),
        text("device", backend_kind_name(device.kind)),
        text("precision", precision_name(device.precision)),
        object("grid", &rooms[GRID], grid, COUNT_OF(grid)),
        integer("accumulate", chosen.accumulate),
        integer("bytes_per_rank", plan->footprint.total),
        object("bytes_by_kind", &rooms[KINDS], kinds, COUNT_OF(kinds)),
        integer("bytes_available", plan->budget),
        {"fits", FIELD_BOOL, .integer = plan_fits(plan)},
        integer("train_rows", findings->train_rows),
        integer("steps", findings->steps),
        {"step_flops", FIELD_REAL, .real = plan->flops},
        object("sent_bytes", &rooms[SENT], sent, COUNT_OF(sent)),
        integer("checkpoint_bytes", (int64_t)plan->checkpoint_bytes),
        text("sbatch", rooms[SBATCH].bytes),
        {"warnings", FIELD_JSON, .text = rooms[WARNINGS].bytes},
    };
    records_append(&rooms[LINE], RECORDS_JSONL, fields, COUNT_OF(fields));
    fputs(rooms[LINE].bytes, stdout);
    for (int i = 0; i < ROOMS; i++) buffer_free(&rooms[i]);
}
