/* provenance.h: where each value of the settings came from. */
#pragma once
#include "settings/options.h"

#include <limits.h>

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
    char *input; /* The place of a default. */
    struct origin origins[];
};

struct origin *provenance_of(const struct settings *settings, const char *key);
/* Returns settings in which every option has its fallback. */
struct settings *provenance_new_settings(const char *input);
/* Leaves a setting with no value, as if it had no fallback and had never been given. */
void provenance_forget(struct settings *settings, const char *key);
/* Frees the tasks of a mixture, with their settings. */
void provenance_free_tasks(struct task_list *tasks);
