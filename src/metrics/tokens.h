/* tokens.h: cuts texts into tokens as each metric defines them. */
#pragma once
#include "base/strings.h"

#include <stdint.h>

/* Words or n-grams as 64-bit hashes, or characters as code points. Zeroed, it is empty. */
struct tokens {
    uint64_t *items;
    size_t count, capacity;
};

enum tokenization {
    TOKENS_13A,
    TOKENS_INTL,
    TOKENS_CHARACTERS, /* Without white space. */
    TOKENS_ROUGE,
    TOKENS_ROUGE_SENTENCES, /* With a SENTENCE_END wherever a sentence ends. */
    TOKENS_SQUAD,
};
enum { SENTENCE_END = 0 };

/* The compiled rules of all tokenizations. */
struct splitter;
struct splitter *splitter_create(void);
void splitter_destroy(struct splitter *splitter);
struct tokens splitter_split(const struct splitter *splitter, enum tokenization how,
                             const char *text);

void tokens_add(struct tokens *tokens, uint64_t token);
void tokens_free(struct tokens *tokens);
