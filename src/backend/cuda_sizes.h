/* cuda_sizes.h: the sizes that the cuda back end works in. They need no toolkit, so that any build
 * can plan a GPU's memory. */
#pragma once
#include "backend/backend.h"

enum {
    CUDA_EMBED_CHUNK = 32,         /* Tokens that share a row of carries. */
    CUDA_NORM_BLOCKS = 528,        /* Each has a part of the scale's gradient. */
    CUDA_NORM_THREADS = 512,       /* At most, in each of those. */
    CUDA_LEAST_BLOCK_QUERIES = 32, /* That share a part of the bias's gradient. */
    CUDA_QUERY_NOTE_BYTES = 16,
    CUDA_FUSED_REACH = 128, /* The largest max_distance of a bias on tensor cores. */
    CUDA_GENERAL_WARP_ROWS = 16,
    CUDA_OPTIMIZER_SCRATCH_BYTES = 513 << 10,
    /* The tensors of one launch, which batches.cuh derives from the size of their descriptions. */
    CUDA_SQUARES_BATCH = 64,
    CUDA_ADAMW_BATCH = 55,
    CUDA_ADAFACTOR_BATCH = 27,
    CUDA_SUMS_TILE_ROWS = 256, /* Of a gradient, in adafactor_sums. */
    CUDA_SUMS_TILE_COLS = 512,
};

/* The attention kernels that run, if every tensor's rows are aligned to 16 bytes. The first two use
 * tensor cores, and the fused ones implement only T5's attention. */
enum cuda_attention_family { CUDA_FUSED, CUDA_GENERAL, CUDA_PORTABLE };
enum cuda_attention_family cuda_attention_family_of(const struct attention *a, enum dtype compute);

size_t cuda_scratch_bytes(const struct backend *backend, const struct workload *workload);
