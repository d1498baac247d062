#include "tokenizer/tokenizer.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/model_json.h"
#include "tokenizer/parts.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { FILE_LIMIT = 256 << 20, CODE_POINTS = 0x110000, BYTE_SENTINELS = 100 };

static void index_added_tokens(struct tokenizer *tokenizer) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    for (int32_t id = 0; id < vocabulary->count; id++) {
        const struct token *token = &vocabulary->tokens[id];
        if (!token->is_added) continue;
        const bool is_late = token->is_normalized && vocabulary->rules;
        AUTO(buffer_free) struct buffer text = {0};
        buffer_printf(&text, "%s", token->text);
        if (is_late) steps_normalize(&tokenizer->normalizer, &text);
        trie_add(is_late ? &tokenizer->normalized_added : &tokenizer->added, buffer_text(&text),
                 id);
    }
    trie_finish(&tokenizer->added);
    trie_finish(&tokenizer->normalized_added);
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

/* Most folders have a spiece.model that turns out to be the very model to use. SentencePiece loads
 * it on another thread, which takes as long as the reading of the tokenizer.json beside it. */
struct preload {
    const struct buffer *model; /* NULL if there is no thread. */
    pthread_t thread;
    struct segmenter *segmenter;
};

static void *run_preload(void *context) {
    struct preload *preload = context;
    AUTO(vocabulary_free) struct vocabulary checked = {0};
    if (spiece_read(&checked, preload->model, "").code == STATUS_OK)
        preload->segmenter = segmenter_create(preload->model->bytes, preload->model->size, NULL, 0);
    return NULL;
}

static const struct buffer *contents_of(const struct tokenizer_file *files, size_t count,
                                        const char *name) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(files[i].name, name) == 0) return &files[i].contents;
    return NULL;
}

static void preload_start(struct preload *preload, const struct tokenizer_file *files,
                          size_t count) {
    if (!contents_of(files, count, "tokenizer.json")) return;
    preload->model = contents_of(files, count, "spiece.model");
    if (preload->model) REQUIRE(pthread_create(&preload->thread, NULL, run_preload, preload) == 0);
}

/* The segmenter of `model`, if that is the one that was loaded; otherwise NULL. */
static struct segmenter *preload_take(struct preload *preload, const struct buffer *model) {
    if (!preload->model) return NULL;
    pthread_join(preload->thread, NULL);
    const bool fits = model && model->size == preload->model->size &&
                      memcmp(model->bytes, preload->model->bytes, model->size) == 0;
    preload->model = NULL;
    if (!fits) segmenter_destroy(preload->segmenter);
    return fits ? preload->segmenter : NULL;
}

static void preload_drop(struct preload *preload) { preload_take(preload, NULL); }

static status start_segmenter(struct tokenizer *tokenizer, struct buffer *model,
                              struct preload *preload) {
    json_auto_t *decoder = tokenizer_json_decoder(&tokenizer->vocabulary, false);
    TRY(steps_read(&tokenizer->decoder, "decoder", decoder));
    if (!tokenizer->vocabulary.is_legacy)
        spiece_append_piece(model, &(struct token){.text = STAND_IN, .kind = PIECE_USER_DEFINED});
    char why[256];
    tokenizer->segmenter = preload_take(preload, model);
    if (!tokenizer->segmenter)
        tokenizer->segmenter = segmenter_create(model->bytes, model->size, why, sizeof why);
    if (tokenizer->segmenter) return OK;
    return fail(STATUS_BAD_INPUT, "SentencePiece cannot load this vocabulary: %s", why);
}

static status start_pipeline(struct tokenizer *tokenizer) {
    const json_t *rules = tokenizer->vocabulary.rules;
    TRY(steps_read(&tokenizer->normalizer, "normalizer", json_object_get(rules, "normalizer")));
    TRY(steps_read(&tokenizer->pre_tokenizer, "pre_tokenizer",
                   json_object_get(rules, "pre_tokenizer")));
    TRY(steps_read(&tokenizer->decoder, "decoder", json_object_get(rules, "decoder")));
    tokenizer->words = word_model_create(&tokenizer->vocabulary);
    return OK;
}

static status build(struct tokenizer *tokenizer, const struct tokenizer_file *files, size_t count,
                    const char *label, bool is_stored) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    AUTO(buffer_free) struct buffer model = {0};
    AUTO(preload_drop) struct preload preload = {0};
    if (!is_stored) preload_start(&preload, files, count);
    TRY(tokenizer_folder_read(&tokenizer->vocabulary, &model, files, count, label, is_stored));
    tokenizer->file_count = tokenizer_folder_write(tokenizer->files, vocabulary, &model);
    if (vocabulary->rules)
        TRY(status_within(start_pipeline(tokenizer),
                          path_is_folder(label) ? "%s/tokenizer.json" : "%s", label));
    if (vocabulary_uses_sentencepiece(vocabulary))
        TRY(status_within(start_segmenter(tokenizer, &model, &preload), "%s", label));
    index_added_tokens(tokenizer);
    index_sentinels(tokenizer);
    tokenizer->fates = memory_new(CODE_POINTS, sizeof *tokenizer->fates);
    return OK;
}

static status create(struct tokenizer **out, const struct tokenizer_file *files, size_t count,
                     const char *label, bool is_stored) {
    struct tokenizer *tokenizer = memory_new(1, sizeof *tokenizer);
    const status result = build(tokenizer, files, count, label, is_stored);
    *out = result.code == STATUS_OK ? tokenizer : NULL;
    if (!*out) tokenizer_close(tokenizer);
    return result;
}

status tokenizer_from_files(struct tokenizer **out, const struct tokenizer_file *files,
                            size_t count, const char *label) {
    return create(out, files, count, label, true);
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
                         string_ends_with(path, ".json")  ? "tokenizer.json"
                         : string_ends_with(path, ".txt") ? "vocab.txt"
                                                          : "spiece.model",
                         path);
    for (int i = 0; i < TOKENIZER_FILE_NAME_COUNT; i++) {
        AUTO_FREE char *inside = path_join(path, tokenizer_file_names[i]);
        if (path_exists(inside))
            TRY(read_file(&files[(*count)++], tokenizer_file_names[i], inside));
    }
    return OK;
}

/* Gives tokenizer_config.json a string that it lacks. */
static void complete_config(struct tokenizer_file *files, size_t *count, const char *key,
                            json_t *value) {
    if (!json_is_string(value)) return;
    json_auto_t *config = NULL;
    struct tokenizer_file *file = files;
    while (file < files + *count && strcmp(file->name, "tokenizer_config.json") != 0) file++;
    if (file == files + *count) {
        files[(*count)++] = (struct tokenizer_file){.name = "tokenizer_config.json"};
        buffer_printf(&file->contents, "{}");
    }
    model_json_parse(&config, file->contents.bytes, file->contents.size, file->name);
    if (!config || model_json_text(config, key)[0]) return;
    json_object_set(config, key, value);
    buffer_clear(&file->contents);
    model_json_write(&file->contents, json_incref(config));
}

/* transformers also takes the class from config.json, and the template from a file of its own. */
static void adopt_other_files(struct tokenizer_file *files, size_t *count, const char *folder) {
    AUTO_FREE char *config = path_join(folder, "config.json");
    AUTO_FREE char *chat = path_join(folder, "chat_template.jinja");
    json_auto_t *model = NULL;
    model_json_read(&model, config, FILE_LIMIT); /* Each file's own reader reports its faults. */
    complete_config(files, count, "tokenizer_class", json_object_get(model, "tokenizer_class"));
    AUTO(buffer_free) struct buffer text = {0};
    if (file_read(&text, chat, FILE_LIMIT).code != STATUS_OK) return;
    json_auto_t *template = json_string(buffer_text(&text));
    complete_config(files, count, "chat_template", template);
}

status tokenizer_open(struct tokenizer **out, const char *path) {
    struct tokenizer_file files[TOKENIZER_FILE_NAME_COUNT] = {0};
    size_t count = 0;
    *out = NULL;
    status result = gather_files(files, &count, path);
    if (result.code == STATUS_OK && path_is_folder(path) && strcmp(path, "bytes") != 0)
        adopt_other_files(files, &count, path);
    if (result.code == STATUS_OK) result = create(out, files, count, path, false);
    for (size_t i = 0; i < count; i++) buffer_free(&files[i].contents);
    return result;
}

void tokenizer_close(struct tokenizer *tokenizer) {
    if (!tokenizer) return;
    for (size_t i = 0; i < tokenizer->file_count; i++) buffer_free(&tokenizer->files[i].contents);
    segmenter_destroy(tokenizer->segmenter);
    word_model_destroy(tokenizer->words);
    steps_free(&tokenizer->normalizer);
    steps_free(&tokenizer->pre_tokenizer);
    steps_free(&tokenizer->decoder);
    vocabulary_free(&tokenizer->vocabulary);
    trie_free(&tokenizer->added);
    trie_free(&tokenizer->normalized_added);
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
    const int32_t rules[] = {(int32_t)v->segmentation,
                             v->end_id,
                             v->unknown_id,
                             v->is_legacy,
                             v->has_byte_fallback,
                             v->adds_prefix,
                             v->trims_spaces,
                             v->start_id,
                             v->repeats_end + 2 * v->omits_source_end};
    uint64_t hash = XXH64(buffer_text(&v->charsmap), v->charsmap.size, 0);
    hash = XXH64(rules, sizeof rules, hash);
    AUTO_FREE char *pipeline = json_dumps(v->rules, JSON_COMPACT | JSON_SORT_KEYS);
    if (pipeline) hash = XXH64(pipeline, strlen(pipeline), hash);
    for (int32_t id = 0; id < v->count; id++) {
        const struct token *token = &v->tokens[id];
        /* An added token never meets the search, so its score and kind do not count. */
        const float traits[] = {token->is_added ? 0 : token->score,
                                token->is_added ? 0 : (float)token->kind,
                                token->is_normalized,
                                token->is_single_word,
                                token->strips_before,
                                token->strips_after};
        hash = XXH64(token->text, strlen(token->text), XXH64(traits, sizeof traits, hash));
    }
    return hash;
}

bool tokenizer_shares_ids(const struct tokenizer *a, const struct tokenizer *b) {
    const struct vocabulary *x = &a->vocabulary, *y = &b->vocabulary;
    if (x->count < y->piece_count || y->count < x->piece_count) return false;
    for (int32_t id = 0; id < x->count && id < y->count; id++)
        if (strcmp(x->tokens[id].text, y->tokens[id].text) != 0) return false;
    return true;
}

int32_t tokenizer_size(const struct tokenizer *tokenizer) { return tokenizer->vocabulary.count; }

int32_t tokenizer_end_id(const struct tokenizer *tokenizer) { return tokenizer->vocabulary.end_id; }

int32_t tokenizer_pad_id(const struct tokenizer *tokenizer) { return tokenizer->vocabulary.pad_id; }

int32_t tokenizer_unknown_id(const struct tokenizer *tokenizer) {
    return tokenizer->vocabulary.unknown_id;
}

int32_t tokenizer_target_start_id(const struct tokenizer *tokenizer) {
    return tokenizer->vocabulary.is_gemma ? -1 : tokenizer->vocabulary.start_id;
}

int32_t tokenizer_decoder_start_id(const struct tokenizer *tokenizer) {
    return tokenizer->vocabulary.is_gemma ? GEMMA_START_ID : tokenizer->vocabulary.pad_id;
}

bool tokenizer_ends_sources(const struct tokenizer *tokenizer) {
    return !tokenizer->vocabulary.omits_source_end;
}

bool tokenizer_is_marker(const struct tokenizer *tokenizer, int32_t id) {
    const struct vocabulary *v = &tokenizer->vocabulary;
    return v->tokens[id].is_added && id != v->end_id && id != v->start_id && id != v->pad_id &&
           id != v->unknown_id;
}

int32_t tokenizer_sentinel_count(const struct tokenizer *tokenizer) {
    return tokenizer->sentinel_count;
}

int32_t tokenizer_sentinel_id(const struct tokenizer *tokenizer, int32_t number) {
    REQUIRE(number >= 0 && number < tokenizer->sentinel_count);
    return tokenizer->sentinels[number];
}
