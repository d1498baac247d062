/* parts.h: what the files of this folder share, each section using only those above it. */
#pragma once
#include "tokenizer/segmenter.h"
#include "tokenizer/tokenizer.h"

#include <jansson.h>
#include <stdatomic.h>

/* ---- vocabulary.c: all that defines a tokenizer, in one form whatever its files were ---- */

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

/* ---- spiece.c: SentencePiece's file, a protocol buffer whose classes the library hides ---- */

/* Fills an empty vocabulary with the pieces and rules of `model`. Free it on failure too. */
status spiece_read(struct vocabulary *vocabulary, const struct buffer *model, const char *label);
/* Whether normalizing could change `text`, its spaces included, where it stands in a longer one. */
bool spiece_may_change(const struct vocabulary *vocabulary, const char *text);
/* Appends a unigram model with the vocabulary's pieces and rules. */
void spiece_write(struct buffer *model, const struct vocabulary *vocabulary);
/* Gives a serialized model one more piece, whose id follows the others'. */
void spiece_append_piece(struct buffer *model, const struct token *piece);

/* ---- bpe.c: byte-level byte-pair encoding, as in GPT-2, RoBERTa and CodeT5 ---- */

/* Pieces spell each byte as one printable character. This is that of `byte`, in UTF-8. */
struct short_text bpe_spelling(unsigned char byte);
/* Appends the bytes that a piece spells. One with other characters stands for its own text. */
void bpe_append_bytes(struct buffer *bytes, const char *piece);
/* The vocabulary must have a piece for each byte, and outlive the result. */
struct bpe *bpe_create(const struct vocabulary *vocabulary);
/* Accepts NULL. */
void bpe_destroy(struct bpe *bpe);
/* Appends the ids of `text`. Safe to call from several threads. */
void bpe_encode(const struct bpe *bpe, struct token_list *ids, const char *text, size_t size);

/* ---- bpe_files.c: the pieces and merges of a byte-level BPE, as its files hold them ---- */

/* Fills an empty vocabulary from vocab.json and merges.txt. Free it on failure too. */
status bpe_read_plain(struct vocabulary *vocabulary, json_t *pieces, const char *pieces_path,
                      const struct buffer *merges, const char *merges_path);
/* The same from a tokenizer.json whose model has merges. */
status bpe_read_whole(struct vocabulary *vocabulary, const json_t *root, const char *path);

/* A new object that gives each piece's id, and a new list of the merges, each as "a b". */
json_t *bpe_pieces_of(const struct vocabulary *vocabulary);
json_t *bpe_merges_of(const struct vocabulary *vocabulary);
/* Appends merges.txt. */
void bpe_write_merges(struct buffer *text, const struct vocabulary *vocabulary);

/* ---- json.c: tokenizer.json, the one-file form of Hugging Face's tokenizers library ---- */

/* Appends the SentencePiece model that segments as the file's Unigram model does. */
status tokenizer_json_to_spiece(struct buffer *model, const json_t *root, const char *label);
/* A new document for a unigram or byte-pair vocabulary. */
json_t *tokenizer_json_of(const struct vocabulary *vocabulary);
/* The token that the file puts before each text, or "". */
const char *tokenizer_json_start_token(const json_t *root);
/* Whether the file's Metaspace step puts no space before a text. `root` may be NULL. */
bool tokenizer_json_omits_prefix(const json_t *root);
/* A new object that describes an added token, without its id. */
json_t *tokenizer_json_of_token(const struct token *token);

/* ---- read.c and write.c: a vocabulary and its files in a Hugging Face folder ---- */

enum { TOKENIZER_MOST_FILES = 4 };

/* Fills an empty vocabulary, and `model` with its SentencePiece model if it has one.
 * Free both on failure too. `label` is the folder, or the file if there is only the model. */
status tokenizer_folder_read(struct vocabulary *vocabulary, struct buffer *model,
                             const struct tokenizer_file *files, size_t count, const char *label);
/* Fills in zeroed `files` that transformers 4 and 5 load to the same ids; returns their number. */
size_t tokenizer_folder_write(struct tokenizer_file files[TOKENIZER_MOST_FILES],
                              const struct vocabulary *vocabulary, const struct buffer *model);

/* ---- The inside of a tokenizer ---- */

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
