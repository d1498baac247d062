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
    const struct vocabulary *vocabulary;
    struct token_list *ids;
};

static void take_pieces(void *context, const int32_t *ids, size_t count) {
    const struct stretch *stretch = context;
    const int32_t stand_in_id = stretch->vocabulary->piece_count;
    size_t first = 0;
    while (stretch->joins_before && first < count && ids[first++] != stand_in_id) continue;
    if (stretch->joins_after && count > first) count--;
    if (first == count) return;
    int32_t *out = token_list_extend(stretch->ids, count - first);
    for (size_t i = first; i < count; i++)
        *out++ = ids[i] == stand_in_id ? stretch->vocabulary->unknown_id : ids[i];
}

static void encode_pieces(const struct segmenter *segmenter, struct stretch *stretch) {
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

static void encode_pairs(const struct bpe *bpe, const struct stretch *stretch) {
    AUTO(buffer_free) struct buffer text = {0};
    if (stretch->vocabulary->adds_prefix && stretch->text[0] != ' ') buffer_append(&text, " ", 1);
    buffer_append(&text, stretch->text, stretch->size);
    bpe_encode(bpe, stretch->ids, text.bytes, text.size);
}

static void encode_bytes(const struct stretch *stretch) {
    int32_t *out = token_list_extend(stretch->ids, stretch->size);
    for (size_t i = 0; i < stretch->size; i++)
        out[i] = (unsigned char)stretch->text[i] + FIRST_BYTE_ID;
}

static void encode_stretch(const struct tokenizer *tokenizer, struct stretch *stretch) {
    if (stretch->size == 0) return;
    if (tokenizer->segmenter)
        encode_pieces(tokenizer->segmenter, stretch);
    else if (tokenizer->bpe)
        encode_pairs(tokenizer->bpe, stretch);
    else
        encode_bytes(stretch);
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

/* Of tokens that share their first `depth` bytes, the first whose next is at least `byte`. */
static size_t first_from(const struct added_token *tokens, size_t first, size_t end, size_t depth,
                         int byte) {
    while (first < end) {
        const size_t middle = first + (end - first) / 2;
        if ((unsigned char)tokens[middle].text[depth] < byte)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

static const struct added_token *longest_at(const struct tokenizer *tokenizer, const char *text) {
    const struct added_token *tokens = tokenizer->added, *longest = NULL;
    const size_t *from = &tokenizer->added_from[(unsigned char)text[0]];
    for (size_t first = from[0], end = from[1], depth = 1; first < end; depth++) {
        if (tokens[first].size == depth) longest = &tokens[first];
        const int byte = (unsigned char)text[depth];
        if (!byte) break;
        first = first_from(tokens, first, end, depth, byte);
        end = first_from(tokens, first, end, depth, byte + 1);
    }
    return longest;
}

const struct added_token *tokenizer_seek_added(const struct tokenizer *tokenizer,
                                               const char **text) {
    const struct added_token *found = NULL;
    const char *at = *text;
    while (*at && !(found = longest_at(tokenizer, at))) at++;
    *text = at;
    return found;
}

void tokenizer_encode_bare(const struct tokenizer *tokenizer, struct token_list *ids,
                           const char *text) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    for (const struct token *before = NULL, *after;; before = after) {
        struct stretch stretch = {.text = text, .vocabulary = vocabulary, .ids = ids};
        const struct added_token *added = tokenizer_seek_added(tokenizer, &text);
        after = added ? &vocabulary->tokens[added->id] : NULL;
        stretch.size = (size_t)(text - stretch.text);
        stretch.joins_before = before && !vocabulary->is_legacy;
        stretch.joins_after = after && after->keeps_space;
        if (before && before->strips_after) strip_start(&stretch);
        if (after && after->strips_before) strip_end(&stretch);
        encode_stretch(tokenizer, &stretch);
        if (!added) return;
        *token_list_extend(ids, 1) = added->id;
        text += added->size;
    }
}

void tokenizer_encode(const struct tokenizer *tokenizer, struct token_list *ids, const char *text) {
    if (tokenizer->vocabulary.start_id >= 0)
        *token_list_extend(ids, 1) = tokenizer->vocabulary.start_id;
    tokenizer_encode_bare(tokenizer, ids, text);
    *token_list_extend(ids, 1) = tokenizer->vocabulary.end_id;
}
