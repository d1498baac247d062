#include "device/cores.h"

#include "base/log.h"
#include "device/cgroup.h"

#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

/* Without task binding, Slurm's grant shows only in the environment. */
static double slurm_grant(void) {
    const char *text = getenv("SLURM_CPUS_ON_NODE");
    const double cores = text ? strtod(text, NULL) : 0;
    return cores >= 1 ? cores : (double)INFINITY;
}

/* Open MPI binds by default: each of one or two ranks to a core, and more ranks to sockets. */
static void warn_of_idle_cores(int in_use, double limit) {
    static bool has_warned;
    cpu_set_t of_launcher;
    if (has_warned || !getenv("OMPI_COMM_WORLD_SIZE") ||
        sched_getaffinity(getppid(), sizeof of_launcher, &of_launcher) != 0)
        return;
    const int available = (int)fmin(CPU_COUNT(&of_launcher), limit);
    has_warned = in_use < available;
    if (has_warned)
        log_warning("mpirun has bound this node's ranks to %d of the job's %d CPUs. To use all of "
                    "them, give mpirun `--bind-to none`.",
                    in_use, available);
}

int cores_per_rank(const struct grid *grid) {
    cpu_set_t of_rank;
    CPU_ZERO(&of_rank);
    sched_getaffinity(0, sizeof of_rank, &of_rank);
    cpu_set_t of_node = of_rank;
    grid_host_all_reduce(grid, GRID_NODE, &of_node, sizeof of_node, MPI_BYTE, MPI_BOR);
    const double limit = fmin(cgroup_limits("").cores, slurm_grant());
    warn_of_idle_cores(CPU_COUNT(&of_node), limit);
    const double share = fmin(CPU_COUNT(&of_node), limit) / grid_size(grid, GRID_NODE);
    return (int)fmax(1, fmin(CPU_COUNT(&of_rank), share));
}
