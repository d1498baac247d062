#include "watchdog/watchdog.h"

#include "base/clock.h"
#include "base/environment.h"
#include "base/log.h"
#include "base/stop.h"
#include "base/strings.h"
#include "watchdog/launcher.h"
#include "watchdog/stall.h"

#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/eventfd.h>

enum { DEEPEST = 8, DEFAULT_LIMIT_SECONDS = 30 * 60, SECONDS_AFTER_A_FAILURE = 15 };
enum { SECONDS_FOR_OTHERS_TO_SPEAK = 8 };
enum { MEETING_BITS = 32 }; /* `arrivals` has the meetings above, and the waits since, below. */

static struct {
    int starts;
    pthread_t thread;
    int wake; /* An eventfd that ends the thread. */
    /* These change only while the thread is ended. */
    MPI_Comm comm;
    struct heartbeat *heartbeat;
    bool is_alone;
    clockid_t main_cpu_clock;

    pthread_mutex_t lock; /* For the rest. */
    double limit, since;
    struct {
        const char *what;
        bool is_patient;
    } waits[DEEPEST];
    int depth;
    int64_t arrivals;
    status cause;
    struct {
        const char *what;
        double since;
        bool waits;
        status cause;
    } save;
    double deadline;
    status overdue; /* OK while there is no deadline. */
    watchdog_hook *usual_hook, *hook;
    void *context;
} dog = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* ---- The watchdog's thread ---- */

/* A failure that came first is the true cause. */
static void end_job(const char *stall) {
    const status cause = dog.cause.code ? dog.cause : fail(STATUS_PEER_LOST, "%s", stall);
    launcher_resume();
    launcher_end_after_exit();
    alarm(10); /* In case the log, the file system or MPI itself is what hangs. */
    log_progress_end();
    fprintf(stderr, "t5mpi: %s\n", cause.message);
    (dog.hook ? dog.hook : dog.usual_hook)(dog.context, cause);
    if (dog.heartbeat) MPI_Abort(dog.comm, 1);
    _Exit(1);
}

/* A main thread that works, however slowly, uses the processor now and then. */
static double idle_seconds(double now) {
    static struct timespec known;
    static double ran_at;
    struct timespec used = {0};
    clock_gettime(dog.main_cpu_clock, &used);
    if (used.tv_sec != known.tv_sec || used.tv_nsec != known.tv_nsec) ran_at = now;
    known = used;
    return now - ran_at;
}

static struct activity own_activity(double now) {
    struct activity activity = {.waited = now - dog.since,
                                .idle = idle_seconds(now),
                                .arrivals = dog.arrivals,
                                .stop = (int32_t)stop_requested()};
    if (dog.depth == 0) return activity;
    snprintf(activity.wait, sizeof activity.wait, "%s", dog.waits[dog.depth - 1].what);
    activity.is_patient = dog.waits[dog.depth - 1].is_patient;
    return activity;
}

/* Rank 0 hears all, so the others speak only if it does not; and later ranks later still. */
static void judge_peers(struct heartbeat *heartbeat, const struct activity *mine, double now) {
    heartbeat->peers[heartbeat->rank].activity = *mine;
    bool has_lost_peer = false;
    for (int rank = 0; rank < (heartbeat->rank == 0 ? heartbeat->ranks : 1); rank++) {
        const struct peer *peer = &heartbeat->peers[rank];
        if (peer->activity.stop <= STOP_FILE) stop_request((enum stop_reason)peer->activity.stop);
        has_lost_peer |= !peer->was_heard || stall_is_silent(peer, now);
    }
    /* The launcher's SIGTERM may mean that a rank has died, and then nothing can be saved. */
    if (has_lost_peer && launcher_is_paused()) launcher_resume();
    const double grace = heartbeat->rank == 0 ? 0 : 1 + fmin(heartbeat->rank, 4);
    const char *message = stall_find(heartbeat->peers, heartbeat->ranks, now, dog.limit, grace);
    if (message) end_job(message);
}

static void judge_save(double now) {
    if (!dog.save.what) return;
    const double waited = now - dog.save.since;
    /* Sooner than the other writers, who know only that they hang. */
    if (dog.save.cause.code && waited > fmin(dog.limit / 2, SECONDS_AFTER_A_FAILURE)) {
        dog.cause = dog.save.cause;
        end_job("");
    }
    if (waited <= dog.limit + (dog.save.waits ? SECONDS_FOR_OTHERS_TO_SPEAK : 0)) return;
    end_job(string_format(
        "rank %d on %s gave up after %s in %s: %s hangs.\nThe same command resumes from the last "
        "checkpoint. If the wait was sound, raise run.stall_timeout.",
        dog.heartbeat ? dog.heartbeat->rank : 0, host_name().text, human_seconds(dog.limit).text,
        dog.save.what, dog.save.waits ? "another rank or the network" : "the file system"));
}

static struct activity look(bool has_listened) {
    pthread_mutex_lock(&dog.lock);
    const double now = clock_awake_seconds();
    const struct activity mine = own_activity(now);
    if (dog.overdue.code && now > dog.deadline) {
        dog.cause = dog.overdue;
        end_job("");
    }
    const bool waits = dog.depth > 0 && !dog.is_alone;
    if (waits && dog.cause.code && mine.waited > fmin(dog.limit, SECONDS_AFTER_A_FAILURE))
        end_job("");
    judge_save(now);
    if (dog.heartbeat && has_listened) judge_peers(dog.heartbeat, &mine, now);
    if (waits && !dog.heartbeat && mine.waited > dog.limit)
        end_job(string_format("a rank on %s gave up after %s in %s: another has stalled or died.",
                              host_name().text, human_seconds(dog.limit).text, mine.wait));
    pthread_mutex_unlock(&dog.lock);
    return mine;
}

static void *watch(void *unused) {
    struct pollfd wake = {.fd = dog.wake, .events = POLLIN};
    for (bool has_listened = false; !wake.revents; has_listened = true) {
        const struct activity mine = look(has_listened);
        if (dog.heartbeat) heartbeat_exchange(dog.heartbeat, &mine, dog.wake);
        poll(&wake, 1, dog.heartbeat ? 0 : CLOCK_TICK_MILLISECONDS);
    }
    return unused;
}

/* ---- The main thread ---- */

static void start_thread(void) {
    dog.wake = eventfd(0, EFD_CLOEXEC);
    REQUIRE(dog.wake >= 0 && pthread_create(&dog.thread, NULL, watch, NULL) == 0);
}

static void end_thread(void) {
    eventfd_write(dog.wake, 1);
    pthread_join(dog.thread, NULL);
    close(dog.wake);
}

void watchdog_start(watchdog_hook *usual) {
    if (dog.starts++) return;
    dog.usual_hook = usual;
    dog.cause = OK;
    dog.limit = DEFAULT_LIMIT_SECONDS;
    dog.is_alone = false;
    pthread_getcpuclockid(pthread_self(), &dog.main_cpu_clock);
    start_thread();
}

void watchdog_stop(void) {
    if (--dog.starts == 0) end_thread();
}

void watchdog_connect(MPI_Comm comm) {
    int ranks;
    MPI_Comm_size(comm, &ranks);
    watchdog_enter("the first meeting of the ranks");
    struct heartbeat *heartbeat = ranks > 1 ? heartbeat_open(comm) : NULL;
    watchdog_leave();
    end_thread();
    dog.comm = comm;
    dog.heartbeat = heartbeat;
    dog.is_alone = ranks == 1;
    dog.arrivals = 0;
    start_thread();
}

void watchdog_disconnect(void) {
    end_thread();
    heartbeat_close(dog.heartbeat);
    dog.heartbeat = NULL;
    start_thread();
}

void watchdog_set_limit(double seconds) {
    pthread_mutex_lock(&dog.lock);
    dog.limit = seconds;
    pthread_mutex_unlock(&dog.lock);
}

void watchdog_on_stall(watchdog_hook *hook, void *context) {
    pthread_mutex_lock(&dog.lock);
    dog.hook = hook;
    dog.context = context;
    pthread_mutex_unlock(&dog.lock);
}

void watchdog_expect_stall(status cause) {
    pthread_mutex_lock(&dog.lock);
    dog.cause = cause;
    dog.since = clock_awake_seconds();
    pthread_mutex_unlock(&dog.lock);
}

void watchdog_set_deadline(double seconds, status cause) {
    pthread_mutex_lock(&dog.lock);
    dog.deadline = clock_awake_seconds() + seconds;
    dog.overdue = cause;
    pthread_mutex_unlock(&dog.lock);
}

static void enter(const char *what, bool is_patient) {
    pthread_mutex_lock(&dog.lock);
    REQUIRE(dog.depth < DEEPEST);
    dog.waits[dog.depth].what = what;
    dog.waits[dog.depth++].is_patient = is_patient;
    dog.arrivals++;
    dog.since = clock_awake_seconds();
    pthread_mutex_unlock(&dog.lock);
}

void watchdog_enter(const char *what) { enter(what, false); }

void watchdog_enter_patiently(const char *what) { enter(what, true); }

void watchdog_leave(void) {
    pthread_mutex_lock(&dog.lock);
    REQUIRE(dog.depth > 0);
    dog.depth--;
    dog.since = clock_awake_seconds();
    pthread_mutex_unlock(&dog.lock);
}

void watchdog_note_meeting(void) {
    pthread_mutex_lock(&dog.lock);
    dog.arrivals = ((dog.arrivals >> MEETING_BITS) + 1) << MEETING_BITS;
    pthread_mutex_unlock(&dog.lock);
}

/* ---- A save's thread ---- */

void watchdog_note_save(const char *what) {
    pthread_mutex_lock(&dog.lock);
    dog.save.what = what;
    dog.save.since = clock_awake_seconds();
    if (!what) dog.save.cause = OK;
    pthread_mutex_unlock(&dog.lock);
}

void watchdog_note_save_waits(bool waits) {
    pthread_mutex_lock(&dog.lock);
    dog.save.waits = waits;
    dog.save.since = clock_awake_seconds();
    pthread_mutex_unlock(&dog.lock);
}

void watchdog_note_save_failure(status cause) {
    pthread_mutex_lock(&dog.lock);
    dog.save.cause = cause;
    pthread_mutex_unlock(&dog.lock);
}
