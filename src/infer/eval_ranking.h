/* eval_ranking.h: an evaluation's mrr and ndcg. The rows that agree in eval.group_by are the
 * documents of one query, and a row's target gives its relevance. */
#pragma once
#include "data/validation.h"
#include "infer/inference.h"

/* Refuses rank.tokens that the tokenizer lacks, and rows of which none is relevant. */
status eval_ranking_check(const struct validation *validation, const struct settings *settings,
                          const struct tokenizer *tokenizer);
/* Scores the rows, and counts each query in `metrics`. Collective over all ranks. */
status eval_ranking_count(struct metrics *metrics, struct session *session,
                          struct stopping *stopping, const struct validation *validation,
                          const struct tokenizer *tokenizer);
