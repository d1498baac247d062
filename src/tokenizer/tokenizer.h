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
enum { TOKENIZER_FILE_NAME_COUNT = 9 };
extern const char *const tokenizer_file_names[TOKENIZER_FILE_NAME_COUNT];

/* Opens a SentencePiece file, a tokenizer.json or vocab.txt, a Hugging Face folder, or "bytes". */
status tokenizer_open(struct tokenizer **out, const char *path);
/* Rebuilds a tokenizer from copies of what tokenizer_files gave; `label` is for messages. */
status tokenizer_from_files(struct tokenizer **out, const struct tokenizer_file *files,
                            size_t count, const char *label);
/* Replaces the tokenizer by one that also has these tokens, or by NULL on failure. New ones take
 * the next ids, and turn `legacy` off. Those that it has already change nothing. */
status tokenizer_add_tokens(struct tokenizer **tokenizer, const struct string_list *texts);
/* Makes decoding write these tokens, and every sentinel if one is among them, where it skipped them
 * as special; and with `keeps_spaces`, ends the clean-up of spaces. No text changes its ids. */
void tokenizer_keep_in_text(struct tokenizer *tokenizer, const struct token_list *markers,
                            bool keeps_spaces);
/* Accepts NULL. */
void tokenizer_close(struct tokenizer *tokenizer);
/* The files that an export and a checkpoint carry. They belong to the tokenizer. */
const struct tokenizer_file *tokenizer_files(const struct tokenizer *tokenizer, size_t *count);
/* Whether release 0.1 gets the same ids from those files. */
bool tokenizer_suits_release_0_1(const struct tokenizer *tokenizer);
/* Equal for tokenizers that give the same ids, wherever they were read from. */
uint64_t tokenizer_fingerprint(const struct tokenizer *tokenizer);
/* Whether every id that both have stands for the same token. One may have more added tokens. */
bool tokenizer_shares_ids(const struct tokenizer *a, const struct tokenizer *b);

/* The number of ids, sentinels and added tokens included. */
int32_t tokenizer_size(const struct tokenizer *tokenizer);
/* The token of an id, as the vocabulary spells it. */
const char *tokenizer_token(const struct tokenizer *tokenizer, int32_t id);
int32_t tokenizer_end_id(const struct tokenizer *tokenizer);
int32_t tokenizer_pad_id(const struct tokenizer *tokenizer);
/* -1 if there is none. */
int32_t tokenizer_unknown_id(const struct tokenizer *tokenizer);
/* These append any start token, the ids of `text` and the end token, which `text` may spell itself.
 * With Gemma's tokenizer, a target has no start token, and a source may have no end token. Safe to
 * call from several threads. */
void tokenizer_encode(const struct tokenizer *tokenizer, struct token_list *ids, const char *text);
void tokenizer_encode_target(const struct tokenizer *tokenizer, struct token_list *ids,
                             const char *text);
/* Like tokenizer_encode, with the ids of `prefix` after Gemma's start token, or before another. */
void tokenizer_encode_prefixed(const struct tokenizer *tokenizer, struct token_list *ids,
                               const struct token_list *prefix, const char *text);
/* Appends what that puts before the text. */
void tokenizer_begin_source(const struct tokenizer *tokenizer, struct token_list *ids,
                            const struct token_list *prefix);
bool tokenizer_ends_sources(const struct tokenizer *tokenizer);
/* Appends valid UTF-8. Stops at the end token and skips special ids, as transformers does. */
void tokenizer_decode(const struct tokenizer *tokenizer, struct buffer *text, const int32_t *ids,
                      size_t count);

/* Appends the ids of `text` alone, with no start or end token. Safe from several threads. */
void tokenizer_encode_bare(const struct tokenizer *tokenizer, struct token_list *ids,
                           const char *text);
/* The token that goes before a target; -1 for none. */
int32_t tokenizer_target_start_id(const struct tokenizer *tokenizer);
/* The first input of a new model's decoder. */
int32_t tokenizer_decoder_start_id(const struct tokenizer *tokenizer);
/* The bytes of `text` before the end token that it may spell last, and the white space around that.
 */
size_t tokenizer_size_before_end(const struct tokenizer *tokenizer, const char *text);
/* Whether an id is an added token with no role, such as a sentinel. */
bool tokenizer_is_marker(const struct tokenizer *tokenizer, int32_t id);
/* Whether transformers' clean_up_tokenization_spaces would take a space out of `text`. */
bool tokenizer_clean_up_would_change(const char *text);
/* Pretraining's sentinels, of which number 0 marks a row's first span. */
int32_t tokenizer_sentinel_count(const struct tokenizer *tokenizer);
int32_t tokenizer_sentinel_id(const struct tokenizer *tokenizer, int32_t number);

/* ---- What does not survive encoding. All are safe to call from several threads ---- */

/* The loss of the spaces at the start of a line is listed as this text. */
#define TOKENIZER_INDENT "  "

/* Appends each distinct character of `text` that decoding does not give back: those that become the
 * unknown token, and those that normalizing changes, as it does line breaks and "³". White space at
 * the ends does not count; nor does a change of case, of the kind of space or of composition. */
void tokenizer_list_losses(const struct tokenizer *tokenizer, struct string_list *lost,
                           const char *text);
/* Whether a character from that list becomes the unknown token. */
bool tokenizer_lacks(const struct tokenizer *tokenizer, const char *character);
/* Whether `text`, as an added token, would swallow a space before it. */
bool tokenizer_would_drop_space(const struct tokenizer *tokenizer, const char *text);
/* Appends the text that a model gives which writes the very ids of `target`. Returns false, and
 * appends nothing, if those ids have lost a character or end early. */
bool tokenizer_echo(const struct tokenizer *tokenizer, struct buffer *text, const char *target);
