#include "device/cores.h"

#include "base/files.h"
#include "base/memory.h"
#include "device/cgroup.h"

#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Open MPI 5 tells a rank nothing of how it was bound, so read mpirun's own command line. On the
 * other nodes the parent is a daemon, and there the binding stays. */
static bool parent_is_mpirun_without_binding_options(void) {
    static const char *const options[] = {"bind", "map", "cpu", "rankfile", "pernode"};
    char *path = string_format("/proc/%d/cmdline", (int)getppid());
    struct buffer words = {0};
    bool is_plain = file_read(&words, path, 1 << 20).code == STATUS_OK &&
                    strcmp(path_name(buffer_text(&words)), "prterun") == 0;
    for (size_t at = 0; at < words.size; at += strlen(words.bytes + at) + 1)
        for (size_t i = 0; words.bytes[at] == '-' && i < COUNT_OF(options); i++)
            if (strstr(words.bytes + at, options[i])) is_plain = false;
    buffer_free(&words);
    free(path);
    return is_plain;
}

static bool bound_by_default(void) {
    static const char *const choices[] = {
        "OMPI_MCA_hwloc_base_binding_policy",
        "OMPI_MCA_rmaps_base_mapping_policy",
        "OMPI_MCA_hwloc_base_cpu_set",
        "OMPI_MCA_hwloc_base_cpu_list",
        "OMPI_MCA_orte_rankfile",
        "PRTE_MCA_hwloc_default_binding_policy",
        "PRTE_MCA_hwloc_default_cpu_list",
        "PRTE_MCA_rmaps_default_mapping_policy",
    };
    for (size_t i = 0; i < COUNT_OF(choices); i++)
        if (getenv(choices[i])) return false;
    return getenv("OMPI_MCA_orte_bound_at_launch") || parent_is_mpirun_without_binding_options();
}

/* Without task binding, Slurm's grant shows only in the environment. */
static double slurm_grant(void) {
    const char *text = getenv("SLURM_CPUS_ON_NODE");
    const double cores = text ? strtod(text, NULL) : 0;
    return cores >= 1 ? cores : (double)INFINITY;
}

static int cores_of_node(const struct grid *grid, cpu_set_t mine) {
    grid_host_all_reduce(grid, GRID_NODE, &mine, sizeof mine, MPI_BYTE, MPI_BOR);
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
    const double granted =
        fmin(cores_of_node(grid, mine), fmin(cgroup_limits("").cores, slurm_grant()));
    const double share = fmin(CPU_COUNT(&mine), granted / grid_size(grid, GRID_NODE));
    return (int)fmax(1, share);
}
