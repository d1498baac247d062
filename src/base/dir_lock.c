/* A job writes a lease of its own into the folder and then looks for other leases. Of two jobs that
 * do so at once, at least one sees the other and withdraws, so file locks are not needed. They only
 * tell at once whether an owner lives; without locks, the lease's mtime is a heartbeat. */
#include "base/dir_lock.h"

#include "base/auto.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/lease.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/stop.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LEASE_PREFIX ".owner-"

enum {
    BEAT_SECONDS = 1,
    SILENT_SECONDS = 15, /* An owner elsewhere that misses its beats for this long is dead. */
    DYING_SECONDS = 2,   /* A rank outlives its killed launcher by about a second. */
    MOST_CLOCK_SKEW_SECONDS = 300,
    POLL_MICROSECONDS = 20000,
};

struct dir_lock {
    const char *output; /* The folder; valid only in dir_lock_take. */
    struct lease lease;
    char *path;
    int descriptor;          /* Of the lease, whose lock it holds. */
    struct string_list dead; /* The paths of leases that were found dead. */
    pthread_t heartbeat;
    sem_t released;
};

/* ---- Rivals ---- */

/* Opening a file makes a network file system look at it afresh. */
static int64_t last_beat(const char *path) {
    struct stat info = {0};
    AUTO_CLOSE const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return -1;
    fstat(descriptor, &info);
    return info.st_mtim.tv_sec * 1000000000 + info.st_mtim.tv_nsec;
}

/* Waits until it is plain whether a lease's job lives. A job that would take the folder compares no
 * two hosts' clocks, outwaits a dying rank, and gives way to a stop. */
static bool rival_lives(const struct lease *rival, const char *path, const struct lease *own,
                        bool would_take) {
    const int64_t first_beat = last_beat(path);
    const bool is_long_silent =
        !would_take && clock_unix_seconds() - 1e-9 * (double)first_beat > MOST_CLOCK_SKEW_SECONDS;
    for (const double start = clock_seconds();; usleep(POLL_MICROSECONDS)) {
        const enum verdict verdict = lease_judge(rival, path, own);
        const int64_t beat = last_beat(path);
        const double waited = clock_seconds() - start;
        if (verdict == LEASE_DEAD || beat < 0) return false;
        if (verdict == LEASE_LIVE && (!would_take || waited > DYING_SECONDS)) return true;
        if (verdict == LEASE_UNKNOWN && beat != first_beat) return true;
        if (would_take && stop_check().code != STATUS_OK) return true;
        if (waited > (is_long_silent ? 2 * BEAT_SECONDS : SILENT_SECONDS)) return false;
    }
}

static status refuse(const char *output, const struct lease *rival) {
    AUTO_FREE char *job =
        rival->job ? string_format("Slurm job %" PRId64 ", ", rival->job) : string_copy("");
    return fail(STATUS_BAD_INPUT,
                "%s: this folder is in use by another job (%sprocess %" PRId64
                " on %s). Wait for that job, stop it, or choose another run.output.",
                output, job, rival->pid, rival->host);
}

/* The paths of the leases in the folder, but for this job's and those known to be dead. */
static status list_rivals(struct string_list *paths, const struct dir_lock *dir_lock) {
    DIR *folder = opendir(dir_lock->output);
    if (!folder) return fail_errno("%s: cannot list this folder", dir_lock->output);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (!string_starts_with(entry->d_name, LEASE_PREFIX)) continue;
        AUTO_FREE char *path = path_join(dir_lock->output, entry->d_name);
        if (strcmp(entry->d_name, path_name(dir_lock->path)) != 0 &&
            !string_list_has(&dir_lock->dead, path))
            string_list_add(paths, path);
    }
    closedir(folder);
    return OK;
}

static status outlast(struct dir_lock *dir_lock, const char *path) {
    struct lease rival;
    const status loaded = lease_read(&rival, path);
    if (loaded.code != STATUS_OK) return loaded.code == STATUS_DAMAGED ? OK : loaded;
    if (rival_lives(&rival, path, &dir_lock->lease, true))
        return stop_requested() ? stop_check() : refuse(dir_lock->output, &rival);
    string_list_add(&dir_lock->dead, path);
    return OK;
}

/* Refuses unless all present leases are dead. Changes nothing on disk. */
static status outlast_rivals(struct dir_lock *dir_lock) {
    AUTO(string_list_free) struct string_list paths = {0};
    TRY(list_rivals(&paths, dir_lock));
    for (size_t i = 0; i < paths.count; i++) TRY(outlast(dir_lock, paths.items[i]));
    return OK;
}

bool dir_lock_is_held(const char *output) {
    const struct dir_lock onlooker = {.output = output, .lease = lease_own(), .path = ""};
    AUTO(string_list_free) struct string_list paths = {0};
    list_rivals(&paths, &onlooker);
    bool is_held = false;
    for (size_t i = 0; i < paths.count && !is_held; i++) {
        struct lease owner;
        const enum status_code code = lease_read(&owner, paths.items[i]).code;
        is_held = code == STATUS_OK ? rival_lives(&owner, paths.items[i], &onlooker.lease, false)
                                    : code != STATUS_DAMAGED;
    }
    return is_held;
}

/* ---- Taking ---- */

/* Each attempt has a name of its own, so that a lease once found dead stays dead. */
static void name_lease(struct dir_lock *dir_lock, uint64_t token) {
    AUTO_FREE char *folder = path_absolute(dir_lock->output);
    free(dir_lock->path);
    dir_lock->path = string_format("%s/" LEASE_PREFIX "%016" PRIx64, folder, token);
}

static void drop_lease(const struct dir_lock *dir_lock) {
    if (dir_lock->descriptor < 0) return;
    unlink(dir_lock->path);
    close(dir_lock->descriptor);
}

/* Leaves the lease in place only if this job has won the folder. */
static status try_lease(bool *has_won, struct dir_lock *dir_lock) {
    AUTO(string_list_free) struct string_list rivals = {0};
    status result = lease_write(&dir_lock->descriptor, &dir_lock->lease, dir_lock->path);
    if (result.code == STATUS_OK) result = list_rivals(&rivals, dir_lock);
    *has_won = result.code == STATUS_OK && path_exists(dir_lock->path);
    for (size_t i = 0; i < rivals.count && *has_won; i++) {
        struct lease rival;
        /* A job whose lease is half written has yet to list the folder, and will see ours. */
        *has_won = lease_read(&rival, rivals.items[i]).code == STATUS_DAMAGED;
        if (*has_won) unlink(rivals.items[i]);
    }
    if (!*has_won) drop_lease(dir_lock);
    return result;
}

static status win(struct dir_lock *dir_lock) {
    TRY(folder_create(dir_lock->output));
    dir_lock->lease = lease_own();
    const uint64_t key = random_bits((uint64_t)getpid(), (uint64_t)(clock_seconds() * 1e9));
    bool has_won = false;
    for (uint64_t attempt = 0; !has_won; attempt++) {
        const uint64_t token = random_bits(key, attempt);
        if (attempt > 0) usleep((useconds_t)(token % POLL_MICROSECONDS));
        name_lease(dir_lock, token);
        TRY(outlast_rivals(dir_lock));
        TRY(try_lease(&has_won, dir_lock));
    }
    for (size_t i = 0; i < dir_lock->dead.count; i++) unlink(dir_lock->dead.items[i]);
    return OK;
}

/* ---- Holding ---- */

/* A job that was suspended for long enough may wake to find that another has its folder. */
static void *beat(void *context) {
    struct dir_lock *dir_lock = context;
    for (;;) {
        struct timespec next;
        clock_gettime(CLOCK_REALTIME, &next);
        next.tv_sec += BEAT_SECONDS;
        if (sem_timedwait(&dir_lock->released, &next) == 0) return NULL;
        if (utimensat(AT_FDCWD, dir_lock->path, NULL, 0) == 0 || errno != ENOENT) continue;
        log_error("%s: this job's lease on its folder is gone, so another job may be writing "
                  "there. Ending at once.",
                  dir_lock->path);
        _exit(EXIT_FAILURE);
    }
}

static void destroy(struct dir_lock *dir_lock) {
    sem_destroy(&dir_lock->released);
    string_list_free(&dir_lock->dead);
    free(dir_lock->path);
    free(dir_lock);
}

status dir_lock_take(struct dir_lock **out, const char *output) {
    struct dir_lock *dir_lock = memory_new(1, sizeof *dir_lock);
    dir_lock->output = output;
    sem_init(&dir_lock->released, 0, 0);
    status result = win(dir_lock);
    if (result.code == STATUS_OK) {
        errno = pthread_create(&dir_lock->heartbeat, NULL, beat, dir_lock);
        if (errno != 0) {
            result = fail_errno("%s: cannot start the thread that holds this folder", output);
            drop_lease(dir_lock);
        }
    }
    *out = result.code == STATUS_OK ? dir_lock : NULL;
    if (!*out) destroy(dir_lock);
    return result;
}

const char *dir_lock_lease_path(const struct dir_lock *dir_lock) { return dir_lock->path; }

void dir_lock_release(struct dir_lock *dir_lock) {
    if (!dir_lock) return;
    sem_post(&dir_lock->released);
    pthread_join(dir_lock->heartbeat, NULL);
    drop_lease(dir_lock);
    destroy(dir_lock);
}
