/* parts.h: the inside of a tokenizer, for the files that implement tokenizer.h. */
#pragma once
#include "tokenizer/bpe.h"
#include "tokenizer/folder.h"
#include "tokenizer/segmenter.h"

#include <stdatomic.h>

/* SentencePiece treats each end of its input as the end of a word. Where the text really goes on,
 * this noncharacter (U+FDD0) stands in for the added token next to it, as a piece of its own. */
#define STAND_IN "\xEF\xB7\x90"

struct added_token {
    const char *text;
    size_t size;
    int32_t id;
};

struct tokenizer {
    struct vocabulary vocabulary;
    struct segmenter *segmenter; /* Only for a SentencePiece model. */
    struct bpe *bpe;             /* Only for a byte-pair encoding. */
    struct added_token *added;   /* In the order of strcmp. */
    size_t added_from[257];      /* Where those with each first byte start. */
    int32_t *sentinels, sentinel_count;
    atomic_uchar *fates; /* By code point: whether it survives encoding, once that is known. */
    struct tokenizer_file files[TOKENIZER_MOST_FILES];
    size_t file_count;
};

/* Moves `*text` to the leftmost added token and returns the longest there; NULL at the end. */
const struct added_token *tokenizer_seek_added(const struct tokenizer *tokenizer,
                                               const char **text);
