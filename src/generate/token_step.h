/* token_step.h: runs the decoder once, with a query for each live hypothesis.
 *
 * On a GPU, padding queries bring the count up to one of a few sizes, and all else that changes
 * between steps is in lists on the device. So cuBLAS meets few shapes, and the steps of each size
 * replay one graph. */
#pragma once
#include "generate/topk.h"

struct token_step;

/* For so many slots, with the search rules of `topk`, which is given each step's logits. */
struct token_step *token_step_create(struct model *model, struct backend *backend,
                                     struct topk *topk, int32_t slots, int32_t longest_source);
void token_step_destroy(struct token_step *step);
/* What the KV cache of the decoder's own tokens must hold. */
int32_t token_step_cache_rows(const struct token_step *step);
void token_step_lay_out(struct token_step *step, struct arenas *arenas);

/* `absorbs` is as in `struct decode_step`. */
void token_step_begin(struct token_step *step, bool absorbs);
/* For every search, before any is added: no new token may take the KV cache rows of its past. */
void token_step_keep(struct token_step *step, const struct search *search);
/* Adds the live hypotheses of a slot's search, and gives their new tokens rows of the KV cache.
 * `source` is the slot's rows of the sources' cache. */
void token_step_add(struct token_step *step, int32_t slot, const struct search *search,
                    struct range source);
/* Issues the decoder's ops, and topk_start. Collective as model_decode is. */
void token_step_run(struct token_step *step);

/* Issues a step in which every beam of every slot has these lengths, on a counting back end. */
void token_step_dry_run(struct token_step *step, bool absorbs, struct lengths lengths);
