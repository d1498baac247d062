/* Text to ids: added tokens are cut out first, and what lies between them is segmented. */
#include "base/memory.h"
#include "text/tokenizer_parts.h"

#include <string.h>

enum { FIRST_BYTE_ID = 3 };

/* The text between two added tokens. */
struct stretch {
    const char *text;
    size_t size;
    bool joins_before, joins_after; /* Spaces at that end count as they do inside a text. */
    const struct vocabulary *vocabulary;
    struct token_list *ids;
};

static int32_t *extend(struct token_list *list, size_t more) {
    list->ids = memory_reserve(list->ids, &list->capacity, list->count + more, sizeof(int32_t));
    list->count += more;
    return list->ids + list->count - more;
}

static void take_pieces(void *context, const int32_t *ids, size_t count) {
    const struct stretch *stretch = context;
    const int32_t stand_in_id = stretch->vocabulary->piece_count;
    size_t first = 0;
    while (stretch->joins_before && first < count && ids[first++] != stand_in_id) continue;
    if (stretch->joins_after && count > first) count--;
    if (first == count) return;
    int32_t *out = extend(stretch->ids, count - first);
    for (size_t i = first; i < count; i++)
        *out++ = ids[i] == stand_in_id ? stretch->vocabulary->unknown_id : ids[i];
}

static void encode_stretch(const struct tokenizer *tokenizer, struct stretch *stretch) {
    if (stretch->size == 0) return;
    if (!tokenizer->segmenter) {
        int32_t *out = extend(stretch->ids, stretch->size);
        for (size_t i = 0; i < stretch->size; i++)
            out[i] = (unsigned char)stretch->text[i] + FIRST_BYTE_ID;
    } else if (!stretch->joins_before && !stretch->joins_after) {
        segmenter_run(tokenizer->segmenter, stretch->text, stretch->size, take_pieces, stretch);
    } else {
        struct buffer framed = {0};
        if (stretch->joins_before) buffer_append(&framed, STAND_IN, strlen(STAND_IN));
        buffer_append(&framed, stretch->text, stretch->size);
        if (stretch->joins_after) buffer_append(&framed, STAND_IN, strlen(STAND_IN));
        segmenter_run(tokenizer->segmenter, framed.bytes, framed.size, take_pieces, stretch);
        buffer_free(&framed);
    }
}

const struct added_token *tokenizer_seek_added(const struct tokenizer *tokenizer,
                                               const char **text) {
    for (; **text; ++*text) {
        const size_t *from = &tokenizer->added_from[(unsigned char)**text];
        for (size_t i = from[0]; i < from[1]; i++)
            if (strncmp(*text, tokenizer->added[i].text, tokenizer->added[i].size) == 0)
                return &tokenizer->added[i];
    }
    return NULL;
}

void tokenizer_encode_bare(const struct tokenizer *tokenizer, struct token_list *ids,
                           const char *text) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    struct stretch stretch = {.vocabulary = vocabulary, .ids = ids};
    for (;;) {
        stretch.text = text;
        const struct added_token *added = tokenizer_seek_added(tokenizer, &text);
        stretch.size = (size_t)(text - stretch.text);
        stretch.joins_after = added && vocabulary->tokens[added->id].keeps_space;
        encode_stretch(tokenizer, &stretch);
        if (!added) return;
        *extend(ids, 1) = added->id;
        text += added->size;
        stretch.joins_before = !vocabulary->is_legacy;
    }
}

void tokenizer_encode(const struct tokenizer *tokenizer, struct token_list *ids, const char *text) {
    if (tokenizer->vocabulary.start_id >= 0) *extend(ids, 1) = tokenizer->vocabulary.start_id;
    tokenizer_encode_bare(tokenizer, ids, text);
    *extend(ids, 1) = tokenizer->vocabulary.end_id;
}
