#include "watchdog/stall.h"

#include "base/strings.h"

enum { MOST_NAMED = 4 };
static const double silent_seconds = 1.5;

/* From the surest cause of a stall to the least sure. */
enum cause { SILENT, ELSEWHERE, BEHIND, CAUSE_COUNT };

struct scene {
    const struct peer *peers, *waiter;
    int ranks;
    double now, limit;
    bool is_overdue; /* The waiter's wait is too long, whatever the others are doing. */
};

bool stall_is_silent(const struct peer *peer, double now) {
    return peer->was_heard && now - peer->heard_at > silent_seconds;
}

/* Of the ranks that answer, the one that has waited longest; any overdue one goes first. */
static void find_waiter(struct scene *scene) {
    for (const struct peer *peer = scene->peers; peer < scene->peers + scene->ranks; peer++) {
        const struct activity *activity = &peer->activity;
        if (!activity->wait[0] || stall_is_silent(peer, scene->now)) continue;
        const bool is_overdue = !activity->is_patient && activity->waited > scene->limit;
        if (is_overdue < scene->is_overdue) continue;
        if (scene->waiter && is_overdue == scene->is_overdue &&
            activity->waited <= scene->waiter->activity.waited)
            continue;
        scene->waiter = peer;
        scene->is_overdue = is_overdue;
    }
}

static int64_t most_arrivals(const struct scene *scene) {
    int64_t most = 0;
    for (int rank = 0; rank < scene->ranks; rank++)
        if (scene->peers[rank].activity.arrivals > most)
            most = scene->peers[rank].activity.arrivals;
    return most;
}

static void name_culprits(struct buffer *names, const struct scene *scene, enum cause cause) {
    const int64_t most = most_arrivals(scene);
    const bool has_waited = scene->waiter->activity.waited > scene->limit;
    int count = 0;
    for (int rank = 0; rank < scene->ranks; rank++) {
        const struct peer *peer = &scene->peers[rank];
        const struct activity *activity = &peer->activity;
        const bool is_culprit[CAUSE_COUNT] = {
            [SILENT] = stall_is_silent(peer, scene->now) &&
                       (scene->is_overdue || scene->now - peer->heard_at > scene->limit),
            [ELSEWHERE] = peer->was_heard && !activity->wait[0] &&
                          (scene->is_overdue || (has_waited && activity->idle > scene->limit)),
            [BEHIND] = peer->was_heard && scene->is_overdue && activity->arrivals < most,
        };
        if (is_culprit[cause] && count++ < MOST_NAMED)
            buffer_printf(names, "%srank %d on %s", count > 1 ? ", " : "", rank, peer->host);
    }
    if (count > MOST_NAMED) buffer_printf(names, " and %d more", count - MOST_NAMED);
}

static bool hears_all(const struct scene *scene) {
    for (int rank = 0; rank < scene->ranks; rank++)
        if (!scene->peers[rank].was_heard) return false;
    return true;
}

char *stall_find(const struct peer *peers, int ranks, double now, double limit, double grace) {
    static const char *const explanations[CAUSE_COUNT] = {
        [SILENT] = "stopped answering: frozen, dead or cut off from the network",
        [ELSEWHERE] = "did not come: alive, but held up, as by a file system that hangs",
        [BEHIND] = "did not come: alive, but held up in an earlier wait",
    };
    struct scene scene = {.peers = peers, .ranks = ranks, .now = now, .limit = limit + grace};
    find_waiter(&scene);
    if (!scene.waiter) return NULL;
    struct buffer message = {0};
    for (enum cause cause = 0; cause < CAUSE_COUNT && !message.size; cause++) {
        name_culprits(&message, &scene, cause);
        if (message.size) buffer_printf(&message, " %s.", explanations[cause]);
    }
    if (!message.size && !scene.is_overdue) return NULL;
    if (!message.size)
        buffer_printf(&message, "%s",
                      hears_all(&scene)
                          ? "every rank has come, so a GPU, the network or a file system hangs."
                          : "a rank did not come, and no heartbeats arrive that would tell which.");
    buffer_printf(&message,
                  "\nRank %d on %s gave up after %s in %s. The same command resumes from the last "
                  "checkpoint. If the wait was sound, raise run.stall_timeout.",
                  (int)(scene.waiter - peers), scene.waiter->host, human_seconds(limit).text,
                  scene.waiter->activity.wait);
    return message.bytes;
}
