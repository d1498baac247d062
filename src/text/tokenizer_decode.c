/* Ids to text. */
#include "text/tokenizer_parts.h"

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

/* Byte pieces can spell anything. NUL goes too, because it would end the string. */
static void drop_invalid_bytes(struct buffer *text, size_t from) {
    size_t kept = from;
    for (size_t at = from; at < text->size;) {
        utf8proc_int32_t point;
        const utf8proc_ssize_t length =
            utf8proc_iterate((const utf8proc_uint8_t *)text->bytes + at,
                             (utf8proc_ssize_t)(text->size - at), &point);
        const size_t valid = length > 0 && point != 0 ? (size_t)length : 0;
        memmove(text->bytes + kept, text->bytes + at, valid);
        kept += valid;
        at += valid ? valid : 1;
    }
    text->size = kept;
    text->bytes[kept] = '\0';
}

void tokenizer_decode(const struct tokenizer *tokenizer, struct buffer *text, const int32_t *ids,
                      size_t count) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    const size_t start = text->size;
    bool drops_space = vocabulary->adds_prefix, has_bytes = false;
    for (size_t i = 0; i < count && ids[i] != vocabulary->end_id; i++) {
        if (ids[i] < 0 || ids[i] >= vocabulary->count) continue;
        const struct token *token = &vocabulary->tokens[ids[i]];
        if (token->is_special) continue;
        if (token->kind == PIECE_BYTE) { /* Spelt "<0x0A>". */
            buffer_append(text, &(unsigned char){(unsigned char)strtoul(token->text + 1, NULL, 16)},
                          1);
            has_bytes = true;
        } else {
            const bool skips = drops_space && string_starts_with(token->text, SPACE_MARK);
            append_with_spaces(text, token->text + (skips ? strlen(SPACE_MARK) : 0));
        }
        drops_space = false;
    }
    if (has_bytes) drop_invalid_bytes(text, start);
}
