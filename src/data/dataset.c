#include "data/dataset.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/tensor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

static int32_t append_side(struct dataset *dataset, const struct tokenizer *tokenizer,
                           const char *text, int32_t limit, int64_t *truncated) {
    struct token_list *tokens = &dataset->tokens;
    const size_t start = tokens->count;
    tokenizer_encode(tokenizer, tokens, text);
    if (tokens->count - start > (size_t)limit) {
        tokens->count = start + (size_t)limit;
        tokens->ids[tokens->count - 1] = tokenizer_end_id(tokenizer);
        ++*truncated;
    }
    const int32_t unknown = tokenizer_unknown_id(tokenizer);
    for (size_t i = start; i < tokens->count; i++)
        dataset->unknown_tokens += tokens->ids[i] == unknown;
    return (int32_t)(tokens->count - start);
}

void dataset_add(struct dataset *dataset, const struct tokenizer *tokenizer, const char *source,
                 const char *target) {
    const size_t row = (size_t)dataset->count++;
    dataset->ends =
        memory_reserve(dataset->ends, &dataset->ends_capacity, 2 * row + 2, sizeof(size_t));
    struct lengths added = {0};
    added.source = append_side(dataset, tokenizer, source, dataset->limits.source,
                               &dataset->truncated_sources);
    dataset->ends[2 * row] = dataset->tokens.count;
    if (target)
        added.target = append_side(dataset, tokenizer, target, dataset->limits.target,
                                   &dataset->truncated_targets);
    dataset->ends[2 * row + 1] = dataset->tokens.count;

    dataset->source_tokens += added.source;
    dataset->target_tokens += added.target;
    dataset->longest.source = (int32_t)max_of(dataset->longest.source, added.source);
    dataset->longest.target = (int32_t)max_of(dataset->longest.target, added.target);
}

struct example dataset_row(const struct dataset *dataset, int64_t row) {
    REQUIRE(row >= 0 && row < dataset->count);
    const size_t *ends = dataset->ends + 2 * row, start = row ? ends[-1] : 0;
    return (struct example){dataset->tokens.ids + start, dataset->tokens.ids + ends[0],
                            (int32_t)(ends[0] - start), (int32_t)(ends[1] - ends[0])};
}

uint64_t dataset_fingerprint(const struct dataset *dataset) {
    if (dataset->count == 0) return 0;
    const uint64_t of_rows = XXH64(dataset->ends, 2 * (size_t)dataset->count * sizeof(size_t), 0);
    return XXH64(dataset->tokens.ids, dataset->tokens.count * sizeof(int32_t), of_rows);
}

void dataset_describe(const struct dataset *dataset, const char *label,
                      const char *source_limit_key) {
    const double rows = (double)dataset->count;
    log_info("%s: %" PRId64 " rows. Sources have %.0f tokens on average and %d at most, targets "
             "%.0f and %d.",
             label, dataset->count, (double)dataset->source_tokens / rows, dataset->longest.source,
             (double)dataset->target_tokens / rows, dataset->longest.target);
    if (dataset->truncated_sources)
        log_warning("%" PRId64 " sources are truncated to %d tokens. To keep them whole, raise %s.",
                    dataset->truncated_sources, dataset->limits.source, source_limit_key);
    if (dataset->truncated_targets)
        log_warning("%" PRId64 " targets are truncated to %d tokens. To keep them whole, raise "
                    "data.max_target_tokens.",
                    dataset->truncated_targets, dataset->limits.target);
    if (dataset->unknown_tokens)
        log_warning("%" PRId64 " tokens are unknown: the vocabulary lacks their characters, so the "
                    "model can neither read nor write them.",
                    dataset->unknown_tokens);
}

void dataset_free(struct dataset *dataset) {
    free(dataset->tokens.ids);
    free(dataset->ends);
    *dataset = (struct dataset){.limits = dataset->limits};
}
