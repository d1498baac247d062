/* source.h: a model to start from, wherever it comes from. */
#pragma once
#include "settings/settings.h"
#include "store/checkpoint.h"

struct source {
    struct architecture architecture;
    struct tuning tuning;
    struct tokenizer *tokenizer;
    struct weights *weights;
    char description[512]; /* For the log: "google-t5/t5-small", or a checkpoint's path. */
    char hub_commit[48];   /* Empty unless it came from the hub. */
};

struct source_options {
    bool refresh;           /* Ask the hub for its newest commit, even if one is cached. */
    bool without_tokenizer; /* For synthetic rows. */
    int threads;            /* That make fresh weights. */
};

/* Each is collective over all ranks. Close the source whether or not they fail. */

/* Opens a hub name, a Hugging Face folder, a checkpoint, or a run's best checkpoint. */
status source_open(struct source *out, const struct grid *grid, const char *model);
/* Opens what [model] describes: `from` or a preset, with its tokenizer, added tokens and dropout.
 */
status source_open_settings(struct source *out, const struct grid *grid,
                            const struct settings *settings, struct source_options options);
/* Opens a checkpoint that has been verified. `header` may be NULL; if not, it receives the progress
 * and the settings, and must be freed. */
status source_open_checkpoint(struct source *out, struct checkpoint_header *header,
                              const struct grid *grid, const char *path);
void source_close(struct source *source);

/* Applies the settings that change a model without changing its tensors, such as model.dropout. */
status source_apply_rates(struct architecture *architecture, const struct settings *settings);
