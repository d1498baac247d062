/* json.h: tokenizer.json, the one-file form of Hugging Face's tokenizers library. */
#pragma once
#include "tokenizer/vocabulary.h"

#include <jansson.h>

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
