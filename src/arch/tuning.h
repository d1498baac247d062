/* tuning.h: which parameters learn. Under a zeroed tuning, all do. */
#pragma once
#include "base/strings.h"

#include <stdint.h>

struct tuning {
    struct string_list frozen; /* Globs over tensor names. */

    /* LoRA, unless the rank is 0: y = x W' + scale dropout(x) A' B', and only A and B learn. */
    int32_t rank;
    double scale, dropout;
    struct string_list targets; /* Ends of module names, as in PEFT: "q" or "SelfAttention.q". */
};

bool tuning_freezes(const struct tuning *tuning, const char *tensor_name);
/* Whether the linear layer whose weight has this name gets an adapter. */
bool tuning_adapts(const struct tuning *tuning, const char *tensor_name);
/* Whether one entry of `targets` names that layer. */
bool tuning_target_names(const char *target, const char *tensor_name);
void tuning_free(struct tuning *tuning);
