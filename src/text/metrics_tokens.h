/* metrics_tokens.h: cuts texts into tokens as each metric defines them, and counts n-grams. */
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

/* A bag is sorted tokens, each as often as it occurs. This is the bag of all n-grams. */
struct tokens bag_of_ngrams(const struct tokens *tokens, size_t order);
/* The size of the intersection. */
size_t bag_overlap(const struct tokens *a, const struct tokens *b);
/* Raises each count in `bag` to that in `other`. */
void bag_unite(struct tokens *bag, const struct tokens *other);
/* The n-grams that two texts share, each counted at most as often as either has it. */
size_t shared_ngrams(const struct tokens *a, const struct tokens *b, size_t order);

static inline size_t ngram_count(const struct tokens *tokens, size_t order) {
    return tokens->count < order ? 0 : tokens->count - order + 1;
}
