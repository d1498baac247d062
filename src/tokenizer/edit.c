/* Changes a tokenizer for a run: gives it more tokens, or has it write those that it skipped. */
#include "base/model_json.h"
#include "base/utf8.h"
#include "tokenizer/parts.h"

#include <string.h>

bool tokenizer_would_drop_space(const struct tokenizer *tokenizer, const char *text) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    if (vocabulary_uses_sentencepiece(vocabulary)) return spiece_may_change(vocabulary, text);
    AUTO(buffer_free) struct buffer normalized = {0};
    buffer_printf(&normalized, "%s", text);
    steps_normalize(&tokenizer->normalizer, &normalized);
    return strcmp(buffer_text(&normalized), text) != 0 ||
           (tokenizer->words && strchr(" \t\r\n", text[0]));
}

/* A pipeline's way to turn `legacy` off: only the start of the whole text gets a space put before
 * it. */
static void stop_prefixing_stretches(json_t *rules) {
    json_auto_t *splits = steps_list(json_object_get(rules, "pre_tokenizer"));
    const bool trims = step_has_type(json_array_get(splits, 0), "WhitespaceSplit");
    json_t *metaspace = json_array_get(splits, trims);
    if (!step_has_type(metaspace, "Metaspace") ||
        strcmp(step_prepend_scheme(metaspace), "always") != 0)
        return;
    json_object_set_new(metaspace, "prepend_scheme", json_string("first"));
    if (!trims) return;
    json_array_remove(splits, 0);
    json_t *normalizers = steps_list(json_object_get(rules, "normalizer"));
    json_array_append_new(normalizers, tokenizer_json_strip());
    json_array_append_new(normalizers, tokenizer_json_replace("\\s+", " "));
    json_object_update_new(rules, json_pack("{s{ss so} s{ss sO}}", "normalizer", "type", "Sequence",
                                            "normalizers", normalizers, "pre_tokenizer", "type",
                                            "Sequence", "pretokenizers", splits));
}

/* As in transformers, a text that is already a piece keeps its id. */
static status add_token(struct tokenizer *tokenizer, json_t *ids, const char *text) {
    struct vocabulary *vocabulary = &tokenizer->vocabulary;
    if (!text[0] || strcmp(text, " ") == 0)
        return fail(STATUS_BAD_INPUT, "a token cannot be empty or a single space.");
    if (vocabulary->segmentation == SEGMENT_BYTES && !text[1]) return OK;
    const json_t *known = json_object_get(ids, text);
    const int32_t id = known ? (int32_t)json_integer_value(known) : vocabulary->count;
    if (known && vocabulary->tokens[id].is_added) return OK;
    if (known && (vocabulary->tokens[id].kind == PIECE_BYTE ||
                  (vocabulary->spells_bytes && !utf8_is_ascii(text, strlen(text)))))
        return fail(STATUS_BAD_INPUT,
                    "the vocabulary already spells other bytes as \"%s\". Leave it out: this "
                    "tokenizer loses no character.",
                    text);
    /* transformers keeps the space before a token only if it looks for that token in normalized
     * text, where one that normalizing changes, such as a line break, cannot be found. */
    vocabulary_add_token(vocabulary, text, id)->is_normalized =
        vocabulary->segmentation != SEGMENT_BYTES && !vocabulary->spells_bytes &&
        !tokenizer_would_drop_space(tokenizer, text);
    json_object_set_new(ids, text, json_integer(id));
    vocabulary->is_legacy = false;
    if (vocabulary->rules) stop_prefixing_stretches(vocabulary->rules);
    return OK;
}

/* Going through the files makes it the very tokenizer that a checkpoint will give back. */
static status rebuild(struct tokenizer **out, const struct tokenizer *edited) {
    const struct buffer *model = NULL;
    for (size_t i = 0; i < edited->file_count; i++)
        if (strcmp(edited->files[i].name, "spiece.model") == 0) model = &edited->files[i].contents;
    struct tokenizer_file files[TOKENIZER_MOST_FILES] = {0};
    const size_t count = tokenizer_folder_write(files, &edited->vocabulary, model);
    const status result = tokenizer_from_files(out, files, count, "the tokenizer");
    for (size_t i = 0; i < count; i++) buffer_free(&files[i].contents);
    return result;
}

status tokenizer_add_tokens(struct tokenizer **tokenizer, const struct string_list *texts) {
    if (texts->count == 0) return OK;
    struct tokenizer *old = *tokenizer;
    *tokenizer = NULL;
    json_auto_t *ids = vocabulary_index(&old->vocabulary, old->vocabulary.count);
    status result = OK;
    for (size_t i = 0; i < texts->count && result.code == STATUS_OK; i++)
        result = add_token(old, ids, texts->items[i]);
    if (result.code == STATUS_OK) result = rebuild(tokenizer, old);
    tokenizer_close(old);
    return result;
}

void tokenizer_keep_in_text(struct tokenizer *tokenizer, const struct token_list *markers,
                            bool keeps_spaces) {
    struct vocabulary *vocabulary = &tokenizer->vocabulary;
    bool keeps_token = false, keeps_sentinels = false;
    for (size_t i = 0; i < markers->count; i++) {
        struct token *token = &vocabulary->tokens[markers->ids[i]];
        if (!token->is_special) continue;
        token->is_special = false;
        keeps_token = true;
        keeps_sentinels |= string_starts_with(token->text, "<extra_id_");
    }
    for (int32_t id = 0; keeps_sentinels && id < vocabulary->count; id++)
        if (tokenizer_is_marker(tokenizer, id) &&
            string_starts_with(vocabulary->tokens[id].text, "<extra_id_"))
            vocabulary->tokens[id].is_special = false;
    if (!keeps_token && !(keeps_spaces && vocabulary->cleans_up)) return;
    vocabulary->restores_spaces |= keeps_token;
    vocabulary->cleans_up &= !keeps_spaces;
    struct tokenizer *rebuilt;
    REQUIRE(rebuild(&rebuilt, tokenizer).code == STATUS_OK);
    const struct tokenizer old = *tokenizer; /* The run's data points to `tokenizer`. */
    *tokenizer = *rebuilt;
    *rebuilt = old;
    tokenizer_close(rebuilt);
}
