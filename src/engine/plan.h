/* plan.h: chooses what "auto" leaves open in [grid] and train.accumulate, by dry runs of the job.
 * docs/internals/planner.md has the rules. Nothing is collective. */
#pragma once
#include "backend/timeline.h"
#include "data/batch/batch.h"
#include "device/binding.h"
#include "model/model.h"
#include "weights/model_source.h"

/* The size of each kind of work. Zeros mean none of that kind. */
struct requirements {
    struct batch_bounds training, evaluating;
    int32_t decoding;     /* The longest source. */
    int64_t decoded_rows; /* At most, at once: a small file needs few slots. */
    bool ranks;           /* Besides losses, the batches for evaluating get model_two_logits. */
    bool saves;           /* Checkpoints, which need master weights even if nothing trains. */
};

struct row_costs {
    struct row_cost training, evaluation;
};

/* All that a plan depends on. */
struct problem {
    struct settings *settings;
    const struct model_source *source; /* Its weights are not read. */
    struct backend *backend;           /* It may be one that is only described. */
    struct machine machine;
    struct requirements requirements;
    struct row_costs costs; /* plan_make finds them. */
};

struct parallel_config {
    int data, model;
    enum sharding sharding;
    bool recomputes;
    int accumulate;
    bool is_sequence_parallel;
};

/* Activations and decoding take turns in the same memory. Scratch is all the rest. */
enum memory_kind {
    MEMORY_WEIGHTS,
    MEMORY_GRADIENTS,
    MEMORY_OPTIMIZER,
    MEMORY_ACTIVATIONS,
    MEMORY_DECODING,
    MEMORY_SCRATCH,
    MEMORY_KINDS
};

struct footprint {
    int64_t bytes[MEMORY_KINDS], total;
};

/* What the passes take as they go, and what they ask of the ops. */
struct needs {
    struct workspace_sizes training, inference;
    struct workload workload;
};

struct plan {
    struct parallel_config parallel_config;
    struct row_costs costs;
    struct needs needs;
    struct footprint footprint; /* Of the largest rank. */
    int64_t budget, reserve;    /* A rank's memory is the two together. */
    /* Of a batch in which every row has the greatest length. */
    double flops;           /* Over all ranks, without any that are repeated. */
    struct sent_bytes sent; /* By the busiest rank. */
    double checkpoint_bytes;
    /* Host memory for saves in the background, besides the footprint; 0 if there is no room. */
    int64_t snapshot_bytes;

    double cost; /* Only for comparing plans. */
    /* For training on GPUs, if the plan fits. Otherwise zeros. */
    struct step_time time; /* Calculated for rows of the mean length. */
    double network;        /* The bandwidth that the time is for, or 0 on one node. */
    double fast_seconds;   /* On PLAN_FAST_NETWORK, if that bandwidth is a guess. Or 0. */
    int enough_ranks;      /* Or 0, if half the ranks would be slower, even on that fast network. */
    double their_seconds;
};

/* ---- plan.c ---- */

/* Refuses a grid.model that does not suit these numbers. */
status plan_check_tp_size(const struct settings *settings, int heads, int ranks);
/* Refuses a precision that cannot train. */
status plan_check_training(const struct settings *settings);
/* A batch, by train.batch_size or train.batch_tokens, of at most `rows` that may all be the
 * `longest`. */
struct batch_bounds plan_batch_of(const struct settings *settings, int64_t rows,
                                  struct lengths longest);
/* Finds the cheapest plan that fits. If none does, it gives the smallest, and refuses with settings
 * that would fit. After any other refusal, `out` is zeroed. */
status plan_make(struct plan *out, const struct problem *problem);
static inline bool plan_fits(const struct plan *plan) {
    return plan->footprint.total <= plan->budget;
}

/* ---- plan_search.c ---- */

/* Calculated times that differ by less than this factor count as the same. */
#define PLAN_MARGIN 1.03

/* The same choice, for a problem that has been checked. */
struct plan plan_search(const struct problem *problem);
/* For training on GPUs: the step's time of the best plan that costs as little as `rival`, or else
 * 0. */
double plan_search_as_fast(const struct problem *problem, const struct plan *rival);

/* ---- plan_cost.c ---- */

/* How many rows of the greatest length a batch amounts to. */
int64_t plan_full_rows(struct batch_bounds bounds);
struct plan plan_weigh(const struct problem *problem, struct parallel_config parallel_config);
/* Ranks that share a card take turns on it and talk through sockets, which has no price. */
static inline bool plan_is_timed(const struct problem *problem) {
    return problem->machine.card && !problem->machine.shares_cards &&
           problem->requirements.training.rows;
}
/* Bytes a second out of a node: the two that stand for an unset grid.network. */
#define PLAN_SLOW_NETWORK 25e9
#define PLAN_FAST_NETWORK 400e9
/* For such a problem, calculates the step's time, and the cost from it. */
void plan_add_time(struct plan *plan, const struct problem *problem);

/* ---- plan_text.c ---- */

const char *plan_kind_name(enum memory_kind kind);
const char *plan_time_name(enum time_kind kind);
/* As the settings write them. */
const char *plan_shard_name(struct parallel_config parallel_config);
const char *plan_recompute_name(struct parallel_config parallel_config);
const char *plan_sequence_parallel_name(struct parallel_config parallel_config);
/* Appends "weights 1.50 GiB, gradients ...", for the kinds that take any. */
void plan_list_bytes(struct buffer *text, const struct footprint *footprint);
/* Logs what was chosen besides the grid, and the memory that it takes. Warns of ranks that add no
 * speed. */
void plan_log(const struct plan *plan);
/* Records what each "auto" became. */
void plan_note(const struct plan *plan, const struct problem *problem);
