/* commands.h: the subcommands. Each gets the words after its name, and is collective. A failure is
 * the same on every rank. Results go to stdout from the leader. */
#pragma once
#include "grid/grid.h"

status command_train(struct grid *grid, int argc, char **argv);
status command_eval(struct grid *grid, int argc, char **argv);
status command_predict(struct grid *grid, int argc, char **argv);
status command_score(struct grid *grid, int argc, char **argv);
status command_check(struct grid *grid, int argc, char **argv);
status command_prepare(struct grid *grid, int argc, char **argv);
status command_export(struct grid *grid, int argc, char **argv);
status command_inspect(struct grid *grid, int argc, char **argv);
status command_tokenize(struct grid *grid, int argc, char **argv);
status command_report(struct grid *grid, int argc, char **argv);
status command_new(struct grid *grid, int argc, char **argv);
status command_bench(struct grid *grid, int argc, char **argv);
status command_selftest(struct grid *grid, int argc, char **argv);
