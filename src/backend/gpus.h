/* gpus.h: what can be known of the GPUs before a back end is made. */
#pragma once
#include "base/status.h"

#include <stdbool.h>
#include <stdint.h>

enum { GPUS_MOST = 64 };

struct gpu {
    char identity[48]; /* The same in every process of a node, however it numbers its GPUs. */
    int64_t memory;    /* All of it, in use or not. */
    bool has_bf16;
};

/* Lists the GPUs that this process sees, at most GPUS_MOST. When there are none, or the build has
 * no CUDA, it fails with the reason, as a clause: "no NVIDIA driver is loaded". */
status gpus_list(struct gpu *gpus, int *count);
/* The CUDA, cuBLAS and NCCL versions of this build, or "not built", for --version. */
const char *gpus_build_description(void);
