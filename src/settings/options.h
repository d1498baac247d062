/* options.h: the table of settings, which parsing, help, settings.toml and resume rules walk. */
#pragma once
#include "settings/settings.h"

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
