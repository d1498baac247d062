/* spiece.h: the file format of SentencePiece, a protocol buffer whose classes the library keeps to
 * itself. */
#pragma once
#include "tokenizer/vocabulary.h"

/* Fills an empty vocabulary with the pieces and rules of `model`. Free it on failure too. */
status spiece_read(struct vocabulary *vocabulary, const struct buffer *model, const char *label);
/* Whether normalizing could change `text`, its spaces included, where it stands in a longer one. */
bool spiece_may_change(const struct vocabulary *vocabulary, const char *text);
/* Appends a unigram model with the vocabulary's pieces and rules. */
void spiece_write(struct buffer *model, const struct vocabulary *vocabulary);
/* Gives a serialized model one more piece, whose id follows the others'. */
void spiece_append_piece(struct buffer *model, const struct token *piece);
