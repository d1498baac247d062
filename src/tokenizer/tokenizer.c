#include "tokenizer/tokenizer.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"
#include "tokenizer/parts.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { FILE_LIMIT = 256 << 20, CODE_POINTS = 0x110000, BYTE_SENTINELS = 100 };

static int compare_added(const void *left, const void *right) {
    return strcmp(((const struct added_token *)left)->text,
                  ((const struct added_token *)right)->text);
}

static void index_added_tokens(struct tokenizer *tokenizer) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    size_t count = 0, capacity = 0;
    for (int32_t id = 0; id < vocabulary->count; id++) {
        const char *text = vocabulary->tokens[id].text;
        if (!vocabulary->tokens[id].is_added) continue;
        tokenizer->added =
            memory_reserve(tokenizer->added, &capacity, count + 1, sizeof(struct added_token));
        tokenizer->added[count++] = (struct added_token){text, strlen(text), id};
        tokenizer->added_from[(unsigned char)text[0] + 1]++;
    }
    REQUIRE(tokenizer->added); /* The end token is one. */
    qsort(tokenizer->added, count, sizeof(struct added_token), compare_added);
    for (int byte = 0; byte < 256; byte++)
        tokenizer->added_from[byte + 1] += tokenizer->added_from[byte];
}

/* The number of a token spelt "<extra_id_7>", or "▁<extra_id_7>" as in mT5; else -1. */
static long sentinel_number(const char *text) {
    static const char start[] = "<extra_id_";
    if (string_starts_with(text, SPACE_MARK)) text += strlen(SPACE_MARK);
    if (!string_starts_with(text, start)) return -1;
    char *end;
    const long number = strtol(text + strlen(start), &end, 10);
    return end > text + strlen(start) && strcmp(end, ">") == 0 ? number : -1;
}

static void index_sentinels(struct tokenizer *tokenizer) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    int32_t *ids = tokenizer->sentinels = memory_new((size_t)vocabulary->count + 1, sizeof *ids);
    for (int32_t number = 0; number <= vocabulary->count; number++) ids[number] = -1;
    if (vocabulary->segmentation == SEGMENT_BYTES) {
        /* ByT5 was pretrained with the last bytes, and never saw its <extra_id_i>. */
        for (int32_t i = 0; i < BYTE_SENTINELS; i++) ids[i] = vocabulary->piece_count - 1 - i;
    } else {
        /* Downwards, so that a piece wins over a later token of the same number. */
        for (int32_t id = vocabulary->count - 1; id >= 0; id--) {
            const long number = sentinel_number(vocabulary->tokens[id].text);
            if (number >= 0 && number < vocabulary->count) ids[number] = id;
        }
    }
    while (ids[tokenizer->sentinel_count] >= 0) tokenizer->sentinel_count++;
}

static status start_segmenter(struct tokenizer *tokenizer, struct buffer *model,
                              const char *label) {
    if (tokenizer->vocabulary.segmentation == SEGMENT_BYTE_PAIRS)
        tokenizer->bpe = bpe_create(&tokenizer->vocabulary);
    if (!vocabulary_uses_sentencepiece(&tokenizer->vocabulary)) return OK;
    if (!tokenizer->vocabulary.is_legacy)
        spiece_append_piece(model, &(struct token){.text = STAND_IN, .kind = PIECE_USER_DEFINED});
    char why[256];
    tokenizer->segmenter = segmenter_create(model->bytes, model->size, why, sizeof why);
    if (tokenizer->segmenter) return OK;
    return fail(STATUS_BAD_INPUT, "%s: SentencePiece cannot load this vocabulary: %s", label, why);
}

status tokenizer_from_files(struct tokenizer **out, const struct tokenizer_file *files,
                            size_t count, const char *label) {
    struct tokenizer *tokenizer = memory_new(1, sizeof *tokenizer);
    AUTO(buffer_free) struct buffer model = {0};
    status result = tokenizer_folder_read(&tokenizer->vocabulary, &model, files, count, label);
    if (result.code == STATUS_OK) {
        tokenizer->file_count =
            tokenizer_folder_write(tokenizer->files, &tokenizer->vocabulary, &model);
        index_added_tokens(tokenizer);
        index_sentinels(tokenizer);
        tokenizer->fates = memory_new(CODE_POINTS, sizeof *tokenizer->fates);
        result = start_segmenter(tokenizer, &model, label);
    }
    *out = result.code == STATUS_OK ? tokenizer : NULL;
    if (!*out) tokenizer_close(tokenizer);
    return result;
}

static status read_file(struct tokenizer_file *file, const char *name, const char *path) {
    snprintf(file->name, sizeof file->name, "%s", name);
    return file_read(&file->contents, path, FILE_LIMIT);
}

static status gather_files(struct tokenizer_file *files, size_t *count, const char *path) {
    if (strcmp(path, "bytes") == 0) {
        files[0] = (struct tokenizer_file){.name = "tokenizer_config.json"};
        buffer_printf(&files[(*count)++].contents, "{\"tokenizer_class\": \"ByT5Tokenizer\"}");
        return OK;
    }
    if (!path_is_folder(path))
        return read_file(&files[(*count)++],
                         string_ends_with(path, ".json") ? "tokenizer.json" : "spiece.model", path);
    for (int i = 0; i < TOKENIZER_FILE_NAME_COUNT; i++) {
        AUTO_FREE char *inside = path_join(path, tokenizer_file_names[i]);
        if (path_exists(inside))
            TRY(read_file(&files[(*count)++], tokenizer_file_names[i], inside));
    }
    return OK;
}

status tokenizer_open(struct tokenizer **out, const char *path) {
    struct tokenizer_file files[TOKENIZER_FILE_NAME_COUNT] = {0};
    size_t count = 0;
    *out = NULL;
    status result = gather_files(files, &count, path);
    if (result.code == STATUS_OK) result = tokenizer_from_files(out, files, count, path);
    for (size_t i = 0; i < count; i++) buffer_free(&files[i].contents);
    return result;
}

void tokenizer_close(struct tokenizer *tokenizer) {
    if (!tokenizer) return;
    for (size_t i = 0; i < tokenizer->file_count; i++) buffer_free(&tokenizer->files[i].contents);
    segmenter_destroy(tokenizer->segmenter);
    bpe_destroy(tokenizer->bpe);
    vocabulary_free(&tokenizer->vocabulary);
    free(tokenizer->added);
    free(tokenizer->sentinels);
    free(tokenizer->fates);
    free(tokenizer);
}

const struct tokenizer_file *tokenizer_files(const struct tokenizer *tokenizer, size_t *count) {
    *count = tokenizer->file_count;
    return tokenizer->files;
}

uint64_t tokenizer_fingerprint(const struct tokenizer *tokenizer) {
    const struct vocabulary *v = &tokenizer->vocabulary;
    const int32_t rules[] = {
        (int32_t)v->segmentation, v->end_id,      v->unknown_id,   v->is_legacy,
        v->has_byte_fallback,     v->adds_prefix, v->trims_spaces, v->start_id};
    uint64_t hash = XXH64(buffer_text(&v->charsmap), v->charsmap.size, 0);
    hash = XXH64(rules, sizeof rules, hash);
    if (v->merges) hash = XXH64(v->merges, v->merge_count * sizeof *v->merges, hash);
    for (int32_t id = 0; id < v->count; id++) {
        const struct token *token = &v->tokens[id];
        /* An added token never meets the search, so its score and kind do not count. */
        const float traits[] = {token->is_added ? 0 : token->score,
                                token->is_added ? 0 : (float)token->kind, token->keeps_space,
                                token->strips_before, token->strips_after};
        hash = XXH64(token->text, strlen(token->text), XXH64(traits, sizeof traits, hash));
    }
    return hash;
}

int32_t tokenizer_size(const struct tokenizer *tokenizer) { return tokenizer->vocabulary.count; }

int32_t tokenizer_end_id(const struct tokenizer *tokenizer) { return tokenizer->vocabulary.end_id; }

int32_t tokenizer_unknown_id(const struct tokenizer *tokenizer) {
    return tokenizer->vocabulary.unknown_id;
}

int32_t tokenizer_start_id(const struct tokenizer *tokenizer) {
    return tokenizer->vocabulary.start_id;
}

int32_t tokenizer_sentinel_count(const struct tokenizer *tokenizer) {
    return tokenizer->sentinel_count;
}

int32_t tokenizer_sentinel_id(const struct tokenizer *tokenizer, int32_t number) {
    REQUIRE(number >= 0 && number < tokenizer->sentinel_count);
    return tokenizer->sentinels[number];
}
