/* steps.h: the normalizers, pre-tokenizers and decoders of Hugging Face's tokenizers library, each
 * as a few steps of a small set. All text here is valid UTF-8. */
#pragma once
#include "base/strings.h"

#include <jansson.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum action {
    STEP_REPLACE,  /* Each match by `content`. */
    STEP_SURROUND, /* Each match by `content` on both sides. */
    STEP_UNICODE,  /* To the normal form of `unicode_options`. */
    STEP_LOWER,
    STEP_CHARSMAP, /* By the rules in `content`. */
    STEP_SPELL_BYTES,
    STEP_SPLIT, /* Only in a pre-tokenizer, and the rest only in a decoder. */
    STEP_FUSE,
    STEP_BYTE_FALLBACK,
    STEP_READ_BYTES,
};

/* What a split does with each match. */
enum behavior { REMOVED, ISOLATED, MERGED_WITH_PREVIOUS, MERGED_WITH_NEXT, CONTIGUOUS };

struct step {
    enum action action;
    enum { FOR_ALL, FOR_FIRST, FOR_LATER } scope; /* Which words or tokens of a text it takes. */
    pcre2_code *pattern;
    struct buffer content;
    int unicode_options;
    enum behavior behavior;
    bool is_inverted; /* What lies between the matches counts as the matches. */
};

/* Zeroed, it does nothing. */
struct steps {
    struct step *items;
    size_t count, capacity;
};

/* ---- steps_read.c ---- */

/* Appends the steps of a part of tokenizer.json: "normalizer", "pre_tokenizer" or "decoder".
 * Refuses by name what it does not know. Free the steps on failure too. */
status steps_read(struct steps *steps, const char *part, const json_t *value);
void steps_free(struct steps *steps);
/* A new list of the objects in a part, with every Sequence flattened. `value` may be NULL. */
json_t *steps_list(const json_t *value);
bool step_has_type(const json_t *step, const char *type);
/* A Metaspace step's "always", "first" or "never". */
const char *step_prepend_scheme(const json_t *step);
/* Appends a regular expression that matches just `text`. */
void steps_quote(struct buffer *pattern, const char *text);

/* ---- steps_run.c. All are safe to call from several threads ---- */

typedef void word_sink(void *context, const char *word, size_t size);

/* False if a replacement takes the first character away. */
bool steps_normalize(const struct steps *steps, struct buffer *text);
/* Calls `sink` with each word of `text`, which `is_first` if it starts the whole text. */
void steps_split(const struct steps *steps, const char *text, size_t size, bool is_first,
                 word_sink *sink, void *context);
/* Appends the text of `tokens`, which it changes. */
void steps_decode(const struct steps *steps, struct buffer *text, struct string_list *tokens);
