/* Finds the characters of a text that its ids no longer hold. */
#include "base/auto.h"
#include "base/utf8.h"
#include "tokenizer/parts.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum fate { FATE_UNTRIED, FATE_KEPT, FATE_LOST };

static struct short_text spelling_of(const int32_t *points, size_t count) {
    struct short_text spelling = {0};
    utf8proc_uint8_t *at = (utf8proc_uint8_t *)spelling.text;
    for (size_t i = 0; i < count; i++) at += utf8proc_encode_char(points[i], at);
    return spelling;
}

static bool is_lost_alone(const struct tokenizer *tokenizer, const char *text) {
    struct token_list tokens = {0};
    tokenizer_encode_bare(tokenizer, &tokens, text);
    bool is_lost = false;
    for (size_t i = 0; i < tokens.count; i++)
        is_lost |= tokens.ids[i] == tokenizer->vocabulary.unknown_id;
    if (strpbrk(text, "\t\n\r")) {
        AUTO(buffer_free) struct buffer decoded = {0};
        tokenizer_decode(tokenizer, &decoded, tokens.ids, tokens.count);
        is_lost |= !strstr(buffer_text(&decoded), text);
    }
    free(tokens.ids);
    return is_lost;
}

static bool is_lost_after(const struct tokenizer *tokenizer, int32_t before, int32_t point) {
    /* Threads that try the same character at once store the same answer. */
    unsigned char fate = atomic_load_explicit(&tokenizer->fates[point], memory_order_relaxed);
    if (fate == FATE_UNTRIED) {
        fate = is_lost_alone(tokenizer, spelling_of(&point, 1).text) ? FATE_LOST : FATE_KEPT;
        atomic_store_explicit(&tokenizer->fates[point], fate, memory_order_relaxed);
    }
    if (fate == FATE_KEPT) return false;
    /* An accent that is unknown alone may join the letter before it. */
    return utf8proc_category(point) != UTF8PROC_CATEGORY_MN ||
           is_lost_alone(tokenizer, spelling_of((int32_t[]){before, point}, 2).text);
}

static int compare_points(const void *left, const void *right) {
    return *(const int32_t *)left - *(const int32_t *)right;
}

void tokenizer_list_losses(const struct tokenizer *tokenizer, struct string_list *lost,
                           const char *text) {
    if (!tokenizer->segmenter) return; /* Every byte has a piece. */
    struct token_list points = {0};    /* Code points, with repeats. */
    while (*text) {
        const char *at = text;
        const struct added_token *added = tokenizer_seek_added(tokenizer, &text);
        for (int32_t before = ' ', point; at < text; before = point) {
            point = utf8_take(&at);
            if (is_lost_after(tokenizer, before, point)) token_list_append(&points, &point, 1);
        }
        if (added) text += added->size;
    }
    if (!points.ids) return;
    qsort(points.ids, points.count, sizeof *points.ids, compare_points);
    for (size_t i = 0; i < points.count; i++)
        if (i == 0 || points.ids[i] != points.ids[i - 1])
            string_list_add(lost, spelling_of(&points.ids[i], 1).text);
    free(points.ids);
}
