#include "grid/watchdog.h"

#include "base/clock.h"
#include "base/environment.h"
#include "base/log.h"
#include "base/strings.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { DEEPEST = 8, SECONDS_AFTER_A_FAILURE = 15 };

static struct {
    pthread_mutex_t lock;
    pthread_cond_t stopping;
    pthread_t thread;
    bool running;
    MPI_Comm comm;
    int rank;
    double limit, since;
    const char *waits[DEEPEST];
    int depth;
    char *cause;
    void (*last_words)(void *context, const char *message);
    void *context;
} dog = {.lock = PTHREAD_MUTEX_INITIALIZER, .stopping = PTHREAD_COND_INITIALIZER};

static void end_job(void) {
    char *message =
        dog.cause
            ? dog.cause
            : string_format(
                  "rank %d on %s has waited %s in %s: another rank has stalled or died.\n"
                  "The same command resumes from the last checkpoint. If the wait was sound, raise "
                  "run.stall_timeout.",
                  dog.rank, host_name().text, human_seconds(dog.limit).text,
                  dog.waits[dog.depth - 1]);
    log_progress_end();
    fprintf(stderr, "t5mpi: %s\n", message);
    alarm(10); /* In case the file system or MPI itself is what hangs. */
    if (dog.last_words) dog.last_words(dog.context, message);
    MPI_Abort(dog.comm, 1);
    _Exit(1);
}

static void *watch(void *unused) {
    /* Later ranks wait a little longer, so that usually one of them speaks. */
    const double patience = dog.limit + fmin(dog.rank, 4);
    pthread_mutex_lock(&dog.lock);
    while (dog.running) {
        const double allowed = dog.cause ? fmin(dog.limit, SECONDS_AFTER_A_FAILURE) : patience;
        if (dog.depth > 0 && clock_seconds() - dog.since > allowed) end_job();
        struct timespec wake;
        clock_gettime(CLOCK_REALTIME, &wake);
        wake.tv_sec += wake.tv_nsec >= 750000000;
        wake.tv_nsec = (wake.tv_nsec + 250000000) % 1000000000;
        pthread_cond_timedwait(&dog.stopping, &dog.lock, &wake);
    }
    pthread_mutex_unlock(&dog.lock);
    return unused;
}

void watchdog_start(MPI_Comm comm, double limit_seconds) {
    int size;
    MPI_Comm_size(comm, &size);
    if (dog.running || size == 1 || limit_seconds <= 0) return;
    MPI_Comm_rank(comm, &dog.rank);
    dog.comm = comm;
    dog.limit = limit_seconds;
    dog.running = true;
    if (pthread_create(&dog.thread, NULL, watch, NULL) != 0) dog.running = false;
}

void watchdog_stop(void) {
    if (!dog.running) return;
    pthread_mutex_lock(&dog.lock);
    dog.running = false;
    pthread_cond_signal(&dog.stopping);
    pthread_mutex_unlock(&dog.lock);
    pthread_join(dog.thread, NULL);
}

void watchdog_on_stall(void (*last_words)(void *context, const char *message), void *context) {
    pthread_mutex_lock(&dog.lock);
    dog.last_words = last_words;
    dog.context = context;
    pthread_mutex_unlock(&dog.lock);
}

void watchdog_expect_stall(const char *cause) {
    pthread_mutex_lock(&dog.lock);
    free(dog.cause);
    dog.cause = string_copy(cause);
    dog.since = clock_seconds();
    pthread_mutex_unlock(&dog.lock);
}

void watchdog_enter(const char *what) {
    pthread_mutex_lock(&dog.lock);
    REQUIRE(dog.depth < DEEPEST);
    dog.waits[dog.depth++] = what;
    dog.since = clock_seconds();
    pthread_mutex_unlock(&dog.lock);
}

void watchdog_leave(void) {
    pthread_mutex_lock(&dog.lock);
    REQUIRE(dog.depth > 0);
    dog.depth--;
    dog.since = clock_seconds();
    pthread_mutex_unlock(&dog.lock);
}
