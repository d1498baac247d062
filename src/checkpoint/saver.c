#include "checkpoint/saver.h"

#include "base/auto.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/stop.h"
#include "checkpoint/directory.h"
#include "checkpoint/save.h"
#include "watchdog/watchdog.h"

#include <pthread.h>
#include <time.h>

struct saver {
    const struct grid *grid;
    const struct params *params;
    struct saver_options options;
    struct writers writers;
    void *snapshot; /* Taken by the first save that overlaps. */
    bool can_overlap;

    /* The thread's, from saver_start to saver_finish. */
    struct retention retention;
    struct save save;
    struct save_report report;
    status result;
    double started_at;

    bool has_thread;
    pthread_t thread;
    atomic_bool is_done;
};

/* A lone rank's save calls no MPI. */
static bool may_call_mpi_from_threads(const struct grid *grid) {
    int level;
    MPI_Query_thread(&level);
    grid_host_all_reduce(grid, GRID_ALL, &level, 1, MPI_INT, MPI_MIN);
    return level == MPI_THREAD_MULTIPLE || grid_size(grid, GRID_ALL) == 1;
}

struct saver *saver_create(const struct grid *grid, const struct params *params,
                           struct saver_options options) {
    struct saver *saver = memory_new(1, sizeof *saver);
    *saver = (struct saver){
        .grid = grid,
        .params = params,
        .options = options,
        .writers = writers_choose(grid, options.writers_per_node),
        .can_overlap = options.has_room_for_snapshot && may_call_mpi_from_threads(grid),
        .retention = {.keep = options.keep, .newest = options.resumed, .verified = options.resumed},
    };
    if (options.has_room_for_snapshot && !saver->can_overlap)
        log_info("Saves pause training, because MPI was not started with MPI_THREAD_MULTIPLE.");
    return saver;
}

void saver_destroy(struct saver *saver) {
    if (!saver) return;
    struct save_report report;
    saver_finish(&report, saver);
    backend_release(saver->params->backend, saver->snapshot, true);
    writers_free(&saver->writers);
    free(saver);
}

/* ---- The save itself, on either thread ---- */

static status save_and_prune(struct saver *saver) {
    const struct grid *grid = saver->writers.grid;
    const char *output = saver->options.output;
    struct retention *retention = &saver->retention;
    TRY(ON_LEADER(grid, checkpoint_dir_prepare(output)));
    TRY(save_write(&saver->save));
    if (saver->save.is_verified) retention->verified = retention->newest;
    saver->report.seconds = clock_awake_seconds() - saver->started_at;
    watchdog_note_save("the deletion of older checkpoints");
    if (grid_is_leader(grid)) saver->report.pruning = checkpoint_dir_prune(output, retention);
    return OK;
}

static void *run_save(void *context) {
    struct saver *saver = context;
    watchdog_note_save("the opening of a checkpoint");
    saver->result = save_and_prune(saver);
    watchdog_note_save(NULL);
    saver->is_done = true;
    return NULL;
}

/* ---- The main thread ---- */

static bool has_snapshot_memory(struct saver *saver) {
    if (saver->snapshot || !saver->can_overlap) return saver->can_overlap;
    struct backend *backend = saver->params->backend;
    const size_t bytes = (size_t)checkpoint_snapshot_bytes(saver->params);
    saver->can_overlap =
        backend_allocate(backend, &saver->snapshot, bytes, true, "a snapshot").code == STATUS_OK;
    grid_host_all_reduce(saver->grid, GRID_ALL, &saver->can_overlap, 1, MPI_C_BOOL, MPI_LAND);
    if (saver->can_overlap) return true;
    log_info("Saves pause training, because there is no host memory for a snapshot.");
    backend_release(backend, saver->snapshot, true);
    saver->snapshot = NULL;
    return false;
}

static void forget_save(struct saver *saver) {
    pieces_free(&saver->save.pieces);
    free(saver->save.path);
    saver->save.path = NULL;
}

status saver_start(struct saver *saver, const struct checkpoint_header *header, bool may_overlap) {
    REQUIRE(!saver->save.path);
    const struct train_state *state = &header->train_state;
    const bool overlaps = may_overlap && has_snapshot_memory(saver);
    saver->started_at = clock_awake_seconds();
    saver->is_done = false;
    saver->save = (struct save){
        .writers = &saver->writers,
        .pieces = pieces_list(saver->grid, header, saver->params),
        .path = checkpoint_dir_path(saver->options.output, state->step),
        /* It will replace the file that is known to be whole. */
        .must_verify = state->step == saver->retention.verified.step,
    };
    saver->report =
        (struct save_report){.was_in_background = overlaps, .bytes = saver->save.pieces.file_bytes};
    const status copied =
        overlaps ? grid_agree(saver->grid, pieces_snapshot(&saver->save.pieces, saver->snapshot))
                 : OK;
    if (copied.code != STATUS_OK) {
        forget_save(saver);
        return copied;
    }
    saver->retention.previous = saver->retention.newest;
    saver->retention.newest = *state;
    if (overlaps) {
        REQUIRE(pthread_create(&saver->thread, NULL, run_save, saver) == 0);
        saver->has_thread = true;
    } else {
        watchdog_enter_patiently("a save");
        run_save(saver);
        watchdog_leave();
    }
    return OK;
}

bool saver_is_done(const struct saver *saver) {
    bool is_done = saver->is_done;
    grid_host_all_reduce(saver->grid, GRID_ALL, &is_done, 1, MPI_C_BOOL, MPI_LAND);
    return is_done;
}

void saver_supersede(struct saver *saver) { saver->save.is_superseded = true; }

/* Only this thread looks for the STOP file and at the time limit, which end a read-back too. */
static void join_thread(struct saver *saver) {
    watchdog_enter_patiently("a save");
    for (long nap_ns = 20000; !saver->is_done; nap_ns = min_of(nap_ns + nap_ns / 4, 5000000)) {
        stop_check();
        nanosleep(&(struct timespec){.tv_nsec = nap_ns}, NULL);
    }
    pthread_join(saver->thread, NULL);
    watchdog_leave();
    saver->has_thread = false;
}

status saver_finish(struct save_report *out, struct saver *saver) {
    if (saver->has_thread) join_thread(saver);
    forget_save(saver);
    if (saver->result.code != STATUS_OK) saver->retention.newest = saver->retention.previous;
    *out = saver->report;
    out->is_dropped = saver->result.code == STATUS_STOPPED;
    out->is_verified = saver->save.is_verified;
    out->write_seconds = saver->save.synced_at - saver->started_at;
    return out->is_dropped ? OK : saver->result;
}
