/* Text to ids: added tokens are cut out first, and what lies between them is segmented. */
#include "base/auto.h"
#include "base/utf8.h"
#include "tokenizer/parts.h"

#include <string.h>
#include <utf8proc.h>

enum { FIRST_BYTE_ID = 3 };

/* The text between two added tokens. */
struct stretch {
    const char *text;
    size_t size;
    bool joins_before, joins_after; /* Spaces at that end count as they do inside a text. */
    bool is_first;                  /* It starts the whole text. */
    const struct tokenizer *tokenizer;
    struct token_list *ids;
};

static void take_pieces(void *context, const int32_t *ids, size_t count) {
    const struct stretch *stretch = context;
    const struct vocabulary *vocabulary = &stretch->tokenizer->vocabulary;
    const int32_t stand_in_id = vocabulary->piece_count;
    size_t first = 0;
    while (stretch->joins_before && first < count && ids[first++] != stand_in_id) continue;
    if (stretch->joins_after && count > first) count--;
    if (first == count) return;
    int32_t *out = token_list_extend(stretch->ids, count - first);
    for (size_t i = first; i < count; i++)
        *out++ = ids[i] == stand_in_id ? vocabulary->unknown_id : ids[i];
}

static void encode_pieces(struct stretch *stretch) {
    const struct segmenter *segmenter = stretch->tokenizer->segmenter;
    if (!stretch->joins_before && !stretch->joins_after) {
        segmenter_run(segmenter, stretch->text, stretch->size, take_pieces, stretch);
        return;
    }
    AUTO(buffer_free) struct buffer framed = {0};
    if (stretch->joins_before) buffer_append(&framed, STAND_IN, strlen(STAND_IN));
    buffer_append(&framed, stretch->text, stretch->size);
    if (stretch->joins_after) buffer_append(&framed, STAND_IN, strlen(STAND_IN));
    segmenter_run(segmenter, framed.bytes, framed.size, take_pieces, stretch);
}

static void encode_bytes(struct stretch *stretch) {
    int32_t *out = token_list_extend(stretch->ids, stretch->size);
    for (size_t i = 0; i < stretch->size; i++)
        out[i] = (unsigned char)stretch->text[i] + FIRST_BYTE_ID;
}

/* The bytes of the character at `text` if it is white space, else 0. */
static size_t space_size(const char *text) {
    const char *after = text;
    const int32_t point = utf8_take(&after);
    const bool is_space = (point >= '\t' && point <= '\r') || point == 0x85 ||
                          utf8proc_category_string(point)[0] == 'Z';
    return is_space ? (size_t)(after - text) : 0;
}

static void strip_start(struct stretch *stretch) {
    for (size_t size; (size = space_size(stretch->text)) && size <= stretch->size;) {
        stretch->text += size;
        stretch->size -= size;
    }
}

static void strip_end(struct stretch *stretch) {
    for (size_t at = stretch->size; at-- > 0;) {
        if ((stretch->text[at] & 0xc0) == 0x80) continue; /* Inside a character. */
        if (at + space_size(stretch->text + at) != stretch->size) return;
        stretch->size = at;
    }
}

static bool is_word_character(const char *text) {
    const int32_t point = utf8_take(&text);
    const char *category = utf8proc_category_string(point);
    return category[0] == 'L' || category[0] == 'M' || strstr("Nd Nl Pc", category);
}

static bool touches_word(const char *text, const char *start, const char *end) {
    const char *before = start;
    while (before > text && (*--before & 0xc0) == 0x80) continue;
    return (before < start && is_word_character(before)) || (*end && is_word_character(end));
}

const struct trie_entry *tokenizer_seek_added(const struct tokenizer *tokenizer,
                                              const struct trie *table, const char *text,
                                              const char **at) {
    while (**at) {
        const unsigned char byte = (unsigned char)**at;
        const struct trie_entry *found =
            table->from[byte] == table->from[byte + 1] ? NULL : trie_longest(table, *at, SIZE_MAX);
        if (found && !(tokenizer->vocabulary.tokens[found->id].is_single_word &&
                       touches_word(text, *at, *at + found->size)))
            return found;
        *at += found ? found->size : 1;
    }
    return NULL;
}

/* Appends the added tokens of `table` that `whole` has, and `encode`s what lies between them. The
 * text of `whole` ends in a NUL. */
static void cut_out_added(struct stretch whole, const struct trie *table,
                          void (*encode)(struct stretch *)) {
    const struct vocabulary *vocabulary = &whole.tokenizer->vocabulary;
    const char *at = whole.text;
    for (const struct token *before = NULL, *after;; before = after) {
        struct stretch stretch = {.text = at,
                                  .is_first = whole.is_first && !before,
                                  .tokenizer = whole.tokenizer,
                                  .ids = whole.ids};
        const struct trie_entry *added =
            tokenizer_seek_added(whole.tokenizer, table, whole.text, &at);
        after = added ? &vocabulary->tokens[added->id] : NULL;
        stretch.size = (size_t)(at - stretch.text);
        stretch.joins_before = before && !vocabulary->is_legacy;
        stretch.joins_after = after && after->is_normalized;
        if (before && before->strips_after) strip_start(&stretch);
        if (after && after->strips_before) strip_end(&stretch);
        if (stretch.size) encode(&stretch);
        if (!added) return;
        *token_list_extend(whole.ids, 1) = added->id;
        at += added->size;
    }
}

static void take_word(void *context, const char *word, size_t size) {
    const struct stretch *stretch = context;
    word_model_encode(stretch->tokenizer->words, stretch->ids, word, size);
}

static void encode_words(struct stretch *stretch) {
    steps_split(&stretch->tokenizer->pre_tokenizer, stretch->text, stretch->size, stretch->is_first,
                take_word, stretch);
}

static void encode_by_pipeline(struct stretch *stretch) {
    AUTO(buffer_free) struct buffer text = {0};
    bytes_to_text(&text, stretch->text, stretch->size, REPLACEMENT_CHARACTER);
    struct stretch normalized = *stretch;
    /* The library takes a word for the first only if it has the text's first character. */
    normalized.is_first &= steps_normalize(&stretch->tokenizer->normalizer, &text);
    normalized.text = buffer_text(&text);
    cut_out_added(normalized, &stretch->tokenizer->normalized_added, encode_words);
}

void tokenizer_encode_bare(const struct tokenizer *tokenizer, struct token_list *ids,
                           const char *text) {
    const struct stretch whole = {
        .text = text, .is_first = true, .tokenizer = tokenizer, .ids = ids};
    cut_out_added(whole, &tokenizer->added,
                  tokenizer->segmenter ? encode_pieces
                  : tokenizer->words   ? encode_by_pipeline
                                       : encode_bytes);
}

size_t tokenizer_size_before_end(const struct tokenizer *tokenizer, const char *text) {
    const char *end = tokenizer->vocabulary.tokens[tokenizer->vocabulary.end_id].text;
    const size_t end_size = strlen(end);
    struct stretch rest = {.text = text, .size = strlen(text)};
    size_t size = rest.size;
    for (strip_end(&rest);
         rest.size >= end_size && memcmp(text + rest.size - end_size, end, end_size) == 0;
         size = rest.size) {
        rest.size -= end_size;
        strip_end(&rest);
    }
    return size;
}

static void encode_to_end(const struct tokenizer *tokenizer, struct token_list *ids,
                          const char *text) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    const size_t size =
        vocabulary->repeats_end ? strlen(text) : tokenizer_size_before_end(tokenizer, text);
    AUTO_FREE char *shortened = text[size] ? memcpy(memory_new(size + 1, 1), text, size) : NULL;
    tokenizer_encode_bare(tokenizer, ids, shortened ? shortened : text);
    *token_list_extend(ids, 1) = vocabulary->end_id;
}

/* Gemma's chat template spells the start token, and the model never saw two. */
static const char *after_start(const struct vocabulary *vocabulary, const char *text) {
    const char *start = vocabulary->is_gemma ? vocabulary->tokens[GEMMA_START_ID].text : "";
    return string_starts_with(text, start) ? text + strlen(start) : text;
}

void tokenizer_begin_source(const struct tokenizer *tokenizer, struct token_list *ids,
                            const struct token_list *prefix) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    const bool starts = vocabulary->start_id >= 0, is_first = vocabulary->is_gemma;
    const bool is_spelt = prefix->count && prefix->ids[0] == vocabulary->start_id;
    token_list_append(ids, &vocabulary->start_id, starts && is_first && !is_spelt);
    token_list_append(ids, prefix->ids, prefix->count);
    token_list_append(ids, &vocabulary->start_id, starts && !is_first);
}

void tokenizer_encode_prefixed(const struct tokenizer *tokenizer, struct token_list *ids,
                               const struct token_list *prefix, const char *text) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    const size_t before = ids->count;
    tokenizer_begin_source(tokenizer, ids, prefix);
    if (vocabulary->start_id >= 0) text = after_start(vocabulary, text);
    (vocabulary->omits_source_end ? tokenizer_encode_bare : encode_to_end)(tokenizer, ids, text);
    /* The decoder needs something to attend to. */
    if (ids->count == before) *token_list_extend(ids, 1) = vocabulary->end_id;
}

void tokenizer_encode(const struct tokenizer *tokenizer, struct token_list *ids, const char *text) {
    tokenizer_encode_prefixed(tokenizer, ids, &(struct token_list){0}, text);
}

void tokenizer_encode_target(const struct tokenizer *tokenizer, struct token_list *ids,
                             const char *text) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    if (!vocabulary->is_gemma)
        token_list_append(ids, &vocabulary->start_id, vocabulary->start_id >= 0);
    encode_to_end(tokenizer, ids, after_start(vocabulary, text));
}
