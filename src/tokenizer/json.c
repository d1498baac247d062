/* Writes tokenizer.json, with SentencePiece's rules in the terms of the tokenizers library. */
#include "tokenizer/parts.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/utf8.h"

#include <string.h>

json_t *tokenizer_json_of_token(const struct token *token) {
    return json_pack("{ss sb sb sb sb sb}", "content", token->text, "single_word",
                     token->is_single_word, "lstrip", token->strips_before, "rstrip",
                     token->strips_after, "normalized", token->is_normalized, "special",
                     token->is_special);
}

json_t *tokenizer_json_replace(const char *expression, const char *content) {
    return json_pack("{ss s{ss} ss}", "type", "Replace", "pattern", "Regex", expression, "content",
                     content);
}

json_t *tokenizer_json_strip(void) {
    return json_pack("{ss sb sb}", "type", "Strip", "strip_left", false, "strip_right", true);
}

json_t *tokenizer_json_metaspace(const char *scheme, bool splits) {
    return json_pack("{ss ss ss sb}", "type", "Metaspace", "replacement", SPACE_MARK,
                     "prepend_scheme", scheme, "split", splits);
}

/* Metaspace puts no space before one that is there, as SentencePiece does if it trims none. */
static bool prepends_space(const struct vocabulary *vocabulary) {
    return vocabulary->adds_prefix && !vocabulary->trims_spaces && vocabulary->is_legacy;
}

json_t *tokenizer_json_normalizer(const struct vocabulary *vocabulary) {
    json_t *steps = json_array();
    if (vocabulary->charsmap.size)
        json_array_append_new(steps, charsmap_to_json(&vocabulary->charsmap));
    if (vocabulary->trims_spaces) {
        json_array_append_new(steps, tokenizer_json_strip());
        json_array_append_new(steps, tokenizer_json_replace(" {2,}", " "));
    }
    if (prepends_space(vocabulary))
        json_array_append_new(steps,
                              json_pack("{ss ss}", "type", "Prepend", "prepend", SPACE_MARK));
    return json_pack("{ss so}", "type", "Sequence", "normalizers", steps);
}

const char *tokenizer_json_scheme(const struct vocabulary *vocabulary) {
    return !vocabulary->adds_prefix ? "never" : vocabulary->is_legacy ? "always" : "first";
}

/* Appends "a|b" for the tokens that `chooses` is true of, and returns whether there are any. */
static bool append_choice(struct buffer *pattern, const struct vocabulary *vocabulary,
                          bool (*chooses)(const struct vocabulary *, int32_t)) {
    AUTO(trie_free) struct trie chosen = {0};
    for (int32_t id = 0; id < vocabulary->count; id++)
        if (chooses(vocabulary, id)) trie_add(&chosen, vocabulary->tokens[id].text, id);
    trie_finish(&chosen);
    for (size_t i = chosen.count; i-- > 0;) { /* Backwards, a text comes before its own start. */
        steps_quote(pattern, chosen.entries[i].text);
        if (i) buffer_printf(pattern, "|");
    }
    return chosen.count;
}

/* SentencePiece's BPE never merges into such a piece, nor with one. */
static bool is_kept_whole(const struct vocabulary *vocabulary, int32_t id) {
    const struct token *token = &vocabulary->tokens[id];
    return vocabulary->segmentation == SEGMENT_OTHER && token->kind == PIECE_USER_DEFINED &&
           !token->is_added;
}

static json_t *pre_tokenizer_of(const struct vocabulary *vocabulary) {
    json_t *metaspace = tokenizer_json_metaspace(tokenizer_json_scheme(vocabulary),
                                                 !vocabulary_joins_words(vocabulary));
    AUTO(buffer_free) struct buffer whole = {0};
    if (!append_choice(&whole, vocabulary, is_kept_whole)) return metaspace;
    return json_pack("{ss s[o {ss s{ss} ss sb}]}", "type", "Sequence", "pretokenizers", metaspace,
                     "type", "Split", "pattern", "Regex", whole.bytes, "behavior", "Isolated",
                     "invert", false);
}

json_t *tokenizer_json_decoder(const struct vocabulary *vocabulary, bool marks_words) {
    json_t *steps = json_array();
    AUTO(buffer_free) struct buffer words = {0};
    buffer_printf(&words, "\\A(?=(?:");
    const bool has_words = append_choice(&words, vocabulary, spiece_restores_space);
    buffer_printf(&words, ")\\z)");
    if (has_words && marks_words)
        json_array_append_new(steps, tokenizer_json_replace(words.bytes, STAND_IN));
    if (vocabulary->has_byte_fallback)
        json_array_append_new(steps, json_pack("{ss}", "type", "ByteFallback"));
    json_array_append_new(steps, tokenizer_json_metaspace(tokenizer_json_scheme(vocabulary), true));
    if (has_words) {
        json_array_append_new(steps, json_pack("{ss}", "type", "Fuse"));
        json_array_append_new(steps, tokenizer_json_replace("\\A" STAND_IN, ""));
        json_array_append_new(steps, tokenizer_json_replace(" ?" STAND_IN, " "));
    }
    return json_pack("{ss so}", "type", "Sequence", "decoders", steps);
}

static json_t *unigram_of(const struct vocabulary *vocabulary, int32_t unknown_id) {
    json_t *pieces = json_array();
    for (int32_t id = 0; id < vocabulary->piece_count; id++) {
        const struct token *token = &vocabulary->tokens[id];
        json_array_append_new(pieces, json_pack("[sf]", token->text, (double)token->score));
    }
    return json_pack("{ss si so sb}", "type", "Unigram", "unk_id", unknown_id, "vocab", pieces,
                     "byte_fallback", vocabulary->has_byte_fallback);
}

struct ranked {
    float score;
    int32_t id;
};

static int best_first(const void *left, const void *right) {
    const struct ranked *a = left, *b = right;
    return a->score != b->score ? (a->score < b->score) - (a->score > b->score) : a->id - b->id;
}

/* SentencePiece lists no merges: it joins whichever two pieces give the piece of highest score. */
static json_t *merges_of(const struct vocabulary *vocabulary, const json_t *ids) {
    const struct token *tokens = vocabulary->tokens;
    AUTO_FREE struct ranked *order = memory_new((size_t)vocabulary->piece_count, sizeof *order);
    for (int32_t id = 0; id < vocabulary->piece_count; id++)
        order[id] = (struct ranked){tokens[id].score, id};
    qsort(order, (size_t)vocabulary->piece_count, sizeof *order, best_first);
    json_t *merges = json_array();
    for (int32_t i = 0; i < vocabulary->piece_count; i++) {
        if (tokens[order[i].id].kind != PIECE_NORMAL) continue;
        const char *text = tokens[order[i].id].text;
        for (size_t cut = utf8_size(*text); text[cut]; cut += utf8_size(text[cut]))
            if (json_object_getn(ids, text, cut) && json_object_get(ids, text + cut))
                json_array_append_new(merges, json_pack("[s% s]", text, cut, text + cut));
    }
    return merges;
}

json_t *tokenizer_json_model(const struct vocabulary *vocabulary) {
    int32_t unknown_id = 0;
    bool has_whole_pieces = false;
    for (int32_t id = 0; id < vocabulary->piece_count; id++) {
        if (vocabulary->tokens[id].kind == PIECE_UNKNOWN) unknown_id = id;
        has_whole_pieces |= is_kept_whole(vocabulary, id);
    }
    if (vocabulary->segmentation == SEGMENT_UNIGRAM) return unigram_of(vocabulary, unknown_id);
    json_t *ids = vocabulary_index(vocabulary, vocabulary->piece_count);
    return json_pack("{ss ss sb sb sb so so}", "type", "BPE", "unk_token",
                     vocabulary->tokens[unknown_id].text, "fuse_unk", true, "byte_fallback",
                     vocabulary->has_byte_fallback, "ignore_merges", has_whole_pieces, "vocab", ids,
                     "merges", merges_of(vocabulary, ids));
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

/* Puts any start token first, and any end token of a source after each text. */
static json_t *post_processor_of(const struct vocabulary *vocabulary) {
    json_t *single = json_array(), *specials = json_object();
    const int32_t end_id = vocabulary->omits_source_end ? -1 : vocabulary->end_id;
    append_special(single, specials, vocabulary, vocabulary->start_id);
    json_array_append_new(single, template_part("Sequence", "A"));
    append_special(single, specials, vocabulary, end_id);
    json_t *pair = json_copy(single);
    json_array_append_new(pair, template_part("Sequence", "B"));
    append_special(pair, specials, vocabulary, end_id);
    return json_pack("{ss so so so}", "type", "TemplateProcessing", "single", single, "pair", pair,
                     "special_tokens", specials);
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

json_t *tokenizer_json_of(const struct vocabulary *vocabulary) {
    json_t *root =
        json_pack("{ss so so}", "version", "1.0", "added_tokens", added_tokens_of(vocabulary),
                  "post_processor", post_processor_of(vocabulary));
    if (vocabulary->rules)
        json_object_update(root, vocabulary->rules);
    else
        json_object_update_new(root, json_pack("{so so so so}", "normalizer",
                                               tokenizer_json_normalizer(vocabulary),
                                               "pre_tokenizer", pre_tokenizer_of(vocabulary),
                                               "decoder", tokenizer_json_decoder(vocabulary, true),
                                               "model", tokenizer_json_model(vocabulary)));
    return root;
}
