/* parts.h: what the files of this folder share, each section using only those above it. */
#pragma once
#include "tokenizer/segmenter.h"
#include "tokenizer/steps.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/trie.h"

#include <jansson.h>
#include <stdatomic.h>

/* ---- vocabulary.c: all that defines a tokenizer, in one form whatever its files were ---- */

enum { VOCABULARY_LIMIT = 1 << 22, GEMMA_START_ID = 2 };

/* How SentencePiece spells a space. */
#define SPACE_MARK "▁"
#define REPLACEMENT_CHARACTER "\uFFFD"
/* SentencePiece treats each end of its input as the end of a word. Where the text really goes on,
 * this noncharacter (U+FDD0) stands in for the added token next to it, as a piece of its own. In
 * decoding, it stands for the space before an added word. */
#define STAND_IN "\xEF\xB7\x90"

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
    SEGMENT_OTHER,    /* SentencePiece's others. */
    SEGMENT_PIPELINE, /* The steps and the model of a tokenizer.json. */
};

enum model_type { MODEL_UNIGRAM, MODEL_BPE, MODEL_WORD_PIECE, MODEL_WORD_LEVEL, MODEL_OTHER };

struct token {
    char *text;
    float score;
    enum piece_kind kind;
    bool is_added;   /* It is cut out of the raw text before the rest is segmented. */
    bool is_special; /* Decoding skips it. */
    /* It is looked for after normalizing, so a space before it is not trimmed but becomes a piece.
     */
    bool is_normalized;
    bool is_single_word;              /* It counts only where no letter or digit touches it. */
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
    int32_t end_id, pad_id;
    int32_t unknown_id; /* -1 for a byte-pair encoding that has none. */
    int32_t start_id;   /* Put before every text; -1 for none. */
    /* Gemma's. Its start token is the decoder's too, so a target has none. */
    bool is_gemma;
    bool omits_source_end; /* Only a target gets the end token. */
    bool has_byte_fallback;
    bool repeats_end;   /* A text that spells the end token last gets a second one. */
    bool cleans_up;     /* Decoding drops the spaces before punctuation. */
    int32_t max_length; /* These two are only passed on to transformers. */
    json_t *chat_template;

    /* Of a SentencePiece model. */
    struct buffer charsmap;         /* Its compiled rules of normalization. */
    bool adds_prefix, trims_spaces; /* A space before the text; runs of spaces made one. */
    bool is_legacy;                 /* Text after an added token always starts a new word. */
    bool restores_spaces;           /* Before added words, as transformers 4 does in decoding. */
    const char *odd_option;         /* One of its training that no tokenizer.json can say. */

    /* Of a pipeline. */
    json_t *rules; /* Its "normalizer", "pre_tokenizer", "model" and "decoder". */
    enum model_type model_type;
    struct merge *merges; /* In the order in which they are applied. */
    size_t merge_count;
    bool spells_bytes; /* As GPT-2 does. */
};

static inline bool vocabulary_is_bpe(const struct vocabulary *vocabulary) {
    return vocabulary->segmentation == SEGMENT_OTHER || vocabulary->model_type == MODEL_BPE;
}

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
/* Whether a piece has a space after its start, so that text cannot be cut into words first. */
bool vocabulary_joins_words(const struct vocabulary *vocabulary);
void vocabulary_free(struct vocabulary *vocabulary);

/* ---- bytes.c ---- */

/* The bytes of the character of valid UTF-8 that starts with `first`. */
static inline size_t utf8_size(char first) {
    const unsigned char byte = (unsigned char)first;
    return byte < 0xc0 ? 1 : byte < 0xe0 ? 2 : byte < 0xf0 ? 3 : 4;
}

/* Appends each byte as one printable character, as the pieces of GPT-2 and CodeT5 spell it. */
void bytes_spell(struct buffer *piece, const char *bytes, size_t size);
/* Appends the bytes that such a piece spells. One with other characters stands for its own text. */
void bytes_read(struct buffer *bytes, const char *piece);
/* The byte of a piece such as "<0x0A>", or -1. */
int bytes_of_piece(const char *piece);
/* Appends what is UTF-8, and `replacement` for the rest. NUL would end the text, and is dropped. */
void bytes_to_text(struct buffer *text, const char *bytes, size_t count, const char *replacement);

/* ---- charsmap.c: SentencePiece's compiled rules of normalization. Empty, it has none ---- */

/* Whether every offset is in bounds, which neither the library nor the functions below check. */
bool charsmap_is_sound(const struct buffer *charsmap);
/* What the shortest rule with which `text` starts gives, or NULL. */
const char *charsmap_find(const struct buffer *charsmap, const char *text, size_t size);
/* Appends the text as the tokenizers library normalizes it: a grapheme at a time. */
void charsmap_apply(const struct buffer *charsmap, struct buffer *out, const char *text,
                    size_t size);
/* From and to a "Precompiled" normalizer. False for one that is damaged. */
bool charsmap_from_json(struct buffer *charsmap, const json_t *step);
json_t *charsmap_to_json(const struct buffer *charsmap);

/* ---- spiece.c: SentencePiece's file, a protocol buffer whose classes the library hides ---- */

/* Fills an empty vocabulary with the pieces and rules of `model`. Free it on failure too. */
status spiece_read(struct vocabulary *vocabulary, const struct buffer *model, const char *label);
/* Whether normalizing could change `text`, its spaces included, where it stands in a longer one. */
bool spiece_may_change(const struct vocabulary *vocabulary, const char *text);
/* Whether a token is an added word whose space before it is lost in encoding, and is put back. */
bool spiece_restores_space(const struct vocabulary *vocabulary, int32_t id);
/* Appends a unigram model with the vocabulary's pieces and rules. */
void spiece_write(struct buffer *model, const struct vocabulary *vocabulary);
/* Gives a serialized model one more piece, whose id follows the others'. */
void spiece_append_piece(struct buffer *model, const struct token *piece);

/* ---- model_files.c: the "model" of a tokenizer.json, and the plain files that stand for one ----
 */

enum model_type model_type_of(const json_t *model);
/* Gives an empty vocabulary its pieces and merges. Free it on failure too. */
status model_read(struct vocabulary *vocabulary, const json_t *model);
/* Each makes a new "model": of vocab.json and merges.txt, and of vocab.txt. */
status model_of_merges(json_t **model, json_t *pieces, const char *pieces_path,
                       const struct buffer *merges, const char *merges_path);
status model_of_word_pieces(json_t **model, const struct buffer *file, const char *path,
                            const char *unknown);
/* Appends merges.txt. */
void model_write_merges(struct buffer *text, const struct vocabulary *vocabulary);

/* ---- bpe.c and words.c: such a model at work. The vocabulary's merges must outlive it ---- */

struct bpe *bpe_create(const struct vocabulary *vocabulary);
/* Accepts NULL. */
void bpe_destroy(struct bpe *bpe);
/* Merges the ids of a word's characters in place, and returns how many are left. */
size_t bpe_merge(const struct bpe *bpe, int32_t *ids, size_t size);

struct word_model *word_model_create(const struct vocabulary *vocabulary);
/* Accepts NULL. */
void word_model_destroy(struct word_model *model);
/* Appends the ids of a word of valid UTF-8. Safe to call from several threads. */
void word_model_encode(const struct word_model *model, struct token_list *ids, const char *word,
                       size_t size);

/* ---- json.c: new values for tokenizer.json, the file of Hugging Face's tokenizers library ---- */

/* The whole document, for any vocabulary but one of bytes. */
json_t *tokenizer_json_of(const struct vocabulary *vocabulary);
/* The parts that do what a SentencePiece model does. Unless the decoder `marks_words`, its caller
 * puts STAND_IN before each token that gets its space back. */
json_t *tokenizer_json_normalizer(const struct vocabulary *vocabulary);
json_t *tokenizer_json_model(const struct vocabulary *vocabulary);
json_t *tokenizer_json_decoder(const struct vocabulary *vocabulary, bool marks_words);
const char *tokenizer_json_scheme(const struct vocabulary *vocabulary);
/* Single steps. The Strip takes the white space at the end. */
json_t *tokenizer_json_replace(const char *expression, const char *content);
json_t *tokenizer_json_strip(void);
json_t *tokenizer_json_metaspace(const char *scheme, bool splits);
/* A new object that describes an added token, without its id. */
json_t *tokenizer_json_of_token(const struct token *token);

/* ---- read.c and write.c: a vocabulary and its files in a Hugging Face folder ---- */

enum { TOKENIZER_MOST_FILES = 4 };

/* Keys of tokenizer_config.json. Only t5mpi knows the second, which early checkpoints lack. */
#define KEY_CLEANS_UP_BPE "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"
#define KEY_SINGLE_END "t5mpi_single_end"

/* Fills an empty vocabulary, and `model` with its SentencePiece model if it has one.
 * Free both on failure too. `label` is the folder, or the file if there is only the model. */
status tokenizer_folder_read(struct vocabulary *vocabulary, struct buffer *model,
                             const struct tokenizer_file *files, size_t count, const char *label,
                             bool is_stored);
/* Fills in zeroed `files` that transformers 4 and 5 load to the same ids; returns their number. */
size_t tokenizer_folder_write(struct tokenizer_file files[TOKENIZER_MOST_FILES],
                              const struct vocabulary *vocabulary, const struct buffer *model);

/* ---- The inside of a tokenizer ---- */

struct tokenizer {
    struct vocabulary vocabulary;
    struct trie added;           /* Those that are looked for in the text as it is written. */
    struct segmenter *segmenter; /* Only for a SentencePiece model. */

    /* Only for a pipeline. */
    struct steps normalizer, pre_tokenizer;
    struct trie normalized_added;
    struct word_model *words;

    struct steps decoder;
    int32_t *sentinels, sentinel_count;
    atomic_uchar *fates; /* By code point: whether it survives encoding, once that is known. */
    struct tokenizer_file files[TOKENIZER_MOST_FILES];
    size_t file_count;
};

/* Moves `*at` to the leftmost added token of `table`, and returns the longest there; or to the end,
 * and returns NULL. `*at` lies in `text`. */
const struct trie_entry *tokenizer_seek_added(const struct tokenizer *tokenizer,
                                              const struct trie *table, const char *text,
                                              const char **at);
/* Decodes without the clean-up of spaces. */
void tokenizer_decode_plainly(const struct tokenizer *tokenizer, struct buffer *text,
                              const int32_t *ids, size_t count);
