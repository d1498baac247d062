/* Writes a tokenizer as files that transformers 4 and 5 both load. */
#include "tokenizer/parts.h"

#include "base/auto.h"

#include <stdio.h>
#include <string.h>

/* T5Tokenizer puts the sentinels right after the pieces, counting down, and always skips them. */
static bool has_usual_sentinels(const struct vocabulary *vocabulary) {
    int32_t count = 0;
    for (int32_t id = 0; id < vocabulary->count; id++)
        count += string_starts_with(vocabulary->tokens[id].text, "<extra_id_");
    for (int32_t number = 0; number < count; number++) {
        const int32_t id = vocabulary->piece_count + count - 1 - number;
        AUTO_FREE char *text = string_format("<extra_id_%d>", number);
        if (id >= vocabulary->count || strcmp(vocabulary->tokens[id].text, text) != 0 ||
            !vocabulary->tokens[id].is_special)
            return false;
    }
    return true;
}

/* Version 5's T5Tokenizer has T5's own rules built in, whatever the files say. For any others, the
 * folder spells everything out in tokenizer.json, for the generic class. */
static bool needs_generic_class(const struct vocabulary *vocabulary) {
    if (vocabulary->segmentation != SEGMENT_UNIGRAM)
        return vocabulary->segmentation != SEGMENT_BYTES;
    for (int32_t id = 0; id < vocabulary->count; id++)
        if (spiece_restores_space(vocabulary, id)) return true;
    return !vocabulary->is_legacy || vocabulary->has_byte_fallback || !vocabulary->adds_prefix ||
           !vocabulary->trims_spaces || vocabulary->unknown_id != 2 || !vocabulary->charsmap.size ||
           vocabulary->start_id >= 0 ||
           strcmp(vocabulary->tokens[vocabulary->end_id].text, "</s>") != 0 ||
           vocabulary_joins_words(vocabulary) || !has_usual_sentinels(vocabulary);
}

/* Whether vocab.json and merges.txt say it all, for RobertaTokenizer and its like. */
static bool is_plain_bpe(const struct vocabulary *vocabulary) {
    return vocabulary_is_bpe(vocabulary) &&
           step_has_type(json_object_get(vocabulary->rules, "pre_tokenizer"), "ByteLevel") &&
           json_is_null(json_object_get(vocabulary->rules, "normalizer"));
}

bool tokenizer_suits_release_0_1(const struct tokenizer *tokenizer) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    for (int32_t id = 0; id < vocabulary->count; id++)
        if (vocabulary->tokens[id].is_single_word) return false;
    return vocabulary->segmentation == SEGMENT_PIPELINE
               ? is_plain_bpe(vocabulary)
               : vocabulary->start_id < 0 && !vocabulary->is_gemma;
}

static const char *class_of(const struct vocabulary *vocabulary) {
    if (vocabulary->segmentation == SEGMENT_BYTES) return "ByT5Tokenizer";
    return needs_generic_class(vocabulary) ? "PreTrainedTokenizerFast" : "T5Tokenizer";
}

static const char *text_or_null(const struct vocabulary *vocabulary, int32_t id) {
    return id < 0 ? NULL : vocabulary->tokens[id].text;
}

static json_t *config_of(const struct vocabulary *vocabulary) {
    const struct token *tokens = vocabulary->tokens;
    json_t *added = json_object(), *special = json_array();
    int sentinels = 0;
    for (int32_t id = 0; id < vocabulary->count; id++) {
        if (!tokens[id].is_added) continue;
        char key[16];
        snprintf(key, sizeof key, "%d", id);
        json_object_set_new(added, key, tokenizer_json_of_token(&tokens[id]));
        const bool has_role = id == vocabulary->end_id || id == vocabulary->unknown_id ||
                              id == vocabulary->pad_id || id == vocabulary->start_id;
        if (has_role || !tokens[id].is_special) continue;
        json_array_append_new(special, json_string(tokens[id].text));
        sentinels += string_starts_with(tokens[id].text, "<extra_id_");
    }
    json_t *config =
        json_pack("{ss ss ss* ss* ss si sb sb si s[ss] so so}", "tokenizer_class",
                  class_of(vocabulary), "eos_token", tokens[vocabulary->end_id].text, "bos_token",
                  text_or_null(vocabulary, vocabulary->start_id), "unk_token",
                  text_or_null(vocabulary, vocabulary->unknown_id), "pad_token",
                  tokens[vocabulary->pad_id].text, "extra_ids", sentinels, "legacy",
                  vocabulary->is_legacy || !vocabulary_uses_sentencepiece(vocabulary),
                  "clean_up_tokenization_spaces", vocabulary->cleans_up, "model_max_length",
                  vocabulary->max_length, "model_input_names", "input_ids", "attention_mask",
                  "additional_special_tokens", special, "added_tokens_decoder", added);
    if (is_plain_bpe(vocabulary))
        json_object_set(config, "add_prefix_space",
                        json_object_get(json_object_get(vocabulary->rules, "pre_tokenizer"),
                                        "add_prefix_space"));
    if (vocabulary->cleans_up && vocabulary_is_bpe(vocabulary))
        json_object_set_new(config, KEY_CLEANS_UP_BPE, json_true());
    if (!vocabulary->restores_spaces)
        json_object_set_new(
            config, "backend",
            json_string(vocabulary->segmentation == SEGMENT_BYTES ? "custom" : "tokenizers"));
    if (vocabulary->is_gemma) {
        json_object_set_new(config, "bos_token", json_string(tokens[GEMMA_START_ID].text));
        if (vocabulary->chat_template)
            json_object_set(config, "chat_template", vocabulary->chat_template);
    }
    if (!vocabulary->repeats_end) json_object_set_new(config, KEY_SINGLE_END, json_true());
    return config;
}

/* Takes over `document`. */
static void fill_with_json(struct tokenizer_file *file, const char *name, json_t *document,
                           size_t layout) {
    AUTO_FREE char *text = json_dumps(document, layout);
    REQUIRE(text); /* Every token was checked to be UTF-8 when it was read. */
    snprintf(file->name, sizeof file->name, "%s", name);
    buffer_printf(&file->contents, "%s\n", text);
    json_decref(document);
}

size_t tokenizer_folder_write(struct tokenizer_file files[TOKENIZER_MOST_FILES],
                              const struct vocabulary *vocabulary, const struct buffer *model) {
    size_t count = 0;
    fill_with_json(&files[count++], "tokenizer_config.json", config_of(vocabulary), JSON_INDENT(2));
    if (vocabulary_uses_sentencepiece(vocabulary)) {
        files[count] = (struct tokenizer_file){.name = "spiece.model"};
        buffer_append(&files[count++].contents, model->bytes, model->size);
    } else if (is_plain_bpe(vocabulary)) {
        fill_with_json(&files[count++], "vocab.json",
                       vocabulary_index(vocabulary, vocabulary->piece_count), JSON_COMPACT);
        files[count] = (struct tokenizer_file){.name = "merges.txt"};
        model_write_merges(&files[count++].contents, vocabulary);
    }
    if (needs_generic_class(vocabulary))
        fill_with_json(&files[count++], "tokenizer.json", tokenizer_json_of(vocabulary),
                       JSON_COMPACT);
    return count;
}
