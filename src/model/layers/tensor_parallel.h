/* tensor_parallel.h: the collectives over the TP axis between a stack's layers.
 *
 * A layer reads all tokens, and leaves a partial sum for each. Under plain tensor parallelism those
 * are all-reduced, and every TP rank repeats the residual add and the norm. Under sequence
 * parallelism (Korthikanti et al., 2022) they are reduce-scattered: a rank adds and norms only its
 * own run of the tokens, and the norms are all-gathered for the next layer. */
#pragma once
#include "model/layers/layer.h"

/* A [tokens, d_model] tensor for the functions below. Room for a few more rows follows it, so that
 * all ranks send equally many; no op reads those. */
tensor tp_take(const struct pass *pass, struct workspace *workspace, enum dtype type);
/* This rank's rows of one, which may be none. Without sequence parallelism, all are its own. */
tensor tp_own_rows(const struct pass *pass, tensor whole);
/* The dropout mask of those rows. */
struct mask tp_own_mask(const struct pass *pass, const struct layer *layer,
                        enum dropout_site where);

/* Sums the ranks' tensors into each rank's own rows; its other rows become undefined. */
void tp_reduce(const struct pass *pass, tensor whole);
/* Gives each rank the others' own rows. */
void tp_gather(const struct pass *pass, tensor whole);
/* The same two, beside the ops that follow until the wait. */
void tp_start_reduce(const struct pass *pass, tensor whole);
void tp_wait_reduce(const struct pass *pass);
void tp_start_gather(const struct pass *pass, tensor whole);
void tp_wait_gather(const struct pass *pass);
