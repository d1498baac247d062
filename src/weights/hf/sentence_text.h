/* sentence_text.h: how a sentence-transformers model wants its texts. It travels in the model's
 * extras. Whether the pooling skips the prompt is in `struct embedder`. */
#pragma once
#include "base/strings.h"

#include <stdint.h>

/* Zeroed for any other model. */
struct sentence_text {
    int32_t max_tokens; /* max_seq_length, which counts the end token; or 0. */
    bool lowers_case;   /* Of the prompt and the text together. */
    struct string_list prompt_names, prompts;
    char *default_prompt; /* Its text, or NULL. */
};

/* `extras` may be NULL. */
void sentence_text_read(struct sentence_text *out, const char *extras);
/* The text of the prompt with that name, or NULL. */
const char *sentence_text_prompt(const struct sentence_text *text, const char *name);
void sentence_text_free(struct sentence_text *text);

void sentence_text_set_limit(char **extras, int32_t max_tokens);
/* Adds or replaces a prompt, unless that is NULL. */
void sentence_text_set_prompt(char **extras, const char *name, const char *prompt);
/* Adds to the extras what a sentence-transformers folder says, as a part for each of its files. */
status sentence_text_load(char **extras, const char *folder);
