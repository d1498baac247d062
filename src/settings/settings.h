/* settings.h: everything that an input file can say. Members are named as their keys. */
#pragma once
#include "base/data_files.h"
#include "base/hardware.h"
#include "base/strings.h"
#include "metrics/metrics.h"

#include <stdint.h>

/* An integer that is "auto", "all" or not given. A real that is not given is NAN, a string NULL. */
enum { SETTING_UNSET = -1 };

enum encoder_attention { ENCODER_AS_STORED, ENCODER_LOCAL, ENCODER_TRANSIENT_GLOBAL };
enum shard_choice { SHARD_AUTO, SHARD_NONE, SHARD_OPTIMIZER, SHARD_PARAMETERS };
enum recompute_choice { RECOMPUTE_AUTO, RECOMPUTE_NONE, RECOMPUTE_LAYERS };
enum reduce_precision { REDUCE_IN_FULL, REDUCE_IN_BF16 };
enum objective_name {
    OBJECTIVE_SUPERVISED,
    OBJECTIVE_SPAN_CORRUPTION,
    OBJECTIVE_PREFIX_LM,
    OBJECTIVE_UL2,
    OBJECTIVE_CONTRASTIVE
};
enum optimizer_name { OPTIMIZER_ADAMW, OPTIMIZER_ADAFACTOR };
enum schedule { SCHEDULE_CONSTANT, SCHEDULE_LINEAR, SCHEDULE_COSINE, SCHEDULE_INVERSE_SQRT };
enum choice_length { CHOICE_WHOLE, CHOICE_PER_TOKEN, CHOICE_PER_CHARACTER };
enum warmup { WARMUP_LINEAR, WARMUP_CONSTANT };

struct integer_list {
    int64_t *items;
    size_t count;
};

struct real_pair {
    double first, second;
};

/* True, false or not given. */
struct flag {
    bool is_set, value;
};

/* A table of names, in sorted order, with a path for each. */
struct named_paths {
    struct string_list names, paths;
};

/* A span of time, such as "3h50m"; 0 when not given. */
struct duration {
    double seconds;
};

/* An amount of memory, such as "80GiB"; SETTING_UNSET for "auto". */
struct byte_size {
    int64_t bytes;
};

/* Reads a number and its unit: B, KiB, MiB, GiB or TiB, or kB, MB, GB or TB in powers of 1000. */
bool byte_size_read(struct byte_size *out, const char *text);

/* How often something happens. Exactly one member is set. */
struct interval {
    int64_t steps;
    double seconds;
    bool epoch;
};

/* One [[data.mixture]] table. */
struct task_settings {
    char *name;
    double rate;               /* NAN for "size". */
    struct settings *settings; /* The run's, with the task's own data.* keys in their place. */
};

struct task_list {
    struct task_settings *items;
    size_t count;
};

/* A table that lower layers take by itself has a type of its own. */
struct run_settings {
    char *output;
    int64_t seed;
    enum backend_kind device;
    struct integer_list devices;
    bool share_devices;
    enum precision precision;
    int64_t threads, log_every;
    struct duration time_limit, stall_timeout;
    struct provenance *provenance; /* That of the whole settings. */
};

struct data_settings {
    struct data_files train, validation, test; /* Patterns for glob(3), with its escapes. */
    double validation_split, train_subset;
    char *encoding;
    struct string_list columns;
    char *records, *source, *target, *source_prefix, *truncate;
    struct string_list choices;
    int64_t max_source_tokens, max_target_tokens;
    enum objective_name objective;
    struct string_list negatives;
    char *query_prompt, *document_prompt;
    bool lowers_case; /* It has no key: under a contrastive objective, the model says. */
    double noise_density, mean_span;
    bool shuffle;
    int64_t workers;
    char *cache;
    struct task_list mixture;
    double mixture_temperature;
    int64_t mixture_cap;
    struct provenance *provenance; /* That of the whole settings. */
};

static inline bool settings_name_validation(const struct data_settings *data) {
    return data->validation.paths.count || data->validation_split > 0;
}

struct train_settings {
    int64_t batch_size, batch_tokens; /* Exactly one of these two is set. */
    int64_t accumulate;
    double epochs; /* Exactly one of these two is set. */
    int64_t steps;
    double label_smoothing, z_loss, temperature;
};

struct eval_settings {
    struct interval every;
    struct string_list metrics;
    enum bleu_tokenizer bleu_tokenizer;
    char *group_by;
    struct string_list keep, breakdown;
    int64_t cutoff;
    int64_t max_rows;
    int64_t max_source_tokens; /* Defaults to data.max_source_tokens. */
    char *best;
    int64_t patience;
};

/* The others go by their names. */
enum embed_pooling { EMBED_POOLING_AUTO, EMBED_POOLING_NONE };
#define EMBED_POOLING_NAMES \
    "auto", "none", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"

enum embed_form {
    FORM_AUTO,
    FORM_TEXT,
    FORM_PROTT5,
    FORM_PROSTT5,
    FORM_PROSTT5_3DI,
    FORM_ANKH,
    FORM_FLUX,
    FORM_SD3,
    FORM_COGVIDEOX,
    FORM_PIXART,
    FORM_WAN,
};

struct embed_settings {
    enum embed_pooling pooling;
    enum embed_form form;
    bool normalize;
    char *prompt, *prompt_name, *rare_residues, *key;
    enum embed_layout { EMBED_LAYOUT_AUTO, EMBED_LAYOUT_MATRIX } layout;
    enum embed_dtype { EMBED_FP32, EMBED_FP16, EMBED_BF16, EMBED_FP64 } dtype;
    int64_t batch_tokens;
};

/* In model.add_characters, it stands for those that the training targets need. */
#define SETTING_AUTO_CHARACTERS "auto"

struct settings {
    struct run_settings run;
    struct {
        char *from, *revision, *preset, *tokenizer;
        struct string_list add_tokens, add_characters, load_only, load_skip, freeze;
        struct named_paths arrays;
        struct flag tie_embeddings;
        int64_t d_model, d_ff, d_kv, heads, encoder_layers, decoder_layers, vocab_size, experts;
        enum encoder_attention encoder_attention;
        int64_t local_radius, global_block_size;
        double dropout;
        int64_t expert_capacity;
        double router_jitter, router_aux_loss, router_z_loss;
    } model;
    struct {
        int64_t model;
        enum shard_choice shard;
        enum recompute_choice recompute;
        struct flag sequence_parallel;
        struct byte_size memory, reserve;
        struct byte_size network; /* In a second. */
        enum reduce_precision reduce_precision;
    } grid;
    struct data_settings data;
    struct train_settings train;
    struct optimizer_settings {
        enum optimizer_name name;
        double learning_rate;
        enum schedule schedule;
        int64_t warmup_steps;
        enum warmup warmup;
        struct real_pair betas;
        double epsilon, weight_decay, clip_norm;
        bool scale_by_parameter;
    } optimizer;
    struct {
        char *from;
        int64_t rank; /* With `from`, these are unset unless they are given. */
        double alpha, dropout;
        struct string_list targets;
    } lora;
    struct {
        struct interval every;
        int64_t keep;
        bool at_start, background;
        int64_t writers_per_node;
    } checkpoint;
    struct eval_settings eval;
    struct {
        bool from_model;
        int64_t beams, candidates;
        double length_penalty, repetition_penalty;
        int64_t no_repeat_ngram, min_tokens;
        int64_t max_tokens; /* Defaults to data.max_target_tokens. */
        bool sample;
        double temperature;
        int64_t top_k;
        double top_p;
        bool choice_end_token;
        enum choice_length normalize_choices;
        int64_t batch_size; /* Rows that one model replica decodes at a time. */
        /* What from_model takes over that has no key of its own. All are off when zeroed. */
        struct model_decoding {
            bool stops_early, never_stops_early;
            struct integer_list first_id;  /* One at most. */
            struct integer_list bad_words; /* The ids of each, then -1. */
        } of_model;
    } decode;
    struct {
        struct data_files input;
        struct string_list keep;
        char *output;
        char *column;
        bool unique;
    } predict;
    struct rank_settings {
        struct string_list tokens;
        struct data_files queries, documents;
        char *query_id, *document_id, *query_text, *document_text;
        int64_t depth;
        char *qrels, *tag;
    } rank;
    struct embed_settings embed;
    struct provenance *provenance; /* Where each value came from; private. */
};

/* Reads the input file (NULL for none, or a run's folder for its settings.toml) and what it
 * extends, applies the `key=value` overrides, fills in defaults and checks the whole. Paths come
 * out usable from the working directory. It refuses a sweep: see sweep.h. */
status settings_load(struct settings **out, const char *path, char *const *overrides, int count);
/* The same from the text that settings_to_toml wrote in any release. Skips unknown keys. */
status settings_from_toml(struct settings **out, const char *text, const char *label);
/* A new string: what data.train would hold, had the command line given it this file or glob. */
char *settings_file_pattern(const char *path);
/* Accepts NULL. */
void settings_free(struct settings *settings);

/* The tasks of a mixture; without one, a single task with no name and the run's own settings. */
size_t settings_task_count(const struct settings *settings);
struct task_settings settings_task(const struct settings *settings, size_t index);

/* The input file that they were read from, or a label. */
const char *settings_input(const struct settings *settings);
/* Whether an input file or the command line sets `key`. */
bool settings_is_given(const struct settings *settings, const char *key);
bool settings_on_command_line(const struct settings *settings, const char *key);
/* 0 for a default, and higher for each later file and for the command line. */
int settings_layer(const struct settings *settings, const char *key);
/* Replaces a value by one that `place` gives, written as on the command line. After the last, check
 * that the settings still go together. */
status settings_adopt(struct settings *settings, const char *key, const char *word,
                      const char *place);
status settings_check_adopted(const struct settings *settings);
/* True if `key` is given, and not as its default: settings.toml gives every key. */
bool settings_is_changed(const struct settings *settings, const char *key);
/* The same for any key of a table, such as "embed". */
bool settings_changes_table(const struct settings *settings, const char *table);
/* Whether the objective is, which then holds for every task. */
bool settings_are_contrastive(const struct settings *settings);
/* False for an input that only evaluates or predicts. */
bool settings_name_training(const struct settings *settings);
/* True if predict.input is meant for `rank`, as far as the settings tell. */
bool settings_name_ranking(const struct settings *settings);
/* Leaves model.from as it is stored, by dropping the settings that make a new run's start of it:
 * those of earlier layers or, with `in_all_files`, all but the command line's. The tokenizer goes
 * too if `with_tokenizer`. Appends the keys that were in force. */
void settings_drop_warm_start(struct settings *settings, struct buffer *dropped, bool in_all_files,
                              bool with_tokenizer);
/* A key of a warm start that an input file gives just as `trained` had it, or NULL. */
const char *settings_repeated_warm_start(const struct settings *settings,
                                         const struct settings *trained);

enum settings_use { USE_TO_TRAIN, USE_TO_EVALUATE, USE_TO_PREDICT, USE_TO_SCORE, USE_TO_EMBED };
/* Warns of each setting that has no effect or is surely a slip, as far as the settings can tell. */
void settings_warn_of_slips(const struct settings *settings, enum settings_use use);
/* Warns where a trained model is used otherwise than it was `trained`. With `is_runs_own`, it takes
 * the place of what [model] describes. */
void settings_warn_of_drift(const struct settings *settings, const struct settings *trained,
                            enum settings_use use, bool is_runs_own);

/* These three take the whole settings, or a table that has their provenance. */
#define settings_place(table, key) provenance_place((table)->provenance, key)
#define settings_refuse(table, ...) provenance_refuse((table)->provenance, __VA_ARGS__)
#define settings_note(table, ...) provenance_note((table)->provenance, __VA_ARGS__)
/* Where `key` was set, to start a message: "input.toml:14", "command line", or the file's name. */
const char *provenance_place(const struct provenance *provenance, const char *key);
/* A STATUS_BAD_INPUT failure whose message starts with the place of `key` and ": ". */
PRINTF_LIKE(3)
status provenance_refuse(const struct provenance *provenance, const char *key, const char *format,
                         ...);
/* Records what an "auto" or absent value became, for the comment in settings.toml. */
PRINTF_LIKE(3)
void provenance_note(struct provenance *provenance, const char *key, const char *format, ...);

/* Of the settings that decide a record of `predict` or, with `scores`, of `score`. */
uint64_t settings_output_fingerprint(const struct settings *settings, bool scores);
/* Mixes into `hash` data.choices, and the settings that decide which of them is picked. */
uint64_t settings_choices_fingerprint(const struct settings *settings, uint64_t hash);
/* Of the settings that decide what is learnt, apart from files and the run's length. */
uint64_t settings_training_fingerprint(const struct settings *settings);
/* Mixes into `hash` the number of decoded inputs, and the settings that decide text metrics. */
uint64_t settings_metrics_fingerprint(const struct settings *settings, size_t inputs,
                                      uint64_t hash);

/* Appends every setting as an input file that gives the same run from any folder. */
void settings_to_toml(const struct settings *settings, struct buffer *text);
/* The same as the run's settings.toml, in which the run's folder is wherever that file is. */
void settings_to_run_file(const struct settings *settings, struct buffer *text);
/* True if a run wrote the file. */
bool settings_is_run_file(const char *path);
/* Adds "key=value" for each setting that decides an evaluation's scores, and is not its default. */
void settings_list_scoring(const struct settings *settings, struct string_list *words);
/* Appends a line for each setting in which all ranks of a job must agree. Paths stay as they were
 * given, since ranks may have working directories of their own. */
void settings_list_shared(const struct settings *settings, struct buffer *lines);
/* Appends as TOML the settings that tell how a model was trained, without any that names a file. */
void settings_list_public(const struct settings *settings, struct buffer *lines);
/* Applies each key's resume rule to what differs from `stored`: ignores it, logs old and new, or
 * refuses. A `finished` run also refuses what would change its weights, but for its length. */
status settings_check_resume(const struct settings *settings, const struct settings *stored,
                             bool finished);
/* Appends the help for a key, a table such as "optimizer", or with NULL a line for every key. */
status settings_help(struct buffer *text, const char *key);
/* Appends the same as Markdown tables, for docs/reference/settings.md. */
void settings_reference(struct buffer *text);
/* Walks all settings: gives the key of number `index` and replaces `value` with its TOML, which is
 * empty when it is not set. False past the last. */
bool settings_entry(const struct settings *settings, size_t index, const char **key,
                    struct buffer *value);
