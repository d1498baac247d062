/* passed_through.h: the tensors of a folder that t5mpi has no use for, such as T5Gemma 2's for
 * images. They never change, so a checkpoint notes only where they are, and an export copies them
 * from there. */
#pragma once
#include "arch/architecture.h"
#include "grid/grid.h"
#include "weights/hf/state_dict.h"

/* Takes their names out of `unexpected`, and notes in the extras that the model at `path` has them.
 */
void passed_through_note(char **extras, struct string_list *unexpected,
                         const struct architecture *a, const char *path);

struct passed_through {
    struct state_dict files;
    const struct stored_tensor **tensors;
    int count;
};

/* Finds none, with a warning, if they are gone. Collective over all ranks. */
struct passed_through passed_through_open(const struct grid *grid, const char *extras,
                                          const struct architecture *a);
/* Reads one as a matrix, whose rows are as long as its last dimension. */
status passed_through_read(tensor host, const struct stored_tensor *stored, struct block block);
void passed_through_close(struct passed_through *passed);
