/* vectors.h: the lists that an embedder needs beside a batch's tokens. For batch.c. */
#pragma once
#include "base/index_lists.h"
#include "data/batch/batch.h"

/* How many indices they take, at most. */
int64_t vector_lists_size(const struct batch_plan *plan);
/* For a batch whose micro-batches are packed. */
void vector_lists_add(struct index_lists *lists, struct batch *batch, const struct batch_plan *plan,
                      const struct example *rows);
