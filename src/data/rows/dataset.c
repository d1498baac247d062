#include "data/rows/dataset.h"

#include "base/memory.h"

#include <stdlib.h>
#include <xxhash.h>

struct encoding encoding_of(struct row_format format, const struct tokenizer *tokenizer) {
    struct encoding encoding = {.tokenizer = tokenizer, .limits = format.limits};
    if (format.source_prefix)
        tokenizer_encode_bare(tokenizer, &encoding.prefix, format.source_prefix);
    return encoding;
}

void encoding_free(struct encoding *encoding) {
    free(encoding->prefix.ids);
    encoding->prefix = (struct token_list){0};
}

static void end_row(struct dataset *dataset, size_t source_end) {
    const size_t row = (size_t)dataset->count++;
    dataset->ends =
        memory_reserve(dataset->ends, &dataset->ends_capacity, 2 * row + 2, sizeof(size_t));
    dataset->ends[2 * row] = source_end;
    dataset->ends[2 * row + 1] = dataset->tokens.count;
    const struct example added = dataset_row(dataset, (int64_t)row);
    dataset->target_tokens += added.target_length;
    dataset->longest =
        lengths_max(dataset->longest, (struct lengths){added.source_length, added.target_length});
}

static void append_text(struct token_list *tokens, const struct encoding *encoding,
                        struct stats *stats, enum stats_side side, const char *text) {
    const size_t start = tokens->count;
    if (encoding->is_running_text) {
        tokenizer_encode_bare(encoding->tokenizer, tokens, text);
    } else {
        if (side == STATS_SOURCE)
            token_list_append(tokens, encoding->prefix.ids, encoding->prefix.count);
        tokenizer_encode(encoding->tokenizer, tokens, text);
    }
    const size_t length = tokens->count - start;
    const size_t limit =
        (size_t)(side == STATS_SOURCE ? encoding->limits.source : encoding->limits.target);
    const bool truncates = !encoding->is_running_text && length > limit;
    stats_add(stats, side, encoding->tokenizer, text, tokens->ids + start, length, truncates);
    if (!truncates) return;
    tokens->count = start + limit;
    tokens->ids[tokens->count - 1] = tokenizer_end_id(encoding->tokenizer);
}

void dataset_add_texts(struct dataset *dataset, const struct encoding *encoding,
                       struct stats *stats, const char *source, const char *target) {
    token_list_append(&dataset->tokens, NULL, 0); /* So that even no ids have an address. */
    append_text(&dataset->tokens, encoding, stats, STATS_SOURCE, source);
    const size_t source_end = dataset->tokens.count;
    if (target) append_text(&dataset->tokens, encoding, stats, STATS_TARGET, target);
    end_row(dataset, source_end);
}

void dataset_add(struct dataset *dataset, struct example row) {
    token_list_append(&dataset->tokens, row.source, (size_t)row.source_length);
    const size_t source_end = dataset->tokens.count;
    token_list_append(&dataset->tokens, row.target, (size_t)row.target_length);
    end_row(dataset, source_end);
}

struct example dataset_row(const struct dataset *dataset, int64_t row) {
    REQUIRE(row >= 0 && row < dataset->count);
    const size_t *ends = dataset->ends + 2 * row, start = row ? ends[-1] : 0;
    return (struct example){dataset->tokens.ids + start, dataset->tokens.ids + ends[0],
                            (int32_t)(ends[0] - start), (int32_t)(ends[1] - ends[0])};
}

void dataset_clear(struct dataset *dataset) {
    dataset->count = dataset->target_tokens = 0;
    dataset->longest = (struct lengths){0};
    dataset->tokens.count = 0;
}

void dataset_free(struct dataset *dataset) {
    free(dataset->tokens.ids);
    free(dataset->ends);
    *dataset = (struct dataset){0};
}

/* A polynomial in the rows' hashes, so that parts can be hashed apart. Checkpoints hold it. */
static const uint64_t row_multiplier = 0x9e3779b97f4a7c15u;

uint64_t dataset_fingerprint(const struct dataset *dataset) {
    uint64_t fingerprint = 0;
    for (int64_t i = dataset->count - 1; i >= 0; i--) {
        const struct example row = dataset_row(dataset, i);
        const size_t ids = (size_t)row.source_length + (size_t)row.target_length;
        fingerprint = fingerprint * row_multiplier +
                      XXH64(row.source, ids * sizeof(int32_t), (uint64_t)row.source_length);
    }
    return fingerprint;
}

uint64_t dataset_fingerprint_from(uint64_t fingerprint, int64_t first_row) {
    for (uint64_t power = row_multiplier; first_row > 0; first_row /= 2, power *= power)
        if (first_row % 2) fingerprint *= power;
    return fingerprint;
}
