/* dataset.h: rows of text as token ids, in host memory. */
#pragma once
#include "settings/settings.h"
#include "text/tokenizer.h"

/* One row. Each side ends with the end token; a row that is only to be decoded has no target. */
struct example {
    const int32_t *source, *target;
    int32_t source_length, target_length;
};

struct lengths {
    int32_t source, target;
};

/* Zeroed but for its limits, it is empty. */
struct dataset {
    struct lengths limits; /* A longer text keeps its start and its end token. */
    struct lengths longest;
    int64_t count;
    int64_t truncated_sources, truncated_targets;
    int64_t source_tokens, target_tokens, unknown_tokens;
    struct token_list tokens;
    size_t *ends; /* Two a row: where its source and its target end in `tokens`. */
    size_t ends_capacity;
};

/* `target` may be NULL. */
void dataset_add(struct dataset *dataset, const struct tokenizer *tokenizer, const char *source,
                 const char *target);
struct example dataset_row(const struct dataset *dataset, int64_t row);
/* Equal for the same ids in the same rows, whatever file they came from. */
uint64_t dataset_fingerprint(const struct dataset *dataset);
/* Logs its size and what was truncated; `source_limit_key` names the setting to raise. */
void dataset_describe(const struct dataset *dataset, const char *label,
                      const char *source_limit_key);
/* Leaves it empty, with its limits. */
void dataset_free(struct dataset *dataset);
