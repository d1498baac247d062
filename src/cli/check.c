/* check.c: `check` and `prepare`, which do ahead of a job what needs no GPU. */
#include "cli/commands.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "cli/check_report.h"
#include "cli/check_rows.h"
#include "embed/embed.h"
#include "infer/evaluation.h"
#include "infer/jobs.h"
#include "model/parameters.h"
#include "train/data.h"
#include "train/data_files.h"
#include "train/slips.h"
#include "weights/contrastive.h"
#include "weights/decoding.h"
#include "weights/finetune.h"
#include "weights/warm_start.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

struct inputs {
    struct grid *grid;
    struct settings *settings;
    struct model_source model;
    struct mixture data;
    struct order order;
    bool made_folder; /* run.output, for the token cache. */
};

static void close_inputs(struct inputs *run) {
    order_destroy(&run->order);
    mixture_close(&run->data);
    model_source_close(&run->model);
    if (run->made_folder) rmdir(run->settings->run.output); /* A refusal leaves no empty folder. */
}

/* Without --ranks, the job is this launch; or else one replica. */
static status count_ranks(struct machine *machine, const struct inputs *run,
                          const struct arguments *arguments) {
    const char *ranks = arguments_option(arguments, "--ranks");
    const char *node_ranks = arguments_option(arguments, "--ranks-per-node");
    machine->ranks = (int)max_of(run->settings->grid.model, 1);
    if (ranks) {
        TRY(arguments_count(&machine->ranks, arguments, "--ranks"));
    } else if (grid_size(run->grid, GRID_ALL) > 1) {
        machine->ranks = grid_size(run->grid, GRID_ALL);
        machine->node_ranks = grid_node_ranks(run->grid);
    }
    if (!node_ranks) return OK;
    TRY(arguments_count(&machine->node_ranks, arguments, "--ranks-per-node"));
    if (machine->ranks % machine->node_ranks == 0) return OK;
    return fail(STATUS_BAD_INPUT, "--ranks-per-node %d does not divide --ranks %d.",
                machine->node_ranks, machine->ranks);
}

static status read_memory(struct settings *settings, const char *text) {
    struct byte_size *memory = &settings->grid.memory;
    if (!text || (byte_size_read(memory, text) && memory->bytes > 0)) return OK;
    return fail(STATUS_BAD_INPUT,
                "--memory takes the memory of one rank, with its unit, such as 80GiB; not \"%s\".",
                text);
}

static status read_card(struct machine *machine, const char *name) {
    if (name) machine->card = card_named(name);
    if (!name || machine->card) return OK;
    AUTO(buffer_free) struct buffer names = {0};
    cards_list(&names);
    return fail(STATUS_BAD_INPUT,
                "--gpu takes one of %s; not \"%s\".\nFor another card, name the nearest, and give "
                "its size with --memory.",
                names.bytes, name);
}

static void count_parameters(struct findings *findings, const struct model_source *source) {
    AUTO_PARAMS struct params *params = params_whole(&source->architecture, &source->tuning);
    findings->parameters = params_total(params);
    findings->trainable = params_trainable(params);
}

static status open_model(struct findings *findings, struct inputs *run) {
    const struct model_source *source = &run->model;
    struct model_source_options options = {
        .refresh = true, .is_reopened = folder_holds(run->settings->run.output, "checkpoints")};
    grid_broadcast(run->grid, &options.is_reopened, sizeof options.is_reopened);
    TRY(model_source_open_settings(&run->model, run->grid, run->settings, options));
    TRY(decoding_consult_model(run->settings, source));
    TRY(contrastive_consult_model(run->settings, source));
    TRY(plan_check_tp_size(run->settings, architecture_fewest_heads(&source->architecture),
                           findings->problem.machine.ranks));
    count_parameters(findings, source);
    log_info("Model: %s, with %" PRId64 " parameters.", source->description, findings->parameters);
    return OK;
}

/* A file that only evaluates or predicts names no training data. */
static bool allow_no_training(struct settings *settings) {
    for (size_t i = 0; i < settings_task_count(settings); i++)
        if (settings_task(settings, i).settings->data.train.paths.count) return false;
    const struct settings *first = settings_task(settings, 0).settings;
    if (!settings_name_validation(&first->data) && !settings->predict.input.paths.count)
        return false;
    log_info("There is no data.train, so this input is for eval, predict, score and embed.");
    settings->train.steps = 0;
    return true;
}

static status open_and_describe_data(struct inputs *run) {
    run->made_folder = grid_is_leader(run->grid) && !path_exists(run->settings->run.output);
    TRY(train_data_begin(&run->data, &run->order, &run->model, run->grid, run->settings));
    mixture_describe(&run->data, run->grid, true);
    return OK;
}

static status warn_of_rerun(const struct inputs *run) {
    json_auto_t *files = NULL;
    TRY(data_files_list(&files, run->grid, &run->data));
    if (files) data_files_warn_of_rerun(files, run->settings);
    return OK;
}

static bool is_for_embed(const struct inputs *run) {
    return run->model.architecture.is_encoder || embed_is_meant(run->settings);
}

/* Also gives the requirements of the job that reads predict.input, if that is the main job. */
static status check_stream(struct findings *findings, struct inputs *run, bool is_main_job) {
    struct settings *settings = run->settings;
    struct requirements *requirements = &findings->problem.requirements;
    const int ranks = findings->problem.machine.ranks;
    int64_t *bytes = &findings->predicted_bytes;
    if (is_for_embed(run) && !is_main_job) return embed_check_input(run->grid, settings);
    if (is_for_embed(run)) {
        TRY(embed_check(&findings->problem, run->grid, &run->model, bytes));
        count_parameters(findings, &run->model); /* Any decoder is gone. */
        return OK;
    }
    if (settings_name_ranking(settings))
        return rank_check(run->grid, settings, run->model.tokenizer, ranks, requirements, bytes);
    return predict_check(run->grid, settings, ranks, requirements, bytes);
}

/* An input that also trains or evaluates may name a file to predict that comes later. */
static status check_prediction(struct findings *findings, struct inputs *run, bool trains) {
    if (!run->settings->predict.input.paths.count) return OK;
    const char *command = is_for_embed(run)                      ? "embed"
                          : settings_name_ranking(run->settings) ? "rank"
                                                                 : "predict";
    const bool is_main_job = !trains && !mixture_has_validation(&run->data);
    const status checked = check_stream(findings, run, is_main_job);
    if (is_main_job) {
        findings->streaming_command = command;
        return checked;
    }
    if (checked.code != STATUS_OK)
        log_warning("`t5mpi %s` would fail: %s", command, checked.message);
    return OK;
}

static struct requirements requirements_of(const struct inputs *run, bool trains) {
    struct requirements requirements = {.saves = trains};
    if (trains) requirements.training = run->order.bounds;
    evaluation_add_requirements(&requirements, &run->data, run->settings);
    return requirements;
}

static status plan_and_report(struct findings *findings) {
    check_log_device(findings);
    const status planned = plan_make(&findings->plan, &findings->problem);
    if (planned.code == STATUS_OK) check_log_plan(findings);
    if (arguments_option(findings->arguments, "--json") && findings->plan.footprint.total)
        check_print_json(findings);
    return planned;
}

static status check(struct findings *findings, struct inputs *run) {
    struct problem *problem = &findings->problem;
    struct settings *settings = problem->settings = run->settings;
    problem->source = &run->model;
    TRY(count_ranks(&problem->machine, run, findings->arguments));
    int shown = 0;
    TRY(arguments_count(&shown, findings->arguments, "--show"));
    TRY(read_memory(settings, arguments_option(findings->arguments, "--memory")));
    TRY(read_card(&problem->machine, arguments_option(findings->arguments, "--gpu")));
    if (!settings_name_ranking(settings) && !embed_is_meant(settings))
        TRY(predict_check_settings(settings));
    settings_warn_of_slips(settings, USE_TO_TRAIN);
    TRY(grid_agree(run->grid, binding_imagine(&problem->backend, &problem->machine, run->grid,
                                              &settings->run, settings->grid.memory.bytes)));
    TRY(open_model(findings, run));
    warm_start_log(&run->model, settings);
    finetune_log(&run->model);
    const bool trains = !allow_no_training(settings);
    if (trains) TRY(plan_check_training(settings));
    if (trains) TRY(slips_refuse_repeated_start(run->grid, settings, &run->model));
    TRY(open_and_describe_data(run));
    if (findings->call->sweep) mixture_keep(&run->data); /* For the next cell. */
    if (trains) TRY(warn_of_rerun(run));
    TRY(evaluation_check(&run->data, settings));
    if (grid_is_leader(run->grid))
        check_show_rows(&run->order, &run->data, run->model.tokenizer, shown);
    TRY(check_prediction(findings, run, trains));
    for (size_t i = 0; i < run->data.count; i++)
        findings->validation_bytes +=
            validation_bytes(&run->data.tasks[i].validation, settings->decode.max_tokens) +
            validation_bytes(&run->data.tasks[i].test, settings->decode.max_tokens);
    if (!findings->streaming_command) problem->requirements = requirements_of(run, trains);
    findings->train_rows = run->data.rows;
    findings->steps = order_total_steps(&run->order, &settings->train);
    slips_warn_of_plan(settings, &run->order, &run->data, findings->steps);
    return grid_agree_patiently(run->grid,
                                grid_is_leader(run->grid) ? plan_and_report(findings) : OK);
}

status command_check(const struct invocation *call) {
    AUTO(close_inputs) struct inputs run = {.grid = call->grid, .settings = call->settings};
    struct findings findings = {.arguments = &call->arguments, .call = call};
    log_keep_warnings(&findings.warnings);
    const status result = check(&findings, &run);
    log_keep_warnings(NULL);
    string_list_free(&findings.warnings);
    backend_destroy(findings.problem.backend);
    return result;
}

status command_prepare(const struct invocation *call) {
    AUTO(close_inputs) struct inputs run = {.grid = call->grid, .settings = call->settings};
    TRY(model_source_open_settings(&run.model, run.grid, run.settings,
                                   (struct model_source_options){0}));
    TRY(contrastive_consult_model(run.settings, &run.model));
    TRY(open_and_describe_data(&run));
    mixture_keep(&run.data);
    log_info("The tokens are in %s.", run.settings->data.cache);
    return OK;
}
