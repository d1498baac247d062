#include "train/decoding_cell.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "infer/jobs.h"
#include "job/state.h"
#include "weights/hf/manifest_file.h"

#include <errno.h>

/* The link is relative, so that the sweep's folder can be moved. */
static status link_from_run(const struct sweep_cell *cell, const char *name) {
    AUTO_FREE char *link = path_join(cell->settings->run.output, name),
                   *target = string_format("../%s/%s", cell->trained, name);
    return symlink(target, link) == 0 || errno == EEXIST
               ? OK
               : fail_errno("%s: cannot make this link", link);
}

static status replace_in_folder(const struct sweep_cell *cell, const char *name,
                                const struct buffer *text) {
    AUTO_FREE char *path = path_join(cell->settings->run.output, name);
    return file_replace(path, buffer_text(text), text->size);
}

static status make_folder(const struct sweep_cell *cell) {
    TRY(folder_create(cell->settings->run.output));
    TRY(link_from_run(cell, "model"));
    TRY(link_from_run(cell, MANIFEST_FILE));
    if (folder_holds(cell->settings->run.output, "settings.toml")) return OK;
    AUTO(buffer_free) struct buffer settings = {0};
    settings_to_run_file(cell->settings, &settings);
    return replace_in_folder(cell, "settings.toml", &settings);
}

status decoding_cell_open(const struct grid *grid, const struct sweep_cell *cell) {
    TRY(ON_LEADER(grid, make_folder(cell)));
    AUTO_FREE char *model = path_join(cell->settings->run.output, "model");
    path_await(model);
    return OK;
}

static bool names_rows_to_score(const struct settings *settings) {
    for (size_t i = 0; i < settings_task_count(settings); i++) {
        const struct data_settings *data = &settings_task(settings, i).settings->data;
        if (settings_name_validation(data) || data->test.paths.count) return true;
    }
    return false;
}

static bool is_scored(const char *output, const struct buffer *settings, int64_t trained_step) {
    AUTO_FREE char *path = path_join(output, "settings.toml");
    int64_t step;
    return state_is(output, "finished", &step) && step == trained_step &&
           file_starts_with(path, settings->bytes);
}

static status record(const struct sweep_cell *cell, const struct buffer *settings,
                     const struct buffer *scores, int64_t step) {
    TRY(replace_in_folder(cell, "metrics.jsonl", scores));
    TRY(replace_in_folder(cell, "settings.toml", settings));
    return state_write(cell->settings->run.output,
                       (struct state){"finished", step, "complete", .saved_step = step});
}

status decoding_cell_score(struct grid *grid, const struct sweep_cell *cell) {
    TRY(decoding_cell_open(grid, cell));
    const char *output = cell->settings->run.output;
    AUTO_FREE char *trained = string_format("%s/../%s", output, cell->trained);
    AUTO(buffer_free) struct buffer settings = {0}, scores = {0};
    settings_to_run_file(cell->settings, &settings); /* Before the job notes what it chose. */
    int64_t step = 0;
    bool is_done = grid_is_leader(grid) && state_is(trained, "finished", &step) &&
                   is_scored(output, &settings, step);
    grid_broadcast(grid, &is_done, sizeof is_done);
    if (!is_done && names_rows_to_score(cell->settings))
        TRY(eval_run_with_test(&scores, grid, cell->settings));
    if (!is_done) TRY(ON_LEADER(grid, record(cell, &settings, &scores, step)));
    log_info("This cell is complete; its scores are in %s/metrics.jsonl.", output);
    return OK;
}
