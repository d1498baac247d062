/* vocabulary.h: all that defines a tokenizer, in one form whatever files it came from. */
#pragma once
#include "base/strings.h"

#include <jansson.h>
#include <stdint.h>

enum { VOCABULARY_LIMIT = 1 << 22 };

/* How SentencePiece spells a space. */
#define SPACE_MARK "▁"

/* Numbered as in a SentencePiece file. */
enum piece_kind {
    PIECE_NORMAL = 1,
    PIECE_UNKNOWN,
    PIECE_CONTROL,
    PIECE_USER_DEFINED,
    PIECE_UNUSED,
    PIECE_BYTE,
};

enum segmentation {
    SEGMENT_BYTES,
    SEGMENT_UNIGRAM,
    SEGMENT_OTHER, /* SentencePiece's others. */
    SEGMENT_BYTE_PAIRS,
};

struct token {
    char *text;
    float score;
    enum piece_kind kind;
    bool is_added;    /* It is cut out of the raw text before the rest is segmented. */
    bool is_special;  /* Decoding skips it. */
    bool keeps_space; /* A space before it becomes a piece, instead of being dropped. */
    bool strips_before, strips_after; /* It swallows the white space on that side. */
};

/* Two pieces that byte-pair encoding joins into a third. */
struct merge {
    int32_t left, right, joined;
};

struct vocabulary {
    enum segmentation segmentation;
    struct token *tokens; /* By id: the pieces, then the added tokens that are not pieces. */
    size_t capacity;
    int32_t count, piece_count;
    struct merge *merges; /* In the order in which they are applied. */
    size_t merge_count, merge_capacity;
    int32_t end_id, pad_id;
    int32_t unknown_id;     /* -1 for a byte-pair encoding that has none. */
    int32_t start_id;       /* Put before every text; -1 for none. */
    struct buffer charsmap; /* SentencePiece's compiled rules of normalization. */
    bool has_byte_fallback;
    bool adds_prefix, trims_spaces; /* A space before the text; runs of spaces made one. */
    bool is_legacy;                 /* Text after an added token always starts a new word. */
    int32_t max_length;             /* Only passed on to transformers. */
};

static inline bool vocabulary_uses_sentencepiece(const struct vocabulary *vocabulary) {
    return vocabulary->segmentation == SEGMENT_UNIGRAM || vocabulary->segmentation == SEGMENT_OTHER;
}

/* Appends a piece. All pieces come before the first added token. */
void vocabulary_add_piece(struct vocabulary *vocabulary, const char *text, size_t size, float score,
                          enum piece_kind kind);
/* Fills an empty vocabulary with ByT5's pieces: three special ones, then the 256 bytes. */
void vocabulary_add_bytes(struct vocabulary *vocabulary);
/* Makes `text` the added token `id`, or returns NULL if that id already has another text. Ids that
 * it passes over have a NULL text until they are added too. */
struct token *vocabulary_add_token(struct vocabulary *vocabulary, const char *text, int32_t id);
/* The id of `text`, or -1. It searches the whole table. */
int32_t vocabulary_find(const struct vocabulary *vocabulary, const char *text);
/* A new object that gives the ids of the first `count` tokens by their texts. */
json_t *vocabulary_index(const struct vocabulary *vocabulary, int32_t count);
void vocabulary_free(struct vocabulary *vocabulary);
