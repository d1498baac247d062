/* model_source.h: a model to start from, wherever it comes from. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "settings/settings.h"

struct model_source {
    struct architecture architecture;
    struct adapter adapter;
    struct tuning tuning;
    struct tokenizer *tokenizer;
    struct weight_reader *weights;
    char description[512]; /* For the log: "google-t5/t5-small", or a checkpoint's path. */
    char hub_commit[48];   /* Empty unless it came from the hub. */
    char *extras;          /* See hf/extras.h. */
    /* The model's tensors that its files lack, and theirs for which it has no place. */
    struct string_list missing, unexpected;

    /* Of a checkpoint. */
    struct train_state train_state;
    char *settings; /* As settings_to_toml wrote them. */
    bool is_of_release_0_1;
    int depth; /* As in the options that it was opened with. */

    /* What [model] made of it. */
    struct architecture stored; /* Before any change. */
    bool is_altered;            /* Opening its description would not give this model. */
    struct range added_tokens;
};

struct model_source_options {
    bool refresh;           /* Ask the hub for its newest commit, even if one is cached. */
    bool without_tokenizer; /* For generated rows. */
    bool without_arrays;    /* When only the shape matters. */
    bool is_reopened;       /* A run has begun on it, and has settled which tensors count. */
    bool without_adapter;   /* Leave out one that lies beside the model, as lora.from names it. */
    /* Release 0.1 ignored an adapter beside a model, and the stacks' own embeddings. Runs that it
     * began on such a folder stand on that reading. */
    bool as_release_0_1;
    const char *revision; /* The commit of a hub model, or NULL. */
    int depth;            /* The adapters that have led to this model. */
};

/* Those that take a grid are collective over all ranks. Close the model even if they fail. */

/* ---- open.c ---- */

/* Opens a hub name, a Hugging Face or PEFT folder, a T5X checkpoint, one of t5mpi's, or a run's
 * best. Merges any adapter, and refuses a tokenizer that is too large for the model. */
status model_source_open(struct model_source *out, const struct grid *grid, const char *model);
/* Opens [model]: `from` or a preset, with its sizes, tokenizer, added tokens and dropout. */
status model_source_open_base(struct model_source *out, const struct grid *grid,
                              const struct settings *settings, struct model_source_options options);
/* The same, with model.freeze and [lora]. */
status model_source_open_settings(struct model_source *out, const struct grid *grid,
                                  const struct settings *settings,
                                  struct model_source_options options);
/* Puts a LoRA checkpoint's base under it, and refuses one that is gone or has changed. The base is
 * what `settings` describe; or the checkpoint's own, if they are NULL or name no model. */
status model_source_add_base(struct model_source *model, const struct grid *grid,
                             const struct settings *settings);

/* ---- from_settings.c ---- */

/* Applies [model] to the opened model.from, or to a zeroed `out` for a preset. */
status model_source_configure(struct model_source *out, const struct grid *grid,
                              const struct settings *settings, struct model_source_options options);
/* Applies the settings that change a model without changing its tensors, such as model.dropout. */
status model_source_apply_rates(struct architecture *architecture, const struct settings *settings);

/* ---- checkpoint_settings.c ---- */

/* For a job that takes a checkpoint as it is: applies those settings, and names the others that
 * differ from the training's. One on the command line is refused. Not collective. */
status model_source_apply_to_checkpoint(struct model_source *model,
                                        const struct settings *settings);

/* ---- encoder.c. Not collective ---- */

/* Drops any decoder and head, which are then never read. `pooling` is as embed.pooling: "auto" for
 * the model's own modules or else the mean, "none" for no modules, or a name for pooling_named,
 * which stands in place of them all. */
void model_source_make_encoder(struct model_source *model, const char *pooling);
/* Makes a whole model of an encoder, if a warm start loads nothing of its decoder. */
void model_source_add_decoder(struct model_source *model, const struct settings *settings);
/* Refuses an encoder, for a job that writes or scores text. */
status model_source_require_decoder(const struct model_source *model);

/* ---- loading_check.c ---- */

/* Refuses missing and unexpected tensors, but for those that a warm start leaves out. `settings`
 * may be NULL. Not collective. */
status model_source_check_tensors(const struct model_source *model,
                                  const struct settings *settings);

/* ---- compare.c: refuses a model, open on every rank, whose files differ between ranks ---- */

status model_source_compare_folder(const struct grid *grid, const char *path);
status model_source_compare_adapter(const struct grid *grid, const char *folder);
status model_source_compare_t5x(const struct grid *grid, const char *path);

/* ---- model_source.c ---- */

enum location {
    LOCATION_NONE,
    LOCATION_HUB,
    LOCATION_FOLDER,
    LOCATION_ADAPTER,
    LOCATION_ADAPTED_FOLDER, /* A model with an adapter beside it. */
    LOCATION_T5X,
    LOCATION_RUN,
    LOCATION_FILE
};

enum location model_source_locate(const struct grid *grid, const char *name);
/* Gives the folder, as a new string, in which the cache has a model of the hub. */
status model_source_fetch(char **folder, const struct grid *grid, const char *name,
                          struct model_source_options options);
/* Opens a model that is in a Hugging Face folder or in a T5X checkpoint. */
status model_source_open_whole(struct model_source *out, const struct grid *grid, const char *name,
                               enum location location, struct model_source_options options);
/* Opens a verified checkpoint. A LoRA run's has only its adapter, until model_source_add_base. */
status model_source_open_checkpoint(struct model_source *out, const struct grid *grid,
                                    const char *path);
/* Each replaces the tokenizer: by a local one, or by anything that model.tokenizer may name. */
status model_source_open_tokenizer(struct model_source *model, const struct grid *grid,
                                   const char *name);
status model_source_replace_tokenizer(struct model_source *model, const struct grid *grid,
                                      const char *name, bool refresh);
/* Refuses a tokenizer with more entries than the model has rows. `may_grow` chooses the advice. */
status model_source_check_vocabulary(const struct model_source *model, bool may_grow);
void model_source_close(struct model_source *model);
