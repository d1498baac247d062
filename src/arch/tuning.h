/* tuning.h: which parameters learn. Under a zeroed tuning, all do. */
#pragma once
#include "base/strings.h"
#include "base/tensor.h"

struct tuning {
    struct string_list frozen; /* Globs over tensor names. */

    /* LoRA, unless the rank is 0: y = x W' + scale dropout(x) A' B', and W is frozen. */
    int32_t rank;
    double scale, dropout;
    struct string_list targets; /* Ends of module names, as in PEFT: "q" or "SelfAttention.q". */
    struct string_list whole;   /* Tensors of the base that the adapter replaces. */
    struct range added_tokens;  /* Their rows of the embedding and the head learn an addend. */
};

bool tuning_freezes(const struct tuning *tuning, const char *tensor_name);
/* Whether the linear layer whose weight has this name gets an adapter. */
bool tuning_adapts(const struct tuning *tuning, const char *tensor_name);
/* Whether one entry of `targets` names that layer. */
bool tuning_target_names(const char *target, const char *tensor_name);
void tuning_free(struct tuning *tuning);
