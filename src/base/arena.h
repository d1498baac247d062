/* arena.h: places tensors one after another. With no memory behind it, it only counts, so the same
 * layout code first measures a run and then sets it up. */
#pragma once
#include "base/tensor.h"

enum { ARENA_ALIGNMENT = 256 };

struct arena {
    char *memory; /* NULL while counting. */
    size_t used;
};

/* Takes a dense tensor, whose contents are undefined. */
static inline tensor arena_tensor(struct arena *arena, enum dtype type, int64_t rows,
                                  int64_t cols) {
    const tensor taken =
        tensor_of(arena->memory ? arena->memory + arena->used : NULL, type, rows, cols);
    arena->used += (size_t)round_up((int64_t)tensor_bytes(taken), ARENA_ALIGNMENT);
    return taken;
}

/* One row that spans all that was taken since the arena was as `before`, gaps included. */
static inline tensor arena_taken_since(const struct arena *arena, struct arena before,
                                       enum dtype type) {
    return arena_tensor(&before, type, 1,
                        (int64_t)((arena->used - before.used) / dtype_size(type)));
}
