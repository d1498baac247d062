#include "grid/cores.h"

#include "base/memory.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static bool bound_by_default(void) {
    static const char *const choices[] = {
        "OMPI_MCA_hwloc_base_binding_policy",
        "OMPI_MCA_rmaps_base_mapping_policy",
        "OMPI_MCA_hwloc_base_cpu_set",
        "OMPI_MCA_hwloc_base_cpu_list",
        "OMPI_MCA_orte_rankfile",
    };
    for (size_t i = 0; i < COUNT_OF(choices); i++)
        if (getenv(choices[i])) return false;
    return getenv("OMPI_MCA_orte_bound_at_launch") != NULL;
}

/* A container's limit on processor time, in cores; infinite when there is none. */
static double cgroup_quota(void) {
    double quota = INFINITY, period = 1;
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "r");
    if (!file) return INFINITY;
    if (fscanf(file, "%lf %lf", &quota, &period) != 2) quota = INFINITY;
    fclose(file);
    return quota / period;
}

/* Without task binding, Slurm's grant shows only in the environment. */
static double slurm_grant(void) {
    const char *text = getenv("SLURM_CPUS_ON_NODE");
    const double cores = text ? strtod(text, NULL) : 0;
    return cores >= 1 ? cores : (double)INFINITY;
}

static int cores_of_node(const struct grid *grid, cpu_set_t mine) {
    grid_reduce(grid, GRID_NODE, &mine, sizeof mine, MPI_BYTE, MPI_BOR);
    return CPU_COUNT(&mine);
}

/* Takes an equal run of the launcher's cores, if the node's ranks leave some of them idle. */
static void spread_over_launchers_cores(const struct grid *grid, cpu_set_t *mine, int in_use) {
    cpu_set_t allowed;
    if (sched_getaffinity(getppid(), sizeof allowed, &allowed) != 0) return;
    const int ranks = grid_size(grid, GRID_NODE), each = CPU_COUNT(&allowed) / ranks;
    if (each * ranks <= in_use) return;
    CPU_ZERO(mine);
    for (size_t core = 0, seen = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &allowed) && (int)seen++ / each == grid_rank(grid, GRID_NODE))
            CPU_SET(core, mine);
    sched_setaffinity(0, sizeof *mine, mine);
}

int cores_claim(const struct grid *grid) {
    cpu_set_t mine;
    CPU_ZERO(&mine);
    sched_getaffinity(0, sizeof mine, &mine);
    const int in_use = cores_of_node(grid, mine);
    if (bound_by_default()) spread_over_launchers_cores(grid, &mine, in_use);
    const double granted = fmin(cores_of_node(grid, mine), fmin(cgroup_quota(), slurm_grant()));
    const double share = fmin(CPU_COUNT(&mine), granted / grid_size(grid, GRID_NODE));
    return (int)fmax(1, share);
}
