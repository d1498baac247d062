#include "device/gpus.h"

#include "base/auto.h"
#include "base/memory.h"
#include "watchdog/watchdog.h"

#include <stdlib.h>
#include <string.h>

/* The GPUs that one rank sees, in its own order. */
struct view {
    int count;
    struct gpu gpus[GPUS_MOST];
};

/* Every rank of a node works out the same choice for all of them. */
struct node {
    char name[MPI_MAX_PROCESSOR_NAME];
    int ranks;
    struct view *views;
    struct string_list identities; /* The node's GPUs, numbered in the order that ranks see them. */
    int *choices;                  /* For each rank, an index into its view; -1 until it has one. */
};

static struct node survey_node(const struct grid *grid, const struct gpu *gpus, int count) {
    struct node node = {.ranks = grid_size(grid, GRID_NODE)};
    int length;
    MPI_Get_processor_name(node.name, &length);
    node.views = memory_new((size_t)node.ranks, sizeof *node.views);
    node.choices = memory_new((size_t)node.ranks, sizeof *node.choices);

    struct view *mine = &node.views[grid_rank(grid, GRID_NODE)];
    mine->count = count;
    memcpy(mine->gpus, gpus, (size_t)count * sizeof *gpus);
    watchdog_enter("the choice of GPUs");
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, node.views, sizeof *mine, MPI_BYTE,
                  grid_comm(grid, GRID_NODE));
    watchdog_leave();

    for (int rank = 0; rank < node.ranks; rank++) {
        node.choices[rank] = -1;
        for (int i = 0; i < node.views[rank].count; i++) {
            const char *identity = node.views[rank].gpus[i].identity;
            if (!string_list_has(&node.identities, identity))
                string_list_add(&node.identities, identity);
        }
    }
    return node;
}

static const struct gpu *chosen_by(const struct node *node, int rank) {
    return &node->views[rank].gpus[node->choices[rank]];
}

/* How many ranks have so far chosen that GPU. */
static int count_users(const struct node *node, const char *identity) {
    int users = 0;
    for (int rank = 0; rank < node->ranks; rank++)
        users += node->choices[rank] >= 0 && strcmp(chosen_by(node, rank)->identity, identity) == 0;
    return users;
}

/* Returns -1 for a GPU that is not in the view. */
static int index_in(const struct view *view, const char *identity) {
    for (int i = 0; i < view->count; i++)
        if (strcmp(view->gpus[i].identity, identity) == 0) return i;
    return -1;
}

static int least_used(const struct node *node, int rank) {
    const struct gpu *gpus = node->views[rank].gpus;
    int best = 0;
    for (int i = 1; i < node->views[rank].count; i++)
        if (count_users(node, gpus[i].identity) < count_users(node, gpus[best].identity)) best = i;
    return best;
}

/* Those who see the fewest choose first, so that nobody takes another's only GPU. */
static void choose_freely(struct node *node) {
    for (int count = 1; count <= GPUS_MOST; count++)
        for (int rank = 0; rank < node->ranks; rank++)
            if (node->views[rank].count == count) node->choices[rank] = least_used(node, rank);
}

static status choose_as_listed(struct node *node, const struct run_settings *run) {
    const struct integer_list *devices = &run->devices;
    for (int rank = 0; rank < node->ranks; rank++) {
        const long long number = devices->items[(size_t)rank % devices->count];
        if (number < 0 || (size_t)number >= node->identities.count)
            return settings_refuse(run, "run.devices",
                                   "run.devices names GPU %lld, but the last one that this job "
                                   "sees on %s is GPU %zu.\nCorrect the list, or leave it out.",
                                   number, node->name, node->identities.count - 1);
        node->choices[rank] = index_in(&node->views[rank], node->identities.items[number]);
        if (node->choices[rank] < 0)
            return settings_refuse(run, "run.devices",
                                   "run.devices gives GPU %lld of %s to its rank %d, which cannot "
                                   "see it.\nLeave the list out, or let every rank see all the "
                                   "node's GPUs, as --gpus-per-node does.",
                                   number, node->name, rank);
    }
    return OK;
}

static int count_gpus_in_use(const struct node *node) {
    int used = 0;
    for (size_t i = 0; i < node->identities.count; i++)
        used += count_users(node, node->identities.items[i]) > 0;
    return used;
}

static status choose_for_node(struct node *node, const struct run_settings *run) {
    const bool is_listed = run->devices.count > 0;
    if (is_listed)
        TRY(choose_as_listed(node, run));
    else
        choose_freely(node);
    const int used = count_gpus_in_use(node);
    if (used == node->ranks || run->share_devices) return OK;
    return settings_refuse(run, is_listed ? "run.devices" : "run.share_devices",
                           "%s has %d ranks but only %d GPU%s for them%s.\nStart one rank per GPU, "
                           "or set run.share_devices = true to try the grid out slowly.",
                           node->name, node->ranks, used, used == 1 ? "" : "s",
                           is_listed ? " in run.devices" : "");
}

static struct gpu_links find_links(const struct grid *grid, const struct node *node) {
    const int me = grid_rank(grid, GRID_NODE);
    bool shares = false, is_hidden = false;
    for (int rank = 0; rank < node->ranks; rank++) {
        if (rank == me) continue;
        const struct gpu *theirs = chosen_by(node, rank);
        shares |= strcmp(theirs->pci_address, chosen_by(node, me)->pci_address) == 0;
        is_hidden |= index_in(&node->views[me], theirs->identity) < 0;
    }
    bool anywhere[] = {shares, is_hidden};
    grid_host_all_reduce(grid, GRID_ALL, anywhere, COUNT_OF(anywhere), MPI_C_BOOL, MPI_LOR);
    return (struct gpu_links){.shares_cards = anywhere[0], .has_hidden_peers = anywhere[1]};
}

/* Outside Slurm, a GPU that run.devices leaves out is not the job's. */
static void warn_of_idle_gpus(const struct grid *grid, const struct node *node,
                              const struct run_settings *run) {
    const bool is_listed = run->devices.count > 0;
    const int granted = gpu_waste_granted(), used = count_gpus_in_use(node);
    const int held =
        is_listed && !granted ? used : (int)max_of(granted, (int)node->identities.count);
    AUTO(buffer_free) struct buffer names = {0};
    for (size_t i = 0; i < node->identities.count; i++)
        if (count_users(node, node->identities.items[i]) == 0)
            buffer_printf(&names, "%sGPU-%.8s", names.size ? ", " : "", node->identities.items[i]);
    gpu_waste_warn_idle(grid, held - used, held, buffer_text(&names),
                        is_listed ? "Leave run.devices out, and start one rank per GPU"
                                  : "Start one rank per GPU, with mpirun's -np or Slurm's "
                                    "--ntasks-per-node");
}

status gpu_choose(struct gpu_choice *out, const struct grid *grid, const struct run_settings *run,
                  const struct gpu *gpus, int count) {
    REQUIRE(count > 0 && count <= GPUS_MOST);
    struct node node = survey_node(grid, gpus, count);
    const status chosen = grid_agree(grid, choose_for_node(&node, run));
    if (chosen.code == STATUS_OK) {
        const int rank = grid_rank(grid, GRID_NODE);
        *out = (struct gpu_choice){node.choices[rank],
                                   count_users(&node, chosen_by(&node, rank)->identity),
                                   find_links(grid, &node)};
        warn_of_idle_gpus(grid, &node, run);
    }
    string_list_free(&node.identities);
    free(node.choices);
    free(node.views);
    return chosen;
}
