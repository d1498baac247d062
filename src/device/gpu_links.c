#include "device/gpus.h"

#include "base/auto.h"
#include "base/environment.h"
#include "base/log.h"

#include <string.h>

/* NCCL refuses two ranks at one PCI address of a host, so each rank poses as a host, and they talk
 * through the network. The loopback interface serves only while they really are on one node. */
static void pose_as_separate_hosts(const struct grid *grid) {
    AUTO_FREE char *host = string_format("t5mpi-rank-%d", grid_rank(grid, GRID_ALL));
    setenv("NCCL_HOSTID", host, true);
    if (grid_size(grid, GRID_NODE) == grid_size(grid, GRID_ALL))
        setenv("NCCL_SOCKET_IFNAME", "lo", false);
    log_info("Some ranks share a GPU or have MIG slices of one card, so NCCL sends everything "
             "through the network, which is slow.");
}

/* NCCL would map a peer's memory without seeing its GPU, and that fails where a cgroup hides the
 * GPU. Without P2P it copies through shared host memory, which needs no access to the peer. */
static void avoid_hidden_peers(void) {
    setenv("NCCL_P2P_DISABLE", "1", false);
    const char *disabled = environment_value("NCCL_P2P_DISABLE");
    log_warning("the ranks of a node cannot see each other's GPUs, so %s. Under Slurm, ask for "
                "--gpus-per-node, or launch with the job scripts.",
                disabled && strcmp(disabled, "1") == 0
                    ? "their collectives go through host memory, not NVLink or direct PCIe copies, "
                      "and may take several times as long"
                    : "NCCL will probably fail unless NCCL_P2P_DISABLE is 1 or unset");
}

/* An NVSwitch all-reduces (NVLS) in an order that can differ between runs. */
static void keep_sums_repeatable(void) {
    if (!environment_value("NCCL_ALGO")) setenv("NCCL_NVLS_ENABLE", "0", false);
}

void gpu_links_configure(const struct grid *grid, struct gpu_links links) {
    if (grid_size(grid, GRID_ALL) == 1) return;
    keep_sums_repeatable();
    if (links.shares_cards)
        pose_as_separate_hosts(grid);
    else if (links.has_hidden_peers)
        avoid_hidden_peers();
}
