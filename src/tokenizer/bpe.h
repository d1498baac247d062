/* bpe.h: byte-level byte-pair encoding, as in GPT-2, RoBERTa and CodeT5. */
#pragma once
#include "tokenizer/tokenizer.h"
#include "tokenizer/vocabulary.h"

struct bpe;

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
