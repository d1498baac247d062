/* reader.h: what the two halves of reading a folder share: its pieces, and its added tokens. */
#pragma once
#include "base/model_json.h"
#include "tokenizer/parts.h"

enum { SPIECE, CONFIG, WHOLE, ADDED, SPECIAL, PIECES, MERGES, LLAMA_SPIECE, WORD_PIECES };

/* The "tokenizer_class" of transformers, which brings rules that no file spells out. */
enum tokenizer_class {
    CLASS_UNNAMED,
    CLASS_T5,
    CLASS_BYT5,
    CLASS_GENERIC,
    CLASS_LLAMA,
    CLASS_GEMMA,
    CLASS_GPT2,
    CLASS_ROBERTA,
    CLASS_BERT,
    CLASS_OTHER
};

struct reader {
    struct vocabulary *vocabulary;
    const char *label;
    bool is_stored; /* The files are as t5mpi wrote them, and must keep their ids for ever. */
    enum tokenizer_class class;
    const struct buffer *contents[TOKENIZER_FILE_NAME_COUNT]; /* NULL for a missing file. */
    char *paths[TOKENIZER_FILE_NAME_COUNT];
    json_t *documents[TOKENIZER_FILE_NAME_COUNT]; /* Of the JSON files among them. */
    json_t *ids;                                  /* Of the added tokens so far, by text. */
    json_t *described;                            /* Has the text of each whose flags are known. */
};

static inline json_t *reader_option(const struct reader *reader, const char *key) {
    return json_object_get(reader->documents[CONFIG], key);
}

/* A token is named by its text, or by an object that holds it. */
static inline const char *reader_text_of(const json_t *token) {
    return json_is_string(token) ? json_string_value(token) : model_json_text(token, "content");
}

/* What the files name for a role such as "eos_token", or NULL. As in transformers, the map of
 * special tokens comes first, unless the configuration lists the added tokens. */
static inline const json_t *reader_role(const struct reader *reader, const char *key) {
    const json_t *configured = reader_option(reader, key),
                 *mapped = json_object_get(reader->documents[SPECIAL], key);
    const bool is_configured = reader_text_of(configured)[0], is_mapped = reader_text_of(mapped)[0];
    if (is_configured && (!is_mapped || reader_option(reader, "added_tokens_decoder")))
        return configured;
    return is_mapped ? mapped : NULL;
}

/* read_pieces.c: fills in the pieces and the rules, and `model` if SentencePiece is to apply them.
 */
status reader_read_pieces(struct reader *reader, struct buffer *model);
/* read_tokens.c: then the added tokens, and those with a role. */
status reader_read_tokens(struct reader *reader);
