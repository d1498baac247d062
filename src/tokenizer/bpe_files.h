/* bpe_files.h: the pieces and merges of a byte-level BPE, as its files hold them. */
#pragma once
#include "base/status.h"
#include "tokenizer/vocabulary.h"

#include <jansson.h>

/* Each fills an empty vocabulary. Free it on failure too. */

/* From the contents of vocab.json and merges.txt. */
status bpe_read_plain(struct vocabulary *vocabulary, json_t *pieces, const char *pieces_path,
                      const struct buffer *merges, const char *merges_path);
/* From a tokenizer.json whose model has merges. */
status bpe_read_whole(struct vocabulary *vocabulary, const json_t *root, const char *path);

/* A new object that gives each piece's id, and a new list of the merges, each as "a b". */
json_t *bpe_pieces_of(const struct vocabulary *vocabulary);
json_t *bpe_merges_of(const struct vocabulary *vocabulary);
/* Appends merges.txt. */
void bpe_write_merges(struct buffer *text, const struct vocabulary *vocabulary);
