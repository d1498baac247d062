/* Finds the characters of a text that its ids no longer hold. */
#include "base/auto.h"
#include "base/utf8.h"
#include "tokenizer/parts.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum fate { FATE_UNTRIED, FATE_KEPT, FATE_UNKNOWN, FATE_CHANGED };

static struct short_text spelling_of(const int32_t *points, size_t count) {
    struct short_text spelling = {0};
    utf8proc_uint8_t *at = (utf8proc_uint8_t *)spelling.text;
    for (size_t i = 0; i < count; i++) at += utf8proc_encode_char(points[i], at);
    return spelling;
}

/* A new text, composed and in lower case. */
static char *folded(const char *text) {
    AUTO(buffer_free) struct buffer lower = {0};
    while (*text) utf8_append(&lower, utf8proc_tolower(utf8_take(&text)));
    return (char *)utf8proc_NFC((const utf8proc_uint8_t *)buffer_text(&lower));
}

static enum fate fate_alone(const struct tokenizer *tokenizer, const char *text) {
    struct token_list tokens = {0};
    tokenizer_encode_bare(tokenizer, &tokens, text);
    AUTO_FREE int32_t *ids = tokens.ids;
    for (size_t i = 0; i < tokens.count; i++)
        if (ids[i] == tokenizer->vocabulary.unknown_id) return FATE_UNKNOWN;
    AUTO(buffer_free) struct buffer decoded = {0};
    tokenizer_decode_plainly(tokenizer, &decoded, ids, tokens.count);
    AUTO_FREE char *before = folded(text), *after = folded(buffer_text(&decoded));
    /* Gemma's spaces become that mark, so as an added token it would part each from its word. */
    if (tokenizer->vocabulary.is_gemma && strcmp(text, SPACE_MARK) == 0) return FATE_KEPT;
    const bool is_space = utf8proc_category(utf8_take(&text)) == UTF8PROC_CATEGORY_ZS && !*text;
    return is_space || strstr(after, before) ? FATE_KEPT : FATE_CHANGED;
}

static enum fate fate_of(const struct tokenizer *tokenizer, int32_t point) {
    /* Threads that try the same character at once store the same answer. */
    enum fate fate = atomic_load_explicit(&tokenizer->fates[point], memory_order_relaxed);
    if (fate != FATE_UNTRIED) return fate;
    fate = fate_alone(tokenizer, spelling_of(&point, 1).text);
    atomic_store_explicit(&tokenizer->fates[point], (unsigned char)fate, memory_order_relaxed);
    return fate;
}

static bool is_lost_after(const struct tokenizer *tokenizer, int32_t before, int32_t point) {
    if (fate_of(tokenizer, point) == FATE_KEPT) return false;
    /* An accent that is unknown alone may join the letter before it. */
    return utf8proc_category(point) != UTF8PROC_CATEGORY_MN ||
           fate_alone(tokenizer, spelling_of((int32_t[]){before, point}, 2).text) != FATE_KEPT;
}

static bool loses_indent(const struct tokenizer *tokenizer, const char *text) {
    static const char indented[] = "a" TOKENIZER_INDENT "a";
    if (!strstr(text, "\n" TOKENIZER_INDENT)) return false;
    struct token_list plain = {0}, spaced = {0};
    tokenizer_encode_bare(tokenizer, &plain, "a a");
    tokenizer_encode_bare(tokenizer, &spaced, indented);
    AUTO_FREE int32_t *plain_ids = plain.ids, *spaced_ids = spaced.ids;
    const struct trie_entry *longer =
        trie_longest(&tokenizer->added, strstr(text, "\n" TOKENIZER_INDENT) + 1, SIZE_MAX);
    return !longer && plain.count == spaced.count &&
           (!plain.count || memcmp(plain_ids, spaced_ids, plain.count * sizeof *plain_ids) == 0);
}

static int compare_points(const void *left, const void *right) {
    return *(const int32_t *)left - *(const int32_t *)right;
}

void tokenizer_list_losses(const struct tokenizer *tokenizer, struct string_list *lost,
                           const char *text) {
    static const char white[] = " \t\r\n";
    if (tokenizer->vocabulary.segmentation == SEGMENT_BYTES) return;
    const char *first = text + strspn(text, white), *end = text + strlen(text);
    while (end > first && strchr(white, end[-1])) end--;
    struct token_list points = {0}; /* Code points, with repeats. */
    int32_t before = ' ';
    for (const char *at = first; at < end;) {
        const char *next = at;
        const struct trie_entry *added =
            tokenizer_seek_added(tokenizer, &tokenizer->added, text, &next);
        while (at < next && at < end) {
            const struct trie_entry *late =
                tokenizer->normalized_added.count
                    ? trie_longest(&tokenizer->normalized_added, at, SIZE_MAX)
                    : NULL;
            const int32_t point = late ? ' ' : utf8_take(&at);
            if (!late && is_lost_after(tokenizer, before, point))
                token_list_append(&points, &point, 1);
            if (late) at += late->size;
            before = point;
        }
        if (added) at = next + added->size;
    }
    if (loses_indent(tokenizer, first)) string_list_add(lost, TOKENIZER_INDENT);
    if (!points.ids) return;
    qsort(points.ids, points.count, sizeof *points.ids, compare_points);
    for (size_t i = 0; i < points.count; i++)
        if (i == 0 || points.ids[i] != points.ids[i - 1])
            string_list_add(lost, spelling_of(&points.ids[i], 1).text);
    free(points.ids);
}

bool tokenizer_lacks(const struct tokenizer *tokenizer, const char *character) {
    return fate_of(tokenizer, utf8_take(&character)) == FATE_UNKNOWN;
}

bool tokenizer_echo(const struct tokenizer *tokenizer, struct buffer *text, const char *target) {
    AUTO(string_list_free) struct string_list lost = {0};
    tokenizer_list_losses(tokenizer, &lost, target);
    if (lost.count) return false;
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    struct token_list tokens = {0};
    tokenizer_encode_bare(tokenizer, &tokens, target);
    AUTO_FREE int32_t *ids = tokens.ids;
    /* A model of words loses whole words, whose characters it may well know. */
    const bool spells_unknown = vocabulary->unknown_id >= 0 &&
                                strstr(target, vocabulary->tokens[vocabulary->unknown_id].text);
    for (size_t i = 0; i < tokens.count; i++)
        if (ids[i] == vocabulary->end_id || (ids[i] == vocabulary->unknown_id && !spells_unknown))
            return false;
    tokenizer_decode(tokenizer, text, ids, tokens.count);
    return true;
}
