/* algorithms.h: the cuBLASLt algorithms that `t5mpi tune` has chosen for a run's matmuls.
 *
 * The file is a JSON object with a member for each card and version of the library. That maps the
 * name of each matmul that was tried to its algorithm, or to null where the default stays. */
#pragma once
#include "backend/backend.h"

#include <jansson.h>

#define ALGORITHMS_FILE "algorithms.json"

enum { MATMUL_ALIGNMENT = 16 }; /* Of every row of every tensor, for a tuned algorithm. */

/* As the library describes one. It means nothing to another version. */
struct algorithm {
    uint64_t words[8];
};

struct matmul_name {
    char text[160];
};

/* It says all that an algorithm depends on, and is empty for a matmul that cannot be tuned. */
struct matmul_name algorithms_name(const struct backend *backend, const struct matmul *matmul);
/* Looks in backend->algorithms. */
bool algorithms_find(struct algorithm *out, const struct backend *backend,
                     const struct matmul *matmul);
/* A new value for the file; `algorithm` may be NULL. */
json_t *algorithms_entry(const struct algorithm *algorithm);
/* Reads and checks a whole file, which is an empty object if it is absent. Release it even after a
 * failure. */
status algorithms_read(json_t **out, const char *path);

struct tuning_trial {
    bool is_won; /* By an algorithm that is right, repeats its bits and is 3% faster. */
    struct algorithm winner;
    double default_seconds, seconds;
    int rejected; /* Faster ones that failed a check. */
};

/* Times and checks the candidates for a matmul that has a name, in memory of its own. For the cuda
 * back end, which a faulty candidate may hang or ruin. */
status cuda_try_algorithms(struct tuning_trial *out, struct backend *backend, struct matmul shape);
