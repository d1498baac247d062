/* parts.h: what the files of this folder share, each section using only those above it. */
#pragma once
#include "settings/literal.h"
#include "settings/settings.h"

#include <limits.h>

/* ---- options.c and lookup.c: the table that parsing, help, settings.toml and resumes walk ---- */

enum option_type {
    OPTION_INTEGER,
    OPTION_REAL,
    OPTION_BOOLEAN,
    OPTION_FLAG,
    OPTION_CHOICE,
    OPTION_STRING,
    OPTION_DURATION,
    OPTION_BYTES,
    OPTION_INTERVAL,
    OPTION_STRINGS,
    OPTION_INTEGERS,
    OPTION_PAIR,
    OPTION_NAMED_PATHS,
    OPTION_FILES,
    OPTION_TASKS,
};

enum path_kind { PATH_NONE, PATH_PLAIN, PATH_GLOB, PATH_OR_NAME };

/* What a resume does when the value differs from the checkpoint's. */
enum resume_rule {
    RESUME_REFUSED,
    RESUME_UNTIL_FINISHED, /* Logged; but it changes what is learnt, so a finished run refuses. */
    RESUME_LOGGED,
    RESUME_FREE,
};

/* What a setting decides. Checkpoints and partial outputs store fingerprints of these settings in
 * the table's order, so marking or moving one makes older files count as changed. */
enum {
    DECIDES_SCORES = 1,      /* The records of `score`. */
    DECIDES_PREDICTIONS = 2, /* The records of `predict`. */
    DECIDES_METRICS = 4,     /* The text metrics of an evaluation. */
};

struct option_spec {
    const char *key;
    size_t offset;
    enum option_type type;
    enum resume_rule resume;
    unsigned decides;
    const char *fallback;       /* The default, written as on the command line. */
    const char *otherwise;      /* With no fallback: in words, what holds when it is not given. */
    const char *word;           /* What a number may be instead: "auto" or "all". */
    const char *const *choices; /* Ends with NULL. In the order of the member's enum. */
    double min, max;            /* A max of 0 is no bound. */
    bool above_min, below_max;  /* The bound itself is not allowed. */
    bool counts_steps_only;     /* An interval that takes no duration. */
    bool allows_repeats;        /* A list of names keeps those that it has twice. */
    bool allows_empty;          /* A text may be "". */
    bool per_second;            /* Bytes that are a bandwidth. */
    bool per_task;              /* A task of a mixture may set it. */
    enum path_kind path;
    const char *help;
};

extern const struct option_spec option_table[];
extern const size_t option_count;

/* Returns NULL when there is no such key. */
const struct option_spec *option_find(const char *key);
/* The length of the part of the key before its dot. */
int option_table_length(const struct option_spec *option);
bool option_is_in_table(const struct option_spec *option, const char *table);
bool option_starts_table(const struct option_spec *option);
/* Refuses a key that does not exist, naming the nearest that does. */
status option_refuse_unknown(const char *key);

static inline void *option_member(struct settings *settings, const struct option_spec *option) {
    return (char *)settings + option->offset;
}

static inline const void *option_value(const struct settings *settings,
                                       const struct option_spec *option) {
    return (const char *)settings + option->offset;
}

/* ---- document.c: an input file as editors save it, parsed ---- */

enum { MOST_FILES = 32 }; /* That extend one another. */

/* Reads UTF-8, or what a byte order mark declares, with any line ends. */
status document_read(struct literal *table, const char *path);
/* Parses UTF-8; `label` starts the message. */
status document_parse(struct literal *table, const char *text, const char *label);

/* ---- paths.c: paths as users write them, made usable from anywhere ---- */

/* Replaces `*text`, which was written in `folder`. Refuses a path in the manner of Windows. */
status paths_resolve(char **text, enum path_kind kind, const char *folder);
/* The same for every path in a member of the settings. */
status paths_resolve_member(void *member, const struct option_spec *option, const char *folder);
/* Returns a copy of a resolved path that starts at the root; or of any other text, as it is. */
char *paths_from_root(enum path_kind kind, const char *text);

/* ---- value_*.c: one setting, read and written as TOML. Not the tasks of a mixture ---- */

/* Replaces the member, or refuses with the key, what was given and what is allowed. */
status value_read(void *member, const struct option_spec *option, const struct literal *literal);
/* Frees the member and leaves it as not given. */
void value_clear(void *member, const struct option_spec *option);
/* Reads the text after `key=` by the option's type. The caller frees the literal. */
struct literal value_from_word(const struct option_spec *option, const char *word);
/* The same for a list of such values. */
struct literal value_list_from_word(const struct option_spec *option, const char *word);
/* True for "", where that restores the option's default. */
bool value_unsets(const struct option_spec *option, const struct literal *literal);

/* Appends the member as TOML, with paths from the root; or nothing if it is not given. */
void value_write(struct buffer *text, const struct option_spec *option, const void *member);
/* Appends what the user wrote, for a message. */
void value_write_literal(struct buffer *text, const struct literal *literal);
/* Appends what the option allows, in words: "a whole number from 1 to 8". */
void value_describe(struct buffer *text, const struct option_spec *option);

/* ---- provenance.c: where each value came from ---- */

/* Files count up from 1, each above the one that it extends. */
enum { LAYER_DEFAULT = 0, LAYER_COMMAND_LINE = INT_MAX };

struct origin {
    int layer;
    char *place;       /* NULL for a default. */
    char *note;        /* What the run made of it. */
    bool derived;      /* A default that follows from other settings. */
    bool is_inherited; /* A task has it from the run. */
};

struct provenance {
    char *input;            /* The place of a default. */
    bool ignores_subfolder; /* The tasks of an array take cells of one sweep. */
    struct origin origins[];
};

struct origin *provenance_of(const struct settings *settings, const char *key);
/* Returns settings in which every option has its fallback. */
struct settings *provenance_new_settings(const char *input);
/* Leaves a setting with no value, as if it had no fallback and had never been given. */
void provenance_forget(struct settings *settings, const char *key);
/* The same, but with its fallback. */
void provenance_reset(struct settings *settings, const char *key);
/* Whether two settings have different values for `key`. */
bool provenance_differs(const struct settings *a, const struct settings *b, const char *key);
/* Frees the tasks of a mixture, with their settings. */
void provenance_free_tasks(struct task_list *tasks);

/* ---- relations.c: the rules that tie one setting to another ---- */

static const char *const model_sizes[] = {
    "model.d_model",        "model.d_ff",           "model.d_kv",       "model.heads",
    "model.encoder_layers", "model.decoder_layers", "model.vocab_size", "model.experts"};

/* Called when `key` has been set: drops what earlier layers said that it replaces. */
status relations_displace(struct settings *settings, const char *key);
/* Restores the default of `key`, and of what it had replaced. `layer` is the one that asks. */
void relations_unset(struct settings *settings, const char *key, int layer);
/* True if a task has set what replaces `key`, and so does not inherit it. */
bool relations_is_displaced(const struct settings *task, const char *key);
/* Fills in the defaults that follow from other settings, or from the input's name (or NULL). */
void relations_derive(struct settings *settings, const char *input);
/* Refuses settings that are each allowed, but not together. */
status relations_check(const struct settings *settings);

/* ---- tasks.c: a mixture's tasks, each with settings that start as the run's ---- */

/* Appends a task that has no keys yet, written at `place`. */
status tasks_add(struct task_list *tasks, const char *place);
/* Names the last task, unless an earlier one has that name. */
status tasks_read_name(struct task_list *tasks, const struct literal *item);
status tasks_read_rate(struct task_settings *task, const struct literal *item);
/* Once every layer is applied, gives each task the run's value of what it has not set. */
void tasks_inherit(struct settings *settings, const char *input);
/* Appends the list as TOML, with only what each task sets itself. */
void tasks_write(struct buffer *text, const struct task_list *tasks);

/* ---- axes.c: the keys of a [sweep], as the loader meets them ---- */

enum { AXIS_UNUSED = -1, MOST_CELLS = 1000 }; /* Slurm's arrays usually end there. */

struct axis {
    struct string_list names; /* Of its values, as in a cell's folder. Empty if it is not swept. */
    char *place;
    bool is_fixed;    /* A later layer gives it one value. */
    int lists, seen;  /* How often the layers sweep it, and how often in this load so far. */
    ptrdiff_t choice; /* The value that this load takes, or AXIS_UNUSED. */
};

/* A first load finds the axes, and each later one takes a value of each. */
struct axes {
    bool are_known;
    bool is_array_task;
    struct axis *items;                   /* One for each option. */
    struct literal documents[MOST_FILES]; /* Each is read once, since it may be a pipe. */
};

/* `chosen` becomes the item of the list that this load must assign, or NULL. */
status axes_sweep(struct axes *axes, const struct option_spec *option, const struct literal *list,
                  const char *place, const struct literal **chosen);
/* Called for a value outside [sweep]. Accepts NULL for either of the first two. */
void axes_fix(struct axes *axes, const struct option_spec *option, const struct literal *value);
void axes_free(struct axes *axes);

/* ---- load.c ---- */

/* The first load of an input that may have a sweep. */
status load_axes(struct axes *axes, const char *path, char *const *overrides, int count);
/* As settings_load, with the values that `axes` choose. */
status load_cell(struct settings **out, struct axes *axes, const char *path, char *const *overrides,
                 int count);

/* ---- dump.c: the settings, written out ---- */

/* True for a run's settings.toml of release 0.1, whose run.output is where the run was made. */
bool dump_names_first_folder(const char *path);

/* ---- contrastive.c ---- */

/* Refuses settings that do not go with the objective being, or not being, contrastive. */
status contrastive_check(const struct settings *settings);
