/* cards.h: the GPUs that a step can be calculated for. docs/internals/timeline.md has the sources
 * of their figures. Rates are in FLOPs or bytes a second, and times in seconds. */
#pragma once
#include "base/strings.h"

#include <stdbool.h>
#include <stdint.h>

/* The ways in which NCCL can run a collective. */
enum protocol { RING_LL, RING_LL128, RING_SIMPLE, TREE_LL128, PROTOCOL_COUNT };

/* Of a collective's start, and of each hop. A start of 0 is a protocol that the links lack. */
struct latency {
    double start, within_node, between_nodes;
};

struct card {
    const char *name, *title; /* As in --gpu, and in a sentence. */
    int64_t memory;           /* A little less than CUDA reports. */
    bool has_bf16;
    double fp8_rate, half_rate, tf32_rate, fp32_rate; /* Of long matmuls; 0 for none. */
    double attention_rate;                            /* Of the fused kernels. */
    double memory_rate, host_rate; /* Of a copy on the card, and of one to pinned memory. */
    double peer_rate;              /* Of a ring within a node, by rank. */
    struct latency latencies[PROTOCOL_COUNT];
};

/* In any case of letters. NULL if there is none. */
const struct card *card_named(const char *name);
/* Appends their names, as "h100, a100". */
void cards_list(struct buffer *text);
/* The one most like a real GPU of that compute capability, such as 90. */
const struct card *card_like(int capability, int64_t memory);
