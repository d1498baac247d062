#include "data/rows/dataset.h"

#include "base/auto.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

struct encoding encoding_of(struct row_format format, const struct tokenizer *tokenizer) {
    struct encoding encoding = {.tokenizer = tokenizer,
                                .limits = format.limits,
                                .truncates_field = format.truncate != NULL,
                                .negatives = format.negatives ? format.negatives->count : 0};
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

/* How many of the source's `ids` are those of its first `size` bytes. A token that spans that
 * place is not among them. */
static size_t tokens_before(const struct encoding *encoding, const char *text, int64_t size,
                            const int32_t *ids, size_t length) {
    AUTO_FREE char *start = string_format("%.*s", (int)size, text);
    struct token_list own = {0};
    tokenizer_encode_prefixed(encoding->tokenizer, &own, &encoding->prefix, start);
    const size_t most = length - tokenizer_ends_sources(encoding->tokenizer);
    size_t same = 0;
    while (same < own.count && same < most && own.ids[same] == ids[same]) same++;
    free(own.ids);
    return same;
}

/* Drops ids from the end of the field, and returns the length that is left. That is over `limit`
 * only if the whole field is gone. */
static size_t shorten_field(const struct encoding *encoding, struct source_text source,
                            int32_t *ids, size_t length, size_t limit) {
    const size_t first = tokens_before(encoding, source.text, source.field.first, ids, length);
    const size_t end =
        tokens_before(encoding, source.text, source.field.first + source.field.count, ids, length);
    const size_t dropped =
        (size_t)max_of(0, min_of((int64_t)(length - limit), (int64_t)end - (int64_t)first));
    memmove(ids + end - dropped, ids + end, (length - end) * sizeof *ids);
    return length - dropped;
}

/* Leaves what stays of the source in its first `limit` ids. */
static void shorten_source(const struct encoding *encoding, struct stats *stats,
                           struct source_text source, int32_t *ids, size_t length, size_t limit) {
    const int64_t cue_start = (int64_t)(strlen(source.text) - encoding->cue_size);
    const size_t cue_length =
        encoding->cue_size ? length - tokens_before(encoding, source.text, cue_start, ids, length)
                           : 0;
    length = shorten_field(encoding, source, ids, length, limit);
    if (length <= limit) return;
    stats_add_overflow(stats);
    const size_t kept = cue_length < limit ? cue_length : limit;
    memmove(ids + limit - kept, ids + length - kept, kept * sizeof *ids);
}

static void append_text(struct token_list *tokens, const struct encoding *encoding,
                        struct stats *stats, enum stats_side side, struct source_text whole) {
    const char *text = whole.text;
    const size_t start = tokens->count;
    if (encoding->is_running_text) {
        tokenizer_encode_bare(encoding->tokenizer, tokens, text);
    } else if (side == STATS_TARGET) {
        tokenizer_encode_target(encoding->tokenizer, tokens, text);
    } else {
        tokenizer_encode_prefixed(encoding->tokenizer, tokens, &encoding->prefix, text);
    }
    const size_t length = tokens->count - start;
    const size_t limit =
        (size_t)(side == STATS_SOURCE ? encoding->limits.source : encoding->limits.target);
    const bool truncates = !encoding->is_running_text && length > limit;
    stats_add(stats, side, encoding->tokenizer, text, tokens->ids + start, length, truncates);
    if (!truncates) return;
    if (side == STATS_SOURCE && encoding->truncates_field)
        shorten_source(encoding, stats, whole, tokens->ids + start, length, limit);
    tokens->count = start + limit;
    if (side == STATS_TARGET || tokenizer_ends_sources(encoding->tokenizer))
        tokens->ids[tokens->count - 1] = tokenizer_end_id(encoding->tokenizer);
}

void dataset_add_texts(struct dataset *dataset, const struct encoding *encoding,
                       struct stats *stats, struct source_text source, const char *target) {
    token_list_append(&dataset->tokens, NULL, 0); /* So that even no ids have an address. */
    append_text(&dataset->tokens, encoding, stats, STATS_SOURCE, source);
    const size_t source_end = dataset->tokens.count;
    if (target)
        append_text(&dataset->tokens, encoding, stats, STATS_TARGET,
                    (struct source_text){.text = target});
    end_row(dataset, source_end);
}

bool *dataset_add_targets(struct dataset *dataset, const struct encoding *encoding,
                          struct stats *stats, const struct string_list *targets) {
    struct token_list *tokens = &dataset->tokens;
    bool *truncated = memory_new(targets->count, sizeof *truncated);
    const size_t source_end = tokens->count;
    for (size_t i = 0; i < targets->count; i++) {
        const size_t start = tokens->count;
        const int64_t before = stats_truncated(stats, STATS_TARGET);
        append_text(tokens, encoding, stats, STATS_TARGET,
                    (struct source_text){.text = targets->items[i]});
        truncated[i] = stats_truncated(stats, STATS_TARGET) > before;
        if (i) tokens->ids[start] = ~tokens->ids[start];
    }
    dataset->count--;
    end_row(dataset, source_end);
    return truncated;
}

void dataset_add_pair(struct dataset *dataset, const struct encoding *encoding, struct stats *stats,
                      struct source_text source, const struct string_list *targets) {
    dataset_add_texts(dataset, encoding, stats, source, NULL);
    const struct string_list trained = {targets->items, .count = 1 + encoding->negatives};
    free(dataset_add_targets(dataset, encoding, stats, &trained));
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
                            (int32_t)(ends[0] - start),
                            .target_length = (int32_t)(ends[1] - ends[0])};
}

size_t dataset_bytes(const struct dataset *dataset) {
    return dataset->tokens.capacity * sizeof(int32_t) + dataset->ends_capacity * sizeof(size_t);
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
