#include "tokenizer/parts.h"

#include "base/auto.h"
#include "base/model_json.h"

#include <float.h>
#include <nettle/base64.h>

static bool decode_base64(struct buffer *out, const char *text) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (uint32_t bits = 0, held = 0; *text && *text != '='; text++) {
        const char *digit = strchr(digits, *text);
        if (!digit) return false;
        bits = bits << 6 | (uint32_t)(digit - digits);
        held += 6;
        if (held < 8) continue;
        held -= 8;
        buffer_append(out, &(unsigned char){(unsigned char)(bits >> held)}, 1);
    }
    return true;
}

static bool has_type(const json_t *step, const char *type) {
    return strcmp(model_json_text(step, "type"), type) == 0;
}

/* Takes the charsmap, and refuses a step that SentencePiece would not reproduce. */
static status read_normalizer(struct vocabulary *vocabulary, const json_t *step,
                              const char *label) {
    const char *pattern = model_json_text(json_object_get(step, "pattern"), "Regex");
    const bool only_trims_spaces =
        has_type(step, "Strip") || (has_type(step, "Replace") && strcmp(pattern, " {2,}") == 0);
    if (!step || json_is_null(step) || only_trims_spaces) return OK;
    if (!has_type(step, "Precompiled"))
        return fail(STATUS_BAD_INPUT,
                    "%s: the normalizer \"%s\" is not supported. Put the tokenizer's spiece.model "
                    "beside this file.",
                    label, model_json_text(step, "type"));
    if (decode_base64(&vocabulary->charsmap, model_json_text(step, "precompiled_charsmap")))
        return OK;
    return fail(STATUS_BAD_INPUT, "%s: \"precompiled_charsmap\" is not base64.", label);
}

static status read_normalizers(struct vocabulary *vocabulary, const json_t *normalizer,
                               const char *label) {
    if (!has_type(normalizer, "Sequence")) return read_normalizer(vocabulary, normalizer, label);
    const json_t *steps = json_object_get(normalizer, "normalizers");
    for (size_t i = 0; i < json_array_size(steps); i++)
        TRY(read_normalizer(vocabulary, json_array_get(steps, i), label));
    return OK;
}

static bool is_byte_piece(const char *text) {
    return string_starts_with(text, "<0x") && strspn(text + 3, "0123456789ABCDEF") == 2 &&
           strcmp(text + 5, ">") == 0;
}

static status read_pieces(struct vocabulary *vocabulary, const json_t *model, const char *label) {
    const json_t *entries = json_object_get(model, "vocab");
    const int64_t count = (int64_t)json_array_size(entries);
    const int64_t unknown = model_json_whole(json_object_get(model, "unk_id"), count - 1);
    if (unknown < 0 || count > VOCABULARY_LIMIT)
        return fail(STATUS_BAD_INPUT,
                    "%s: \"vocab\" must list at most %d pieces, and \"unk_id\" must be one.", label,
                    VOCABULARY_LIMIT);
    vocabulary->has_byte_fallback = json_is_true(json_object_get(model, "byte_fallback"));
    for (int64_t id = 0; id < count; id++) {
        const json_t *entry = json_array_get(entries, (size_t)id);
        const char *text = json_string_value(json_array_get(entry, 0));
        const json_t *score = json_array_get(entry, 1);
        if (!text || !text[0] || !json_is_number(score) || fabs(json_number_value(score)) > FLT_MAX)
            return fail(STATUS_BAD_INPUT, "%s: entry %d of \"vocab\" is not a piece and its score.",
                        label, (int)id);
        enum piece_kind kind = id == unknown ? PIECE_UNKNOWN : PIECE_NORMAL;
        if (vocabulary->has_byte_fallback && is_byte_piece(text)) kind = PIECE_BYTE;
        vocabulary_add_piece(vocabulary, text, strlen(text), (float)json_number_value(score), kind);
    }
    return OK;
}

/* The file's pieces have no kinds, and end with the sentinels, which are no part of the model. */
static void set_special_tokens_apart(struct vocabulary *vocabulary, const json_t *added) {
    REQUIRE(vocabulary->tokens);
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *entry = json_array_get(added, i);
        const int64_t id = model_json_whole(json_object_get(entry, "id"), vocabulary->count - 1);
        if (id >= 0 && json_is_true(json_object_get(entry, "special")) &&
            vocabulary->tokens[id].kind == PIECE_NORMAL)
            vocabulary->tokens[id].kind = PIECE_CONTROL;
    }
    while (vocabulary->tokens[vocabulary->piece_count - 1].kind == PIECE_CONTROL)
        vocabulary->piece_count--; /* The unknown piece stops this at the latest. */
}

status tokenizer_json_to_spiece(struct buffer *model, const json_t *root, const char *label) {
    const json_t *source = json_object_get(root, "model");
    /* Early files name no type, and only a Unigram model has a list for a vocabulary. */
    if (!has_type(source, "Unigram") && !json_is_array(json_object_get(source, "vocab")))
        return fail(STATUS_BAD_INPUT,
                    "%s: its model is of type \"%s\", and only Unigram and BPE are supported.",
                    label, model_json_text(source, "type"));
    struct vocabulary vocabulary = {0};
    status result = read_pieces(&vocabulary, source, label);
    if (result.code == STATUS_OK)
        result = read_normalizers(&vocabulary, json_object_get(root, "normalizer"), label);
    if (result.code == STATUS_OK) {
        set_special_tokens_apart(&vocabulary, json_object_get(root, "added_tokens"));
        spiece_write(model, &vocabulary);
    }
    vocabulary_free(&vocabulary);
    return result;
}

/* Early files have "add_prefix_space" in place of the scheme. */
static bool omits_prefix(const json_t *step) {
    return has_type(step, "Metaspace") &&
           (strcmp(model_json_text(step, "prepend_scheme"), "never") == 0 ||
            json_is_false(json_object_get(step, "add_prefix_space")));
}

bool tokenizer_json_omits_prefix(const json_t *root) {
    const json_t *step = json_object_get(root, "pre_tokenizer");
    const json_t *steps = json_object_get(step, "pretokenizers");
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (omits_prefix(json_array_get(steps, i))) return true;
    return omits_prefix(step);
}

json_t *tokenizer_json_of_token(const struct token *token) {
    return json_pack("{ss sb sb sb sb sb}", "content", token->text, "single_word", false, "lstrip",
                     token->strips_before, "rstrip", token->strips_after, "normalized",
                     token->keeps_space, "special", token->is_special);
}

static json_t *normalizer_of(const struct vocabulary *vocabulary) {
    json_t *steps = json_array();
    const struct buffer *charsmap = &vocabulary->charsmap;
    if (charsmap->size) {
        AUTO_FREE char *text = memory_new(BASE64_ENCODE_RAW_LENGTH(charsmap->size) + 1, 1);
        base64_encode_raw(text, charsmap->size, (const uint8_t *)charsmap->bytes);
        json_array_append_new(
            steps, json_pack("{ss ss}", "type", "Precompiled", "precompiled_charsmap", text));
    }
    if (vocabulary->trims_spaces) {
        json_array_append_new(steps, json_pack("{ss sb sb}", "type", "Strip", "strip_left", false,
                                               "strip_right", true));
        json_array_append_new(steps, json_pack("{ss s{ss} ss}", "type", "Replace", "pattern",
                                               "Regex", " {2,}", "content", " "));
    }
    return json_pack("{ss so}", "type", "Sequence", "normalizers", steps);
}

static json_t *metaspace_of(const struct vocabulary *vocabulary) {
    const char *scheme = vocabulary->is_legacy ? "always" : "first";
    return json_pack("{ss ss ss sb}", "type", "Metaspace", "replacement", "▁", "prepend_scheme",
                     vocabulary->adds_prefix ? scheme : "never", "split", true);
}

static json_t *decoder_of(const struct vocabulary *vocabulary) {
    if (!vocabulary->has_byte_fallback) return metaspace_of(vocabulary);
    return json_pack("{ss s[{ss} o]}", "type", "Sequence", "decoders", "type", "ByteFallback",
                     metaspace_of(vocabulary));
}

static json_t *template_part(const char *kind, const char *id) {
    return json_pack("{s{ss si}}", kind, "id", id, "type_id", 0);
}

static void append_special(json_t *template, json_t *specials, const struct vocabulary *vocabulary,
                           int32_t id) {
    if (id < 0) return;
    const char *text = vocabulary->tokens[id].text;
    json_array_append_new(template, template_part("SpecialToken", text));
    json_object_set_new(specials, text,
                        json_pack("{ss s[i] s[s]}", "id", text, "ids", id, "tokens", text));
}

/* Puts any start token first, and the end token after each text. */
static json_t *post_processor_of(const struct vocabulary *vocabulary) {
    json_t *single = json_array(), *specials = json_object();
    append_special(single, specials, vocabulary, vocabulary->start_id);
    json_array_append_new(single, template_part("Sequence", "A"));
    append_special(single, specials, vocabulary, vocabulary->end_id);
    json_t *pair = json_copy(single);
    json_array_append_new(pair, template_part("Sequence", "B"));
    append_special(pair, specials, vocabulary, vocabulary->end_id);
    return json_pack("{ss so so so}", "type", "TemplateProcessing", "single", single, "pair", pair,
                     "special_tokens", specials);
}

const char *tokenizer_json_start_token(const json_t *root) {
    const json_t *step = json_object_get(root, "post_processor");
    const json_t *steps = json_object_get(step, "processors");
    if (json_array_size(steps)) step = json_array_get(steps, json_array_size(steps) - 1);
    const json_t *cls = json_array_get(json_object_get(step, "cls"), 0);
    if (json_is_string(cls)) return json_string_value(cls);
    const json_t *first = json_array_get(json_object_get(step, "single"), 0);
    return model_json_text(json_object_get(first, "SpecialToken"), "id");
}

static json_t *added_tokens_of(const struct vocabulary *vocabulary) {
    json_t *added = json_array();
    for (int32_t id = 0; id < vocabulary->count; id++) {
        if (!vocabulary->tokens[id].is_added) continue;
        json_t *entry = tokenizer_json_of_token(&vocabulary->tokens[id]);
        json_object_set_new(entry, "id", json_integer(id));
        json_array_append_new(added, entry);
    }
    return added;
}

static json_t *unigram_parts_of(const struct vocabulary *vocabulary) {
    json_t *pieces = json_array();
    for (int32_t id = 0; id < vocabulary->piece_count; id++) {
        const struct token *token = &vocabulary->tokens[id];
        json_array_append_new(pieces, json_pack("[sf]", token->text, (double)token->score));
    }
    json_t *model = json_pack("{ss si so sb}", "type", "Unigram", "unk_id", vocabulary->unknown_id,
                              "vocab", pieces, "byte_fallback", vocabulary->has_byte_fallback);
    return json_pack("{so so so so}", "normalizer", normalizer_of(vocabulary), "pre_tokenizer",
                     metaspace_of(vocabulary), "decoder", decoder_of(vocabulary), "model", model);
}

static json_t *bpe_parts_of(const struct vocabulary *vocabulary) {
    json_t *bytes = json_pack("{ss sb sb}", "type", "ByteLevel", "add_prefix_space",
                              vocabulary->adds_prefix, "trim_offsets", true);
    json_t *model = json_pack("{ss so so}", "type", "BPE", "vocab", bpe_pieces_of(vocabulary),
                              "merges", bpe_merges_of(vocabulary));
    return json_pack("{sn sO so so}", "normalizer", "pre_tokenizer", bytes, "decoder", bytes,
                     "model", model);
}

json_t *tokenizer_json_of(const struct vocabulary *vocabulary) {
    json_t *root =
        json_pack("{ss so so}", "version", "1.0", "added_tokens", added_tokens_of(vocabulary),
                  "post_processor", post_processor_of(vocabulary));
    const bool is_bpe = vocabulary->segmentation == SEGMENT_BYTE_PAIRS;
    json_object_update_new(root, is_bpe ? bpe_parts_of(vocabulary) : unigram_parts_of(vocabulary));
    return root;
}
