#include "device/gpus.h"

#include "base/auto.h"
#include "base/environment.h"
#include "base/log.h"

/* One launches kernels and spins while it waits, and one serves NCCL's and the data's threads. */
enum { LEAST_CORES = 2 };

int gpu_waste_granted(void) {
    const char *count = environment_value("SLURM_GPUS_ON_NODE");
    if (count) return (int)max_of(0, min_of(strtol(count, NULL, 10), INT16_MAX));
    /* Before release 21.08, Slurm gives only lists of the GPUs' numbers. */
    const char *list = environment_value("SLURM_STEP_GPUS");
    if (!list) list = environment_value("SLURM_JOB_GPUS");
    int listed = list != NULL;
    for (; list && *list; list++) listed += *list == ',';
    return listed;
}

/* Only the leader logs, and its own node may be fine. `mine` is empty on a rank with no news. */
static void warn_of_first_node(const struct grid *grid, struct buffer *mine) {
    AUTO(buffer_free) struct buffer all = {0};
    grid_host_gather(grid, GRID_ALL, &all, mine->bytes, mine->size ? mine->size + 1 : 0);
    if (all.size) log_warning("%s", all.bytes);
    buffer_free(mine);
}

void gpu_waste_warn_idle(const struct grid *grid, int idle, int held, const char *names,
                         const char *remedy) {
    struct buffer text = {0};
    if (idle > 0 && grid_rank(grid, GRID_NODE) == 0)
        buffer_printf(&text, "%d of the job's %d GPUs on %s %s idle%s%s. %s.", idle, held,
                      host_name().text, idle == 1 ? "is" : "are", *names ? ": " : "", names,
                      remedy);
    warn_of_first_node(grid, &text);
}

void gpu_waste_warn_starved(const struct grid *grid, int cores) {
    struct buffer text = {0};
    if (cores < LEAST_CORES)
        buffer_printf(
            &text,
            "the GPU ranks on %s have fewer than %d cores each, so their GPUs will wait "
            "for the CPU. Under Slurm, add --cpus-per-gpu=4 to sbatch's options, or raise "
            "--cpus-per-task if you give that.",
            host_name().text, LEAST_CORES);
    warn_of_first_node(grid, &text);
}
