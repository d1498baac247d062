/* eval_tally.h: turns what an evaluation found for each input into its records and its scores. */
#pragma once
#include "infer/evaluation.h"

struct outcome {
    struct candidate best; /* It owns its text, which is NULL where nothing was predicted. */
    char *probabilities;   /* Of data.choices, as JSON; or NULL. */
    const struct string_list *choices; /* Or NULL. The next is an index into them. */
    size_t chosen;
};

struct tally {
    struct evaluation *out;
    struct scores *scores; /* With its task, rows and settings. */
    const struct tokenizer *tokenizer;
    struct metrics *metrics;  /* Of all inputs. */
    struct outcome *outcomes; /* By input; only the leader's are filled. */
    double *losses; /* Each row's summed cross-entropy; NULL for another system's texts. */
};

void scores_add(struct scores *scores, struct field field);
/* The evaluation keeps a copy of the text. */
void scores_add_text(struct evaluation *evaluation, struct scores *scores, const char *name,
                     enum field_kind kind, const char *text);

/* Starts the scores of a task's rows, as the next of `out`. Release it with tally_free. */
struct tally tally_begin(struct evaluation *out, const struct task *task,
                         const struct validation *rows, const struct settings *settings,
                         const char *event, int64_t step);
/* Adds the loss, the metrics and any breakdown to the scores. Collective over all ranks. */
void tally_finish(struct tally *tally, const struct grid *grid);
void tally_free(struct tally *tally);
