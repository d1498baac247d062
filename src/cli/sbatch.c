#include "cli/sbatch.h"

#include "base/auto.h"
#include "base/environment.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/tensor.h"
#include "cli/arguments.h"
#include "device/binding.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    MIB = 1 << 20,
    LIBRARY_MIB = 256,      /* With a margin, for a rank on the CPU. */
    GPU_RANK_MIB = 8 << 10, /* At least. */
    /* Of one attempt, since a job requeues itself. Most partitions allow it. */
    USUAL_MINUTES = 4 * 60,
    LAUNCH_MINUTES = 5, /* Around the time that run.time_limit counts. */
};

static void append_memory(struct buffer *line, struct resources resources) {
    const int64_t planned =
        resources.snapshot_bytes +
        (resources.on_gpus ? (int64_t)GPU_LIBRARIES_HOST_MIB * MIB : resources.tensor_bytes);
    const int64_t planned_mib = divide_up(planned * 100 / HOST_MEMORY_PERCENT, MIB);
    const int64_t needed_mib = planned_mib + resources.data_bytes / MIB;
    const int64_t rank_mib = resources.on_gpus ? max_of(GPU_RANK_MIB, round_up(needed_mib, 1024))
                                               : needed_mib + LIBRARY_MIB;
    const int64_t mib = resources.node_ranks * rank_mib;
    buffer_printf(line, " --mem=%" PRId64 "%s", mib % 1024 ? mib : mib / 1024,
                  mib % 1024 ? "M" : "G");
}

void sbatch_cover(struct resources *most, struct resources other) {
    *most = (struct resources){
        .nodes = (int)max_of(most->nodes, other.nodes),
        .node_ranks = (int)max_of(most->node_ranks, other.node_ranks),
        .rank_cpus = (int)max_of(most->rank_cpus, other.rank_cpus),
        .on_gpus = most->on_gpus || other.on_gpus,
        .tensor_bytes = max_of(most->tensor_bytes, other.tensor_bytes),
        .snapshot_bytes = max_of(most->snapshot_bytes, other.snapshot_bytes),
        .data_bytes = max_of(most->data_bytes, other.data_bytes),
        .time_limit = fmax(most->time_limit, other.time_limit),
    };
}

void sbatch_append_options(struct buffer *line, struct resources resources) {
    buffer_printf(line, "sbatch --nodes=%d --ntasks-per-node=%d", resources.nodes,
                  resources.node_ranks);
    if (resources.on_gpus) buffer_printf(line, " --gpus-per-node=%d", resources.node_ranks);
    buffer_printf(line, " --cpus-per-task=%d", resources.rank_cpus);
    append_memory(line, resources);
    const double minutes =
        resources.time_limit > 0 ? ceil(resources.time_limit / 60) + LAUNCH_MINUTES : USUAL_MINUTES;
    buffer_printf(line, " --time=%.0f:%02.0f:00", floor(minutes / 60), fmod(minutes, 60));
    if (resources.array_tasks > 1) buffer_printf(line, " --array=1-%zu", resources.array_tasks);
}

/* The working directory's script comes first, since a user may have added the site's lines to it.
 * Next are those that came with the program: installed, or in the checkout above a build. */
static char *find_script(const char *relative, const char *program) {
    if (path_exists(relative)) return string_copy(relative);
    static const char *const places[] = {".", "../share/t5mpi", "../..", "../../.."};
    AUTO_FREE char *folder = path_parent(program);
    char *found = NULL;
    for (size_t i = 0; i < COUNT_OF(places) && !found; i++) {
        AUTO_FREE char *path = string_format("%s/%s/%s", folder, places[i], relative);
        found = realpath(path, NULL);
    }
    return found;
}

static bool holds_program(const char *folder, size_t length) {
    AUTO_FREE char *path = string_format("%.*s/t5mpi", (int)length, folder);
    return access(path, X_OK) == 0 && !path_is_folder(path);
}

/* Looks where find_program in t5mpi-job.sh does. */
static bool job_finds_a_program(const char *script) {
    if (environment_value("T5MPI")) return true;
    AUTO_FREE char *jobs = path_parent(script), *link = path_join(jobs, "t5mpi-job.sh");
    AUTO_FREE char *shared = realpath(link, NULL), *here = path_parent(shared ? shared : link);
    const char *path = environment_value("PATH");
    AUTO_FREE char *folders = string_format(".:%s:%s:%s/..:", path ? path : ".", here, here);
    for (const char *at = folders; *at; at += strcspn(at, ":") + 1)
        if (holds_program(at, strcspn(at, ":"))) return true;
    return false;
}

bool sbatch_append_command(struct buffer *line, struct resources resources, const char *name) {
    AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
    AUTO_FREE char *relative = string_format("jobs/%s.slurm", name);
    AUTO_FREE char *found = find_script(relative, program ? program : "t5mpi");
    const char *script = found ? found : relative;
    /* Under another name, this is a program that calls the library. */
    if (program && string_starts_with(path_name(program), "t5mpi") &&
        !job_finds_a_program(script)) {
        AUTO(buffer_free) struct buffer word = {0};
        append_shell_word(&word, program);
        buffer_printf(line, "T5MPI=%s ", word.bytes + 1);
    }
    sbatch_append_options(line, resources);
    append_shell_word(line, script);
    return found != NULL;
}
