/* adapter.h: the shape of a LoRA adapter, and its text, which is PEFT's adapter_config.json. */
#pragma once
#include "arch/tuning.h"

/* Zeroed, there is none. */
struct adapter {
    int32_t rank;
    double alpha, dropout;
    bool is_rank_stabilized;    /* The scale is alpha over the root of the rank. */
    struct string_list targets; /* Empty when only the adapter's tensors tell. */
    char *base;                 /* The model that it goes on, or NULL if that has no name. */
    /* Modules that it has whole, as PEFT's modules_to_save, and those of them that do not learn. */
    struct string_list whole, frozen;
    struct range added_tokens;
    bool is_for_encoder; /* Its base is then used as one. */
};

/* Refuses the variants of LoRA that compute something else. Free the adapter whether or not it
 * fails. */
status adapter_parse(struct adapter *out, const char *text, size_t size, const char *label);
/* The refusal of an adapter_config.json that has this key. */
status adapter_refuse_variant(const char *key);
void adapter_write(struct buffer *text, const struct adapter *adapter);
/* The tuning under which this adapter learns. Release it with tuning_free. */
struct tuning adapter_tuning(const struct adapter *adapter);
void adapter_free(struct adapter *adapter);
