/* timeline.c: the transport of a dry run that calculates time. It orders collectives as nccl.c does
 * with a stream for each axis, and prices them by NCCL's own model. */
#include "grid/transport.h"

#include "backend/timeline.h"
#include "base/memory.h"

#include <math.h>
#include <stdlib.h>

/* Assumed: so many collectives of a group run on channels of their own, and share their latency. */
enum { SIDE_BY_SIDE = 8 };

struct ring {
    int ranks, nodes;
    double rate;                   /* Bytes that each rank sends in a second. */
    double ends[REMEMBERED_MARKS]; /* By mark. */
};

struct timeline_transport {
    struct transport base;
    struct timeline *timeline;
    struct ring rings[GRID_MESH_AXES];
    /* Of each axis's last group. NCCL begins kernels in the order of the calls. */
    double starts[GRID_MESH_AXES];
    double tp_held_until; /* The start of the last DP group before the last TP group. */
};

/* `rings` of an axis share each node's network. */
static struct ring ring_of(const struct card *card, int ranks, int64_t nodes, int64_t rings,
                           double network) {
    const double rate =
        nodes == 1 ? card->peer_rate : fmin(card->peer_rate, network / (double)rings);
    return (struct ring){ranks, (int)min_of(nodes, ranks), rate, {0}};
}

/* NCCL takes the fastest protocol. Those with the least latency reach only a share of the rate. */
static double seconds_of(const struct card *card, const struct ring *ring,
                         enum collective collective, double bytes, double latencies) {
    static const double shares[] = {[RING_LL] = 0.25, [RING_LL128] = 0.92, [RING_SIMPLE] = 1};
    const double turns = collective == ALL_REDUCE ? 2 : 1, ranks = ring->ranks, nodes = ring->nodes;
    double best = INFINITY;
    for (enum protocol protocol = RING_LL; protocol <= RING_SIMPLE; protocol++) {
        const struct latency at = card->latencies[protocol];
        const double hops = (ranks - nodes) * at.within_node + (nodes - 1) * at.between_nodes;
        const double sending = bytes * (ranks - 1) / ranks / (shares[protocol] * ring->rate);
        if (at.start > 0)
            best = fmin(best, latencies * (at.start + turns * hops) + turns * sending);
    }
    const struct latency at = card->latencies[TREE_LL128];
    if (collective != ALL_REDUCE || nodes == 1 || at.start == 0) return best;
    const double hops = (ranks / nodes - 1) * at.within_node + log2(nodes) * at.between_nodes;
    const double tree_rate = 0.915 * fmin(0.9 * ring->rate, 105e9);
    return fmin(best, latencies * (at.start + turns * hops) + turns * bytes / tree_rate);
}

static void start(struct transport *base, const struct group *group) {
    struct timeline_transport *self = (struct timeline_transport *)base;
    struct timeline *timeline = self->timeline;
    struct ring *ring = &self->rings[group->axis];
    double bytes = 0;
    for (int i = 0; i < group->count; i++) {
        timeline_call(timeline, CALL_COLLECTIVE);
        bytes += (double)tensor_bytes(group->tensors[i]);
    }
    timeline_call(timeline, CALL_GROUP);
    const double seconds = seconds_of(timeline->card, ring, group->collective, bytes,
                                      (double)divide_up(group->count, SIDE_BY_SIDE));
    const double free_at = ring->ends[(group->mark - 1) % REMEMBERED_MARKS];
    const double in_order = fmax(self->starts[GRID_DP], self->starts[GRID_TP]);
    const double begins = fmax(fmax(timeline->host, timeline->device), fmax(free_at, in_order));
    if (group->axis == GRID_TP) self->tp_held_until = self->starts[GRID_DP];
    self->starts[group->axis] = begins;
    ring->ends[group->mark % REMEMBERED_MARKS] = begins + seconds;
    timeline->collectives = fmax(timeline->collectives, begins + seconds);
    timeline->spent.communication += seconds;
}

static void wait_for(struct transport *base, enum grid_axis axis, int64_t mark) {
    struct timeline_transport *self = (struct timeline_transport *)base;
    timeline_hold(self->timeline, self->timeline->host, TIME_HOST);
    if (axis == GRID_TP) timeline_hold(self->timeline, self->tp_held_until, TIME_DATA_AXIS);
    timeline_hold(self->timeline, self->rings[axis].ends[mark % REMEMBERED_MARKS],
                  axis == GRID_DP ? TIME_DATA_AXIS : TIME_MODEL_AXIS);
}

static status check(struct transport *base) {
    (void)base;
    return OK;
}

static void close_transport(struct transport *base) { free(base); }

struct transport *transport_open_timeline(const struct grid *grid, struct timeline *timeline,
                                          int node_ranks, double network) {
    const int data = grid_size(grid, GRID_DP), model = grid_size(grid, GRID_TP);
    const int64_t nodes = divide_up((int64_t)data * model, node_ranks);
    /* Where TP groups do not divide a node, some group crosses a border. */
    const int64_t tp_nodes = node_ranks % model == 0 ? 1 : max_of(2, divide_up(model, node_ranks));
    struct timeline_transport *self = memory_new(1, sizeof *self);
    self->base = (struct transport){start, wait_for, check, close_transport};
    self->timeline = timeline;
    self->rings[GRID_DP] = ring_of(timeline->card, data, nodes, min_of(model, node_ranks), network);
    self->rings[GRID_TP] = ring_of(timeline->card, model, tp_nodes, 1, network);
    return &self->base;
}
