/* new.c: starts a project: an input file, sample data and job scripts. */
#include "cli/commands.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "cli/project_files.h"
#include "cli/sbatch.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* Adds the path to `made` once the file exists. */
static status create_file(struct string_list *made, const char *path, const char *text) {
    const int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0 && errno == EEXIST)
        return fail(STATUS_BAD_INPUT,
                    "%s exists already, and `new` overwrites nothing. Name another folder.", path);
    if (descriptor < 0) return fail_errno("%s: cannot write it", path);
    string_list_add(made, path);
    const status written = file_write_at(descriptor, text, strlen(text), 0, path);
    if (close(descriptor) != 0) return fail_errno("%s: cannot write it", path);
    return written;
}

/* Leaves all of the files, or none. */
static status create_files(const char *folder) {
    AUTO(string_list_free) struct string_list made = {0};
    status result = OK;
    for (size_t i = 0; project_files[i].name && result.code == STATUS_OK; i++) {
        AUTO_FREE char *path = path_join(folder, project_files[i].name);
        AUTO_FREE char *parent = path_parent(path);
        result = folder_create(parent);
        if (result.code == STATUS_OK) result = create_file(&made, path, project_files[i].text);
    }
    for (size_t i = 0; result.code != STATUS_OK && i < made.count; i++) unlink(made.items[i]);
    return result;
}

/* Returns what to type in the folder to start this program. One that was not found through PATH
 * gets a link there, which the job script finds too. */
static char *make_program_reachable(const char *folder) {
    if (!string_ends_with(program_invocation_name, "/t5mpi")) return string_copy("t5mpi");
    AUTO_FREE char *program = path_absolute(program_invocation_name);
    AUTO_FREE char *link = path_join(folder, "t5mpi");
    return string_copy(symlink(program, link) == 0 ? "./t5mpi" : program);
}

static void log_sbatch(void) {
    const struct resources one_gpu = {
        .nodes = 1, .node_ranks = 1, .rank_cpus = SBATCH_USUAL_CPUS, .on_gpus = true};
    AUTO(buffer_free) struct buffer line = {0};
    sbatch_append_options(&line, one_gpu);
    log_info("Under Slurm, submit the line that `check` prints. For one GPU, it is like:\n"
             "  %s jobs/finetune.slurm",
             line.bytes);
}

static status start_project(const char *folder) {
    if (!*folder || (path_exists(folder) && !path_is_folder(folder)))
        return fail(STATUS_BAD_INPUT, "\"%s\" is not a folder. Name a new or an empty one.",
                    folder);
    TRY(create_files(folder));
    AUTO_FREE char *program = make_program_reachable(folder);
    AUTO(buffer_free) struct buffer quoted = {0};
    append_shell_word(&quoted, folder);
    log_info("Wrote an input file, sample data and job scripts. Next:\n");
    log_info("    cd%s", quoted.bytes);
    log_info("    %s check input.toml     # validates it, and fetches the model", program);
    log_info("    %s input.toml           # trains; for 4 ranks, put `mpirun --bind-to none -np 4` "
             "first",
             program);
    log_info("    %s predict input.toml\n", program);
    log_sbatch();
    log_info("To train on your own data, name its files and columns in input.toml.");
    return OK;
}

status command_new(const struct invocation *call) {
    return grid_is_leader(call->grid) ? start_project(call->arguments.words.items[0]) : OK;
}
