/* data_batches print|time REPLICAS INPUT [key=value ...]: builds the training batches as DP ranks
 * would, in one process.
 *
 * `print` gives a line of JSON for each replica and step: the rank's rows, the ids that it asked
 * the kernel to read ahead meanwhile, and its room for ids. `time` gives two thread CPU times
 * for each step: of a lone replica with one replica's share of the rows, and of the first replica.
 */
#include "base/auto.h"
#include "base/log.h"
#include "base/memory.h"
#include "data/loader.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { ARENA_BYTES = 1 << 24 };

static json_t *read_ahead; /* NULL unless batches are being printed. */

static json_t *list_of(const int32_t *ids, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) json_array_append_new(list, json_integer(ids[i]));
    return list;
}

/* Takes the C library's place.
 * NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): its names are reserved. */
int posix_madvise(void *start, size_t bytes, int advice) {
    REQUIRE(advice == POSIX_MADV_WILLNEED && madvise(start, bytes, MADV_WILLNEED) == 0);
    if (read_ahead) json_array_append_new(read_ahead, list_of(start, bytes / sizeof(int32_t)));
    return 0;
}

/* The reference back end's memory is the host's. */
static json_t *side_of(const struct side *side, const int32_t *ids, int32_t row) {
    const int32_t *offsets = side->sequences.offsets + row;
    return json_pack("{so si}", "ids", list_of(ids + offsets[0], (size_t)(offsets[1] - offsets[0])),
                     "first_index", side->sequences.token_indices[offsets[0]]);
}

static void print_batch(const struct batch *batch, const struct order *order, int replica) {
    json_t *rows = json_array();
    for (const struct micro_batch *m = batch->micros; m < batch->micros + batch->micro_count; m++)
        for (int32_t i = 0; i < m->row_count; i++)
            json_array_append_new(rows, json_pack("{si so so}", "row", m->batch_rows[i], "source",
                                                  side_of(&m->source, m->source.ids, i), "target",
                                                  side_of(&m->target, m->labels, i)));
    json_auto_t *line = json_pack("{si so sO sI}", "replica", replica, "rows", rows, "read_ahead",
                                  read_ahead, "id_room", (json_int_t)order->id_capacity);
    json_dumpf(line, stdout, JSON_COMPACT);
    printf("\n");
    json_array_clear(read_ahead);
}

static double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

struct rank {
    struct order order;
    struct arena arena;
    struct loader loader;
};

static void open_rank(struct rank *rank, const struct mixture *mixture, struct settings settings,
                      struct backend *backend, int replicas, int replica) {
    order_create(&rank->order, mixture, &settings.train, (uint64_t)settings.run.seed);
    const struct batch_bounds bounds = rank->order.bounds;
    const int micros = (int)max_of(1, settings.train.accumulate);
    const struct batch_plan plan = {bounds.rows,
                                    replicas,
                                    replica,
                                    micros,
                                    batch_tokens_needed(bounds, replicas * micros),
                                    .cost = {6, 8, 1e-3, 1e-3, 1e-3}};
    struct batcher *batcher = batcher_create(&plan, backend);
    rank->arena = (struct arena){.memory = memory_new(ARENA_BYTES, 1)};
    batcher_lay_out(batcher, &rank->arena, &rank->arena);
    REQUIRE(rank->arena.used <= ARENA_BYTES);
    rank->loader = loader_start(&rank->order, batcher, (struct cursor){0});
}

static void close_rank(struct rank *rank) {
    free(rank->arena.memory);
    batcher_destroy(rank->loader.batcher);
    order_destroy(&rank->order);
}

static void print_batches(const struct mixture *mixture, struct settings settings,
                          struct backend *backend, int replicas) {
    for (int replica = 0; replica < replicas; replica++) {
        AUTO(close_rank) struct rank rank;
        open_rank(&rank, mixture, settings, backend, replicas, replica);
        read_ahead = json_array();
        for (int64_t step = 0; step < settings.train.steps; step++)
            print_batch(loader_next(&rank.loader), &rank.order, replica);
        json_decref(read_ahead);
        read_ahead = NULL;
    }
}

static double seconds_for_batch(struct rank *rank) {
    const double started = thread_seconds();
    loader_next(&rank->loader);
    return thread_seconds() - started;
}

/* The two take turns, since a core's speed drifts. */
static void time_batches(const struct mixture *mixture, struct settings settings,
                         struct backend *backend, int replicas) {
    AUTO(close_rank) struct rank among, alone;
    open_rank(&among, mixture, settings, backend, replicas, 0);
    settings.train.batch_size /= replicas;
    open_rank(&alone, mixture, settings, backend, 1, 0);
    for (int64_t step = 0; step < settings.train.steps; step++) {
        printf("%.9f ", seconds_for_batch(&alone));
        printf("%.9f\n", seconds_for_batch(&among));
    }
}

int main(int argc, char **argv) {
    int threading;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &threading);
    REQUIRE(argc >= 4);
    const int replicas = (int)strtol(argv[2], NULL, 10);
    struct grid *grid = grid_create(MPI_COMM_WORLD);
    struct settings *settings = NULL;
    struct tokenizer *tokenizer = NULL;
    struct backend *backend = NULL;
    struct mixture mixture = {0};
    status result = settings_load(&settings, argv[3], argv + 4, argc - 4);
    if (result.code == STATUS_OK) result = tokenizer_open(&tokenizer, settings->model.tokenizer);
    if (result.code == STATUS_OK)
        result = mixture_open(&mixture, grid, &settings->data, &settings->eval, tokenizer, true);
    if (result.code == STATUS_OK)
        result = backend_create(&backend,
                                (struct backend_request){BACKEND_REFERENCE, PRECISION_FP32, 1, 0});
    if (result.code != STATUS_OK)
        log_error("%s", result.message);
    else
        (strcmp(argv[1], "print") == 0 ? print_batches : time_batches)(&mixture, *settings, backend,
                                                                       replicas);
    backend_destroy(backend);
    mixture_close(&mixture);
    tokenizer_close(tokenizer);
    settings_free(settings);
    grid_destroy(grid);
    MPI_Finalize();
    return result.code != STATUS_OK;
}
