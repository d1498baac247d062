/* source.h: a model to start from, wherever it comes from. */
#pragma once
#include "settings/settings.h"
#include "store/checkpoint.h"

struct source {
    struct architecture architecture;
    struct adapter adapter;
    struct tuning tuning;
    struct tokenizer *tokenizer;
    struct weights *weights;
    char description[512]; /* For the log: "google-t5/t5-small", or a checkpoint's path. */
    char hub_commit[48];   /* Empty unless it came from the hub. */

    /* What [model] made of it. */
    struct architecture stored; /* Before any change. */
    bool is_altered;            /* Opening its description would not give this model. */
    bool has_new_tokens;
};

struct source_options {
    bool refresh;           /* Ask the hub for its newest commit, even if one is cached. */
    bool without_tokenizer; /* For synthetic rows. */
    bool without_arrays;    /* When only the shape matters. */
    int threads;            /* That make fresh weights. */
    int depth;              /* The adapters that have led to this model. */
};

/* Each is collective over all ranks. Close the source whether or not they fail. */

/* Opens a hub name, a Hugging Face or PEFT folder, a checkpoint, or a run's best checkpoint. Any
 * adapter is merged. */
status source_open(struct source *out, const struct grid *grid, const char *model);
/* Opens what [model] describes: `from` or a preset, with its tokenizer, added tokens and dropout.
 */
status source_open_base(struct source *out, const struct grid *grid,
                        const struct settings *settings, struct source_options options);
/* The same, with model.freeze and [lora]. */
status source_open_settings(struct source *out, const struct grid *grid,
                            const struct settings *settings, struct source_options options);
/* Opens a checkpoint that has been verified. `header` receives the progress and the settings, and
 * must be freed. A LoRA checkpoint has only its adapter, until source_add_base. */
status source_open_checkpoint(struct source *out, struct checkpoint_header *header,
                              const struct grid *grid, const char *path);
/* Puts a LoRA checkpoint's base under it, and refuses one that is gone or has changed. The base is
 * what `settings` describe; or the header's, if they are NULL or name no model. */
status source_add_base(struct source *source, const struct grid *grid,
                       const struct checkpoint_header *header, const struct settings *settings,
                       struct source_options options);
void source_close(struct source *source);

/* Applies the settings that change a model without changing its tensors, such as model.dropout. */
status source_apply_rates(struct architecture *architecture, const struct settings *settings);
/* Records in the adapter what `base` is called, if it has a name. */
void source_name_base(struct adapter *adapter, const struct source *base);
