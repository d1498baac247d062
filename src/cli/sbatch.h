/* sbatch.h: the start of a line that submits a job script with all the resources that it needs. */
#pragma once
#include "base/strings.h"

#include <stdint.h>

/* For a rank, unless run.threads says otherwise. On a GPU, they serve the launches, NCCL's proxy
 * and the data workers. */
enum { SBATCH_USUAL_CPUS = 4 };

struct resources {
    int nodes, node_ranks, rank_cpus;
    bool on_gpus;
    int64_t tensor_bytes;   /* Of a rank on the CPU. */
    int64_t snapshot_bytes; /* Of a rank, on any device. */
    int64_t data_bytes;     /* Of the rows that a rank holds on the host. */
    double time_limit;      /* run.time_limit in seconds, or 0. */
    size_t array_tasks;     /* Or 0. */
};

/* Raises `most` so that it also covers `other`. */
void sbatch_cover(struct resources *most, struct resources other);

/* Appends "sbatch" and its options. */
void sbatch_append_options(struct buffer *line, struct resources resources);
/* The same, and the path of jobs/NAME.slurm as seen from the working directory. Sets T5MPI in front
 * if that script would find no program. Returns false if the script is nowhere to be found. */
bool sbatch_append_command(struct buffer *line, struct resources resources, const char *name);
