#include "checkpoint/directory.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FOLDER "checkpoints"
#define PREFIX "step-"
#define NAME_FORMAT PREFIX "%08" PRId64 ".h5"

char *checkpoint_dir_path(const char *output, int64_t step) {
    AUTO_FREE char *name = string_format(FOLDER "/" NAME_FORMAT, step);
    return path_join(output, name);
}

/* For a name that starts as a checkpoint's, gives the step and returns the rest; otherwise NULL. */
static const char *parse_name(int64_t *step, const char *name) {
    if (!string_starts_with(name, PREFIX) || !isdigit((unsigned char)name[strlen(PREFIX)]))
        return NULL;
    *step = strtoll(name + strlen(PREFIX), NULL, 10);
    AUTO_FREE char *exact = string_format(NAME_FORMAT, *step);
    return string_starts_with(name, exact) ? name + strlen(exact) : NULL;
}

static int newest_first(const void *a, const void *b) {
    const int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
    return (first < second) - (first > second);
}

/* What to do with the files that killed saves left, which include those that MPI-IO names after
 * the one that it opens. */
enum leftovers { LEFTOVERS_IGNORED, LEFTOVERS_NAMED, LEFTOVERS_DELETED };

/* Appends the checkpoints' steps. */
static status scan(struct checkpoint_dir_steps *steps, const char *output,
                   enum leftovers leftovers) {
    AUTO_FREE char *path = path_join(output, FOLDER);
    DIR *folder = opendir(path);
    const bool is_known = folder || errno == ENOENT || errno == ENOTDIR;
    const status result = is_known ? OK : fail_errno("%s: cannot list this folder", path);
    size_t capacity = 0;
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        int64_t step;
        const char *rest = parse_name(&step, entry->d_name);
        if (!rest) continue;
        if (leftovers == LEFTOVERS_NAMED && strcmp(rest, CHECKPOINT_PARTIAL) == 0)
            log_warning("Skipped %s/%s: its save never finished.", path, entry->d_name);
        if (leftovers == LEFTOVERS_DELETED && string_starts_with(rest, CHECKPOINT_PARTIAL))
            unlinkat(dirfd(folder), entry->d_name, 0);
        if (*rest) continue;
        steps->items = memory_reserve(steps->items, &capacity, steps->count + 1, sizeof step);
        steps->items[steps->count++] = step;
    }
    if (folder) closedir(folder);
    if (steps->count) qsort(steps->items, steps->count, sizeof *steps->items, newest_first);
    return result;
}

static void free_steps(struct checkpoint_dir_steps *steps) { free(steps->items); }

void checkpoint_dir_name_unfinished(const char *output) {
    AUTO(free_steps) struct checkpoint_dir_steps steps = {0};
    scan(&steps, output, LEFTOVERS_NAMED);
}

status checkpoint_dir_list(const struct grid *grid, struct checkpoint_dir_steps *steps,
                           const char *output) {
    *steps = (struct checkpoint_dir_steps){0};
    TRY(ON_LEADER(grid, scan(steps, output, LEFTOVERS_IGNORED)));
    grid_broadcast(grid, &steps->count, sizeof steps->count);
    if (!steps->items) steps->items = memory_new(steps->count, sizeof *steps->items);
    grid_broadcast(grid, steps->items, steps->count * sizeof *steps->items);
    return OK;
}

/* ---- Finding ---- */

/* Sets `path` if the step's checkpoint is whole, and warns if it is damaged. Any other failure is
 * returned: the file may well be whole, and a run that went on without it would delete it. */
static status take_if_whole(const struct grid *grid, char **path, const char *output,
                            int64_t step) {
    char *candidate = checkpoint_dir_path(output, step);
    const status verified = checkpoint_verify(grid, candidate);
    if (verified.code == STATUS_OK)
        *path = candidate;
    else
        free(candidate);
    if (verified.code != STATUS_DAMAGED) return verified;
    log_warning("Skipped %s", verified.message);
    return OK;
}

status checkpoint_dir_newest(const struct grid *grid, char **path, const char *output) {
    *path = NULL;
    struct checkpoint_dir_steps steps;
    status result = checkpoint_dir_list(grid, &steps, output);
    for (size_t i = 0; i < steps.count && !*path && result.code == STATUS_OK; i++)
        result = take_if_whole(grid, path, output, steps.items[i]);
    free(steps.items);
    if (result.code != STATUS_OK || *path || steps.count == 0) return result;
    return fail(STATUS_DAMAGED,
                "%s/" FOLDER ": no checkpoint here is whole. Restore one from a copy; or, to start "
                "over, delete this folder or choose another run.output.",
                output);
}

status checkpoint_dir_find(const struct grid *grid, char **path, const char *output, int64_t step) {
    *path = NULL;
    AUTO_FREE char *candidate = checkpoint_dir_path(output, step);
    bool exists = path_exists(candidate);
    grid_broadcast(grid, &exists, sizeof exists);
    return exists ? take_if_whole(grid, path, output, step) : OK;
}

status checkpoint_dir_prefer_best(const struct grid *grid, char **path, bool *is_best,
                                  const char *output, const struct train_state *newest) {
    *is_best = newest->best_step == newest->step;
    if (*is_best || newest->best_step < 0) return OK;
    char *best;
    TRY(checkpoint_dir_find(grid, &best, output, newest->best_step));
    if (!best)
        return fail(STATUS_BAD_INPUT,
                    "%s: the best checkpoint, of step %" PRId64 ", is lost.\nRestore it from a "
                    "copy; or take the last weights, with `--weights last` or `t5mpi export %s "
                    "DIR`.%s",
                    output, newest->best_step, *path,
                    folder_holds(output, "model") ? " The run's model/ folder is still there."
                                                  : "");
    free(*path);
    *path = best;
    *is_best = true;
    return OK;
}

status checkpoint_dir_best(const struct grid *grid, char **path, bool *is_best,
                           const char *output) {
    *is_best = false;
    TRY(checkpoint_dir_newest(grid, path, output));
    if (!*path) return OK;
    struct train_state newest;
    status result = grid_agree(grid, checkpoint_read_train_state(&newest, *path));
    if (result.code == STATUS_OK)
        result = checkpoint_dir_prefer_best(grid, path, is_best, output, &newest);
    if (result.code == STATUS_OK) return OK;
    free(*path);
    *path = NULL;
    return result;
}

/* ---- Saving ---- */

status checkpoint_dir_prepare(const char *output) {
    AUTO_FREE char *folder = path_join(output, FOLDER);
    TRY(folder_create(folder));
    AUTO(free_steps) struct checkpoint_dir_steps steps = {0};
    return scan(&steps, output, LEFTOVERS_DELETED);
}

static bool names_as_best(const struct train_state *state, int64_t step) {
    return step == state->best_step || step == state->former_best_step;
}

status checkpoint_dir_prune(const char *output, const struct retention *retention) {
    const struct train_state *newest = &retention->newest, *verified = &retention->verified;
    AUTO(free_steps) struct checkpoint_dir_steps steps = {0};
    status result = scan(&steps, output, LEFTOVERS_IGNORED);
    int64_t kept = 1;
    for (size_t i = 0; i < steps.count; i++) {
        const int64_t step = steps.items[i];
        if (step == newest->step) continue;
        const bool is_skipped = step > retention->previous.step;
        const bool is_recent = !is_skipped && (retention->keep < 0 || kept++ < retention->keep);
        const bool is_fallback =
            !is_skipped && (step >= verified->step || names_as_best(verified, step));
        if (is_recent || is_fallback || names_as_best(newest, step)) continue;
        AUTO_FREE char *path = checkpoint_dir_path(output, step);
        if (unlink(path) != 0 && errno != ENOENT) result = fail_errno("%s: cannot delete it", path);
    }
    return result;
}
