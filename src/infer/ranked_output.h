/* ranked_output.h: the output of `rank` where the pairs have ids. A query's order is known only at
 * the end, so the partial file keeps each pair's ids and score, and is then written again. */
#pragma once
#include "infer/partial_output.h"
#include "settings/settings.h"

#include <jansson.h>

/* By the extension: .trec, .run, .res or .txt. */
bool ranked_output_is_trec(const char *path);
/* Replaces a pair's record, which is empty for a TREC run, by what the partial file keeps. */
void ranked_output_wrap(struct buffer *record, const char *query, const char *document,
                        double score);
/* Writes predict.output, as partial_output_complete does. With `qrels`, from trec_qrels_read, it
 * appends the ranking's metrics to `result` as a JSON line. For the leader. */
status ranked_output_complete(struct partial_output *partial, bool keeps_earlier,
                              const struct settings *settings, json_t *qrels,
                              struct buffer *result);
