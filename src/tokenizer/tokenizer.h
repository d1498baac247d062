/* tokenizer.h: text to token ids and back. */
#pragma once
#include "base/memory.h"
#include "base/status.h"
#include "base/strings.h"

#include <stdint.h>

struct tokenizer;

/* A growing array of ids; zeroed, it is empty. Release `ids` with free. */
struct token_list {
    int32_t *ids;
    size_t count, capacity;
};

/* Lengthens the list, and returns the first of the new elements. */
static inline int32_t *token_list_extend(struct token_list *list, size_t more) {
    list->ids = memory_reserve(list->ids, &list->capacity, list->count + more, sizeof(int32_t));
    list->count += more;
    return list->ids + list->count - more;
}

static inline void token_list_append(struct token_list *list, const int32_t *ids, size_t count) {
    int32_t *added = token_list_extend(list, count);
    for (size_t i = 0; i < count; i++) added[i] = ids[i];
}

/* One of the files that stand for a tokenizer in a Hugging Face folder. */
struct tokenizer_file {
    char name[64];
    struct buffer contents;
};

/* Every file of a folder that has a say in its tokenizer. */
enum { TOKENIZER_FILE_NAME_COUNT = 7 };
extern const char *const tokenizer_file_names[TOKENIZER_FILE_NAME_COUNT];

/* Opens a SentencePiece file, a tokenizer.json, a Hugging Face folder, or "bytes". */
status tokenizer_open(struct tokenizer **out, const char *path);
/* Rebuilds a tokenizer from copies of what tokenizer_files gave; `label` is for messages. */
status tokenizer_from_files(struct tokenizer **out, const struct tokenizer_file *files,
                            size_t count, const char *label);
/* Replaces the tokenizer by one that also has these tokens, or by NULL on failure. New ones take
 * the next ids, and turn `legacy` off. Those that it has already change nothing. */
status tokenizer_add_tokens(struct tokenizer **tokenizer, const struct string_list *texts);
/* Accepts NULL. */
void tokenizer_close(struct tokenizer *tokenizer);
/* The files that an export and a checkpoint carry. They belong to the tokenizer. */
const struct tokenizer_file *tokenizer_files(const struct tokenizer *tokenizer, size_t *count);
/* Equal for tokenizers that give the same ids, wherever they were read from. */
uint64_t tokenizer_fingerprint(const struct tokenizer *tokenizer);

/* The number of ids, sentinels and added tokens included. */
int32_t tokenizer_size(const struct tokenizer *tokenizer);
int32_t tokenizer_end_id(const struct tokenizer *tokenizer);
/* -1 if there is none. */
int32_t tokenizer_unknown_id(const struct tokenizer *tokenizer);
/* Appends any start token, the ids of `text` and the end token. Safe from several threads. */
void tokenizer_encode(const struct tokenizer *tokenizer, struct token_list *ids, const char *text);
/* Appends valid UTF-8. Stops at the end token and skips special ids, as transformers does. */
void tokenizer_decode(const struct tokenizer *tokenizer, struct buffer *text, const int32_t *ids,
                      size_t count);

/* Appends the ids of `text` alone, with no start or end token. Safe from several threads. */
void tokenizer_encode_bare(const struct tokenizer *tokenizer, struct token_list *ids,
                           const char *text);
/* The token that tokenizer_encode puts before a text, or -1 if it puts none. */
int32_t tokenizer_start_id(const struct tokenizer *tokenizer);
/* Pretraining's sentinels, of which number 0 marks a row's first span. */
int32_t tokenizer_sentinel_count(const struct tokenizer *tokenizer);
int32_t tokenizer_sentinel_id(const struct tokenizer *tokenizer, int32_t number);
/* Appends each distinct character of `text` that does not survive encoding: those that become the
 * unknown token, and line breaks and tabs that become spaces. Safe to call from several threads. */
void tokenizer_list_losses(const struct tokenizer *tokenizer, struct string_list *lost,
                           const char *text);
