/* Ids to text. */
#include "tokenizer/parts.h"

#include "base/auto.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

static void append_with_spaces(struct buffer *text, const char *piece) {
    for (const char *mark; (mark = strstr(piece, SPACE_MARK)); piece = mark + strlen(SPACE_MARK)) {
        buffer_append(text, piece, (size_t)(mark - piece));
        buffer_append(text, " ", 1);
    }
    buffer_append(text, piece, strlen(piece));
}

/* How many of the bytes at `text`, which are no character, could still have begun one. */
static size_t broken_size(const char *text, size_t available) {
    size_t size = 1;
    for (; size < 3 && size < available; size++) {
        utf8proc_uint8_t completed[4] = {0x80, 0x80, 0x80, 0x80};
        utf8proc_int32_t point;
        memcpy(completed, text, size + 1);
        if (utf8proc_iterate(completed, sizeof completed, &point) < 0) break;
    }
    return size;
}

/* Bytes can spell anything. NUL is dropped, because it would end the string. */
static void append_as_utf8(struct buffer *text, const struct buffer *bytes,
                           const char *replacement) {
    for (size_t at = 0, size; at < bytes->size; at += size) {
        const char *start = bytes->bytes + at;
        utf8proc_int32_t point;
        const utf8proc_ssize_t length = utf8proc_iterate(
            (const utf8proc_uint8_t *)start, (utf8proc_ssize_t)(bytes->size - at), &point);
        size = length < 0 ? broken_size(start, bytes->size - at) : (size_t)length;
        if (length < 0)
            buffer_append(text, replacement, strlen(replacement));
        else if (point != 0)
            buffer_append(text, start, size);
    }
}

static void append_token(struct buffer *bytes, const struct vocabulary *vocabulary, int32_t id,
                         bool is_first) {
    const struct token *token = &vocabulary->tokens[id];
    if (token->kind == PIECE_BYTE) { /* Spelt "<0x0A>". */
        buffer_append(bytes, &(unsigned char){(unsigned char)strtoul(token->text + 1, NULL, 16)},
                      1);
    } else if (vocabulary_uses_sentencepiece(vocabulary)) {
        const bool skips =
            is_first && vocabulary->adds_prefix && string_starts_with(token->text, SPACE_MARK);
        append_with_spaces(bytes, token->text + (skips ? strlen(SPACE_MARK) : 0));
    } else if (id < vocabulary->piece_count) {
        bpe_append_bytes(bytes, token->text);
    } else {
        buffer_append(bytes, token->text, strlen(token->text));
    }
}

void tokenizer_decode(const struct tokenizer *tokenizer, struct buffer *text, const int32_t *ids,
                      size_t count) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    AUTO(buffer_free) struct buffer bytes = {0};
    bool is_first = true;
    for (size_t i = 0; i < count && ids[i] != vocabulary->end_id; i++) {
        if (ids[i] < 0 || ids[i] >= vocabulary->count || vocabulary->tokens[ids[i]].is_special)
            continue;
        append_token(&bytes, vocabulary, ids[i], is_first);
        is_first = false;
    }
    append_as_utf8(text, &bytes, tokenizer->bpe ? "\uFFFD" : ""); /* Each as transformers does. */
}
