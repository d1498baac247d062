/* commands.h: the commands, whose table is in dispatch.c. Each is collective, and prints its
 * results on stdout from the leader. The dispatcher makes any rank's failure that of all. */
#pragma once
#include "cli/arguments.h"
#include "grid/grid.h"
#include "settings/sweep.h"

struct resources;

struct invocation {
    struct grid *grid;
    struct arguments arguments;
    struct settings *settings; /* Of INPUT and the overrides; NULL if the command takes none. */
    /* In a sweep, the command is called for each cell, with that cell's settings. Else NULL. */
    const struct sweep *sweep;
    const struct sweep_cell *cell;
    struct resources *sweep_resources; /* The most that `check` has found a cell to need. */
};

/* True for the commands that save their work on a stop signal. `main` asks before MPI starts. */
bool dispatch_can_stop(int argc, char **argv);
bool dispatch_trains(int argc, char **argv);

/* sweep.c: runs a command on its settings, or on each cell of its sweep in turn. */
status run_cells(status (*run)(const struct invocation *), const struct invocation *call,
                 const struct sweep *sweep);

status command_new(const struct invocation *call);
status command_train(const struct invocation *call);
status command_check(const struct invocation *call);
status command_vocab(const struct invocation *call);
status command_prepare(const struct invocation *call);
status command_eval(const struct invocation *call);
status command_predict(const struct invocation *call);
status command_score(const struct invocation *call);
status command_generate(const struct invocation *call);
status command_rank(const struct invocation *call);
status command_embed(const struct invocation *call);
status command_export(const struct invocation *call);
status command_inspect(const struct invocation *call);
status command_report(const struct invocation *call);
status command_tokenize(const struct invocation *call);
status command_bench(const struct invocation *call);
status command_tune(const struct invocation *call);
status command_selftest(const struct invocation *call);
status command_help(const struct invocation *call);
status command_version(const struct invocation *call);
