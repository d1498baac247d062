#include "engine/tuned.h"

#include "backend/algorithms.h"
#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"

/* The leader reads for all, since a node may not yet see a new file. */
status tuned_load(struct backend *backend, const struct grid *grid, const char *output) {
    if (backend->request.kind != BACKEND_CUDA || !output) return OK;
    AUTO_FREE char *path = path_join(output, ALGORITHMS_FILE);
    json_auto_t *read = NULL;
    TRY(ON_LEADER(grid, algorithms_read(&read, path)));
    AUTO_FREE char *text = read ? json_dumps(read, JSON_COMPACT) : NULL;
    grid_broadcast_string(grid, &text);
    json_auto_t *file = json_loads(text, 0, NULL);
    if (json_object_size(file) == 0) return OK;

    backend->algorithms = json_incref(json_object_get(file, backend->card_and_library));
    int untuned = !backend->algorithms;
    grid_host_all_reduce(grid, GRID_ALL, &untuned, 1, MPI_INT, MPI_SUM);
    if (untuned)
        log_warning("%s is for other cards or another cuBLASLt than %d of the ranks have, so those "
                    "take cuBLAS's own choices. Run `t5mpi tune` here to add theirs.",
                    path, untuned);
    else
        log_info("Matmuls take the algorithms in %s.", path);
    return OK;
}
