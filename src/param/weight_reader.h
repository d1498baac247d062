/* weight_reader.h: somewhere that parameter values can be read from, a block at a time: a Hugging
 * Face folder, a checkpoint or the generator. Import and export both read through it, so neither
 * ever holds a whole model. */
#pragma once
#include "param/params.h"

struct weight_reader {
    /* Fills `host` (dense; fp32, fp64 or bf16) with a block of the whole tensor. Not collective. */
    status (*read)(struct weight_reader *, tensor host, const struct param *param,
                   struct block block);
    void (*close)(struct weight_reader *);
    bool is_thread_safe; /* Several threads may read at once. */
};

/* Random initial values, which depend only on the seed, the tensor's name and the index. */
struct weight_reader *weights_random(uint64_t seed, int threads);
/* Accepts NULL. */
void weights_close(struct weight_reader *weights);
/* Reads this rank's shard of every parameter onto its device; dp_refresh must follow. Not
 * collective. */
status weights_load(struct weight_reader *weights, const struct params *params);
