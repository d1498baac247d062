/* earlier_output.h: guards the file that is at predict.output already. For one rank. */
#pragma once
#include "settings/settings.h"

/* The default outputs, in the run's folder. */
#define PREDICTIONS_FILE "predictions.jsonl"
#define SCORES_FILE "scores.jsonl"

/* The default of predict.output is one name for both commands. So it is a link to the scores until
 * predict, which first removes that link, takes it. */
void earlier_output_link_scores(const char *run);
void earlier_output_unlink_scores(const char *run);
/* Refuses to replace another command's records, a run's own files, or data. */
status earlier_output_check(const struct settings *settings, const char *command);
/* Gives the file at `path`, if there is one and `successor` differs from it, a numbered name. */
status earlier_output_set_aside(const char *path, const char *successor);
