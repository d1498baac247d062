#include "base/lease.h"

#include "base/auto.h"
#include "base/environment.h"
#include "base/files.h"
#include "base/model_json.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

enum { LARGEST_FILE = 1 << 16 };

static const char *environment(const char *name) {
    const char *value = getenv(name);
    return value ? value : "";
}

/* Keeps a name fit for JSON and for a message, whatever the system calls itself. */
static void copy_printable(char *out, size_t size, const char *name) {
    snprintf(out, size, "%s", name);
    for (; *out; out++)
        if (*out < ' ' || *out > '~') *out = '?';
}

struct lease lease_own(void) {
    struct lease lease = {.pid = getpid(),
                          .job = strtoll(environment("SLURM_JOB_ID"), NULL, 10),
                          .restarts = strtoll(environment("SLURM_RESTART_COUNT"), NULL, 10)};
    copy_printable(lease.host, sizeof lease.host, host_name().text);
    copy_printable(lease.cluster, sizeof lease.cluster, environment("SLURM_CLUSTER_NAME"));
    return lease;
}

status lease_write(int *descriptor, const struct lease *lease, const char *path) {
    /* A child that inherited the descriptor would keep the lock after this process has died. */
    *descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (*descriptor < 0) return fail_errno("%s: cannot write it", path);
    const bool is_locked = flock(*descriptor, LOCK_EX | LOCK_NB) == 0;
    json_auto_t *object =
        json_pack("{ss sI sb ss sI sI}", "host", lease->host, "pid", (json_int_t)lease->pid,
                  "locked", is_locked, "cluster", lease->cluster, "job", (json_int_t)lease->job,
                  "restarts", (json_int_t)lease->restarts);
    AUTO_FREE char *text = json_dumps(object, 0);
    REQUIRE(text);
    status result = file_write_at(*descriptor, text, strlen(text), 0, path);
    /* The file stays open, so NFS would otherwise show other hosts nothing of it. */
    if (fdatasync(*descriptor) != 0) result = fail_errno("%s: cannot write it", path);
    return result;
}

static int64_t integer_at(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

status lease_read(struct lease *out, const char *path) {
    AUTO(buffer_free) struct buffer text = {0};
    const status loaded = file_read(&text, path, LARGEST_FILE);
    json_auto_t *object = json_loads(buffer_text(&text), 0, NULL);
    *out = (struct lease){.pid = integer_at(object, "pid"),
                          .is_locked = json_is_true(json_object_get(object, "locked")),
                          .job = integer_at(object, "job"),
                          .restarts = integer_at(object, "restarts")};
    copy_printable(out->host, sizeof out->host, model_json_text(object, "host"));
    copy_printable(out->cluster, sizeof out->cluster, model_json_text(object, "cluster"));
    if (loaded.code != STATUS_OK && path_exists(path)) return loaded;
    return out->pid > 0 ? OK : fail(STATUS_DAMAGED, "%s: is not a lease.", path);
}

/* The shared lock lets several processes probe at once. */
static enum verdict probe_lock(const char *path) {
    AUTO_CLOSE const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return LEASE_UNKNOWN;
    const int error = flock(descriptor, LOCK_SH | LOCK_NB) == 0 ? 0 : errno;
    return error == 0 ? LEASE_DEAD : error == EWOULDBLOCK ? LEASE_LIVE : LEASE_UNKNOWN;
}

enum verdict lease_judge(const struct lease *other, const char *path, const struct lease *own) {
    const enum verdict by_lock = other->is_locked ? probe_lock(path) : LEASE_UNKNOWN;
    if (by_lock != LEASE_UNKNOWN && strcmp(other->host, own->host) == 0) return by_lock;
    /* This outranks another host's lock, which a file server may keep after that host has died. */
    const bool is_earlier_attempt = own->job > 0 && other->job == own->job &&
                                    strcmp(other->cluster, own->cluster) == 0 &&
                                    other->restarts < own->restarts;
    if (is_earlier_attempt) return LEASE_DEAD;
    /* On some file systems, a host does not see the locks of others. */
    return by_lock == LEASE_LIVE ? LEASE_LIVE : LEASE_UNKNOWN;
}
