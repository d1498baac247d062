/* dry_run.h: finds what a job costs by running its real passes on a counting back end and grid, so
 * that no formula has to follow the model. Nothing here is collective. */
#pragma once
#include "engine/plan.h"

/* The FLOPs of an example, over all TP ranks and without activation checkpointing. */
struct row_cost dry_run_row_cost(const struct problem *problem, bool trains);

/* Shows `visit` the matmuls of a training step on the first rank, for each count of tokens that a
 * micro-batch can have, from the largest down. Their tensors have no memory. */
typedef void matmul_visitor(void *context, const struct matmul *matmul);
void dry_run_list_matmuls(const struct plan *plan, const struct problem *problem,
                          matmul_visitor *visit, void *context);

/* The work that a plan is weighed by: a DP rank's tokens, and in how many passes they go. */
struct trial {
    struct lengths tokens;
    int64_t passes;
};

/* Fills in the plan's needs, footprint, traffic and checkpoint size, as of the first rank, which
 * has the largest shard of everything. */
void dry_run_plan(struct plan *plan, const struct problem *problem, struct trial trial);

/* The time of a training step on the machine's GPUs, in which a DP rank has so many rows, and
 * `network` bytes can leave a node in a second. */
struct step_time dry_run_time(const struct problem *problem, struct parallel_config config,
                              int64_t rows, struct lengths lengths, double network);

/* Of a file whose rows all have the greatest lengths, with every slot busy. */
struct decoding_time {
    struct lengths lengths;
    int32_t slots;
    bool absorbs, replays;
    double encoder_seconds; /* For one row. */
    struct step_time token; /* In the middle of the outputs. */
    double rows_per_second; /* Of all replicas. */
};

/* For a problem that decodes, on the machine's GPUs. */
struct decoding_time dry_run_decoding_time(const struct problem *problem,
                                           struct parallel_config config);
