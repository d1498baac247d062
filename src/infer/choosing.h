/* choosing.h: scores every one of a row's data.choices in one pass over its source. */
#pragma once
#include "infer/inference.h"

/* The cross-entropy of one choice. */
struct choice_loss {
    double text, end; /* Of the tokens before the end token, and of that. */
};

/* Refuses a list in data.choices of which two become the same tokens. */
status choosing_check(const struct data_settings *data, const struct tokenizer *tokenizer);

/* The examples have their choices as their several targets, and `losses` gets one entry for each
 * of those, in order. Collective over all ranks. */
status choosing_losses_own(struct choice_loss *losses, struct session *session,
                           struct stopping *stopping, const struct example *examples, int64_t count,
                           struct task_progress progress);

/* One row's choices. */
struct choice_row {
    struct example example;
    const struct string_list *texts;
    const struct choice_loss *losses;
    const bool *truncated;
};

/* Returns the index of the likeliest choice, the first among equals. `best` borrows its text.
 * `probabilities` becomes a JSON list. */
size_t choosing_pick(struct candidate *best, struct buffer *probabilities,
                     const struct choice_row *row, const struct settings *settings);
