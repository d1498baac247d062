/* sweep.c: takes a command through the cells of a sweep, one after another. */
#include "cli/commands.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "cli/sbatch.h"
#include "grid/compare.h"
#include "job/state.h"
#include "train/decoding_cell.h"
#include "watchdog/watchdog.h"

#include <string.h>

struct progress {
    status (*run)(const struct invocation *);
    size_t worked;
    struct string_list diverged;
    struct resources resources;
};

static void progress_free(struct progress *progress) { string_list_free(&progress->diverged); }

static status take_settings(struct invocation *call, struct settings *settings) {
    AUTO(buffer_free) struct buffer lines = {0};
    settings_list_shared(settings, &lines);
    TRY(grid_compare_lines(call->grid, lines.bytes, "a setting"));
    call->settings = settings;
    watchdog_set_limit(settings->run.stall_timeout.seconds);
    return OK;
}

static status compare_cells(const struct grid *grid, const struct sweep *sweep) {
    AUTO(buffer_free) struct buffer lines = {0};
    buffer_printf(&lines, "task %zu\n", sweep->own_task);
    for (size_t i = 0; sweep->folder && i < sweep->count; i++)
        buffer_printf(&lines, "%s\n", sweep->cells[i].name);
    return grid_compare_lines(grid, lines.bytes, "the sweep");
}

static bool takes_weights(const struct invocation *call) {
    return syntax_has_option(call->arguments.syntax, "--weights");
}

/* As the leader sees the folder of the run that this cell is, or decodes with. */
struct run_folder {
    bool has_checkpoints, has_model, is_finished;
};

static struct run_folder look_at_run(const struct invocation *call) {
    const struct sweep_cell *cell = call->cell;
    AUTO_FREE char *folder =
        path_join(call->sweep->folder, cell->trained ? cell->trained : cell->name);
    struct run_folder found = {0};
    if (grid_is_leader(call->grid))
        found = (struct run_folder){folder_holds(folder, "checkpoints"),
                                    folder_holds(folder, "model/config.json"),
                                    state_is(folder, "finished", NULL)};
    grid_broadcast(call->grid, &found, sizeof found);
    return found;
}

static status train_cell(struct progress *progress, const struct invocation *call) {
    const struct run_folder run = look_at_run(call);
    progress->worked++;
    if (call->cell->trained && run.is_finished) return decoding_cell_score(call->grid, call->cell);
    if (call->cell->trained) {
        log_info("It is left out, since its run has not finished.");
        return OK;
    }
    if (run.is_finished && run.has_model && !run.has_checkpoints) {
        log_info("This run is complete, and its checkpoints have been removed.");
        return OK;
    }
    const status trained = command_train(call);
    if (trained.code != STATUS_DIVERGED) return trained;
    /* A sweep tries values of which some are bound to fail. */
    log_warning("%s", trained.message);
    string_list_add(&progress->diverged, call->cell->name);
    return OK;
}

/* Scores of a cell's initial weights would pass for those of its training. */
static status use_cell(struct progress *progress, const struct invocation *call) {
    const char *weights = arguments_option(&call->arguments, "--weights");
    const struct run_folder run = look_at_run(call);
    const bool needs_training =
        settings_name_training(call->settings) && !(weights && strcmp(weights, "initial") == 0);
    if (needs_training && !run.has_model && (call->cell->trained || !run.has_checkpoints)) {
        log_warning("%s is left out, since it has not been trained.", call->settings->run.output);
        return OK;
    }
    progress->worked++;
    if (call->cell->trained) TRY(decoding_cell_open(call->grid, call->cell));
    return progress->run(call);
}

static bool repeats_tokenizer(const struct invocation *call) {
    const char *own = call->settings->model.tokenizer;
    for (const struct sweep_cell *cell = call->sweep->cells; own && cell < call->cell; cell++) {
        const char *earlier = cell->settings->model.tokenizer;
        if (earlier && strcmp(earlier, own) == 0) return true;
    }
    return false;
}

static status take_cell(struct progress *progress, const struct invocation *call) {
    if (progress->run == command_train) return train_cell(progress, call);
    if (takes_weights(call)) return use_cell(progress, call);
    progress->worked++;
    return progress->run == command_vocab && repeats_tokenizer(call) ? OK : progress->run(call);
}

/* Each cell starts from a grid of its own, as a new job would. */
static status run_cell(struct progress *progress, struct invocation call) {
    TRY(take_settings(&call, call.cell->settings));
    const size_t number = (size_t)(call.cell - call.sweep->cells) + 1;
    log_info("---- Cell %zu of %zu: %s", number, call.sweep->count, call.settings->run.output);
    state_set_cell(number);
    call.grid = grid_create(grid_comm(call.grid, GRID_ALL));
    const status result = grid_agree_patiently(call.grid, take_cell(progress, &call));
    grid_destroy(call.grid);
    return result;
}

static status refuse_shared_output(const struct sweep *sweep) {
    const struct settings *first = sweep->cells->settings;
    for (size_t i = 1; i < sweep->count; i++)
        if (strcmp(first->predict.output, sweep->cells[i].settings->predict.output) == 0)
            return settings_refuse(
                first, "predict.output",
                "the sweep's cells would all write %s.\nWith predict.output= "
                "each writes in its own folder. Or choose one cell, with a value "
                "for each swept key.",
                first->predict.output);
    return OK;
}

static status conclude(const struct progress *progress, const struct sweep *sweep) {
    const size_t diverged = progress->diverged.count;
    if (diverged)
        return fail(STATUS_DIVERGED,
                    "%s: %zu of the sweep's runs diverged, %s%s. All others are done.",
                    sweep->folder, diverged, diverged > 1 ? "the first being " : "",
                    progress->diverged.items[0]);
    if (progress->worked) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: no cell has been trained. Train the sweep first, or use --weights initial.",
                sweep->folder);
}

status run_cells(status (*run)(const struct invocation *), const struct invocation *call,
                 const struct sweep *sweep) {
    struct invocation own = *call;
    state_set_cell(0);
    TRY(compare_cells(call->grid, sweep));
    if (!sweep->folder) {
        TRY(take_settings(&own, sweep->cells->settings));
        return run(&own);
    }
    if (run == command_eval && arguments_option(&call->arguments, "--predictions"))
        return fail(STATUS_BAD_INPUT,
                    "--predictions scores one file, and %s is a sweep. Name an input without "
                    "[sweep], and a run.output for that system.",
                    settings_input(sweep->cells->settings));
    if (takes_weights(call) && run != command_eval) TRY(refuse_shared_output(sweep));
    AUTO(progress_free) struct progress progress = {.run = run};
    own.sweep = sweep;
    own.sweep_resources = &progress.resources;
    for (own.cell = sweep->cells; own.cell < sweep->cells + sweep->count; own.cell++)
        if (!sweep->own_task || own.cell->task == sweep->own_task) TRY(run_cell(&progress, own));
    return conclude(&progress, sweep);
}
