#include "grid/gpu_choice.h"

#include "base/log.h"
#include "base/memory.h"
#include "grid/watchdog.h"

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

/* How many ranks have so far chosen the GPU that `viewer` knows by `index`. */
static int count_users(const struct node *node, int viewer, int index) {
    const char *identity = node->views[viewer].gpus[index].identity;
    int users = 0;
    for (int rank = 0; rank < node->ranks; rank++) {
        const int choice = node->choices[rank];
        users += choice >= 0 && strcmp(node->views[rank].gpus[choice].identity, identity) == 0;
    }
    return users;
}

static int least_used(const struct node *node, int rank) {
    int best = 0;
    for (int i = 1; i < node->views[rank].count; i++)
        if (count_users(node, rank, i) < count_users(node, rank, best)) best = i;
    return best;
}

/* Those who see the fewest choose first, so that nobody takes another's only GPU. */
static void choose_freely(struct node *node) {
    for (int count = 1; count <= GPUS_MOST; count++)
        for (int rank = 0; rank < node->ranks; rank++)
            if (node->views[rank].count == count) node->choices[rank] = least_used(node, rank);
}

static status choose_as_listed(struct node *node, const struct settings *settings) {
    const struct integer_list *devices = &settings->run.devices;
    for (int rank = 0; rank < node->ranks; rank++) {
        const long long number = devices->items[(size_t)rank % devices->count];
        if (number < 0 || (size_t)number >= node->identities.count)
            return settings_refuse(settings, "run.devices",
                                   "run.devices names GPU %lld, but the last one that this job "
                                   "sees on %s is GPU %zu.\nCorrect the list, or leave it out.",
                                   number, node->name, node->identities.count - 1);
        for (int i = 0; i < node->views[rank].count; i++)
            if (strcmp(node->views[rank].gpus[i].identity, node->identities.items[number]) == 0)
                node->choices[rank] = i;
        if (node->choices[rank] < 0)
            return settings_refuse(settings, "run.devices",
                                   "run.devices gives GPU %lld of %s to its rank %d, which cannot "
                                   "see it.\nLeave the list out, or let every rank see all the "
                                   "node's GPUs, as --gpus-per-node does.",
                                   number, node->name, rank);
    }
    return OK;
}

static int count_gpus_in_use(const struct node *node) {
    struct string_list used = {0};
    for (int rank = 0; rank < node->ranks; rank++) {
        const char *identity = node->views[rank].gpus[node->choices[rank]].identity;
        if (!string_list_has(&used, identity)) string_list_add(&used, identity);
    }
    const int count = (int)used.count;
    string_list_free(&used);
    return count;
}

static status choose_for_node(struct node *node, const struct settings *settings) {
    const bool is_listed = settings->run.devices.count > 0;
    if (is_listed)
        TRY(choose_as_listed(node, settings));
    else
        choose_freely(node);
    const int used = count_gpus_in_use(node);
    const bool is_shared = used < node->ranks;
    if (!is_shared && node->views[0].count < used)
        log_warning("the ranks on %s cannot see each other's GPUs, so NCCL may not use NVLink. "
                    "Under Slurm, prefer --gpus-per-node to --gpus-per-task.",
                    node->name);
    if (!is_shared || settings->run.share_devices) return OK;
    return settings_refuse(settings, is_listed ? "run.devices" : "run.share_devices",
                           "%s has %d ranks but only %d GPU%s for them%s.\nStart one rank per GPU, "
                           "or set run.share_devices = true to try the grid out slowly.",
                           node->name, node->ranks, used, used == 1 ? "" : "s",
                           is_listed ? " in run.devices" : "");
}

status gpu_choose(int *index, int *users, const struct grid *grid, const struct settings *settings,
                  const struct gpu *gpus, int count) {
    REQUIRE(count > 0 && count <= GPUS_MOST);
    struct node node = survey_node(grid, gpus, count);
    const status chosen = choose_for_node(&node, settings);
    const int rank = grid_rank(grid, GRID_NODE);
    *index = node.choices[rank];
    if (chosen.code == STATUS_OK) *users = count_users(&node, rank, *index);
    string_list_free(&node.identities);
    free(node.choices);
    free(node.views);
    return grid_agree(grid, chosen);
}
