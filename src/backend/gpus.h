/* gpus.h: what can be known of the GPUs before a back end is made. */
#pragma once
#include "base/status.h"

#include <stdbool.h>
#include <stdint.h>

enum { GPUS_MOST = 64 };

struct gpu {
    char identity[48];    /* The same in every process of a node, however it numbers its GPUs. */
    char pci_address[32]; /* MIG slices of one card have the same. */
    int64_t memory;       /* All of it, in use or not. */
    int capability;       /* 75 for a T4, 90 for an H100. */
    bool has_bf16, uses_host_memory;
};

/* Lists the GPUs that this process sees, at most GPUS_MOST. When there are none, or the build has
 * no CUDA, it fails with the reason, as a clause: "no NVIDIA driver is loaded". */
status gpus_list(struct gpu *gpus, int *count);
/* What to do when that fails, as a sentence without its full stop. */
const char *gpus_remedy(void);
/* Of the GPU of this process's cuda back end. */
status gpus_measure_memory(int64_t *free_bytes, int64_t *total_bytes);
/* The versions of CUDA, cuBLAS and NCCL that are loaded, or "not built", for --version. */
const char *gpus_build_description(void);
