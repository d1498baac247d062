#include "base/lease.h"

#include "base/environment.h"
#include "base/files.h"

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
static void make_printable(char *name) {
    for (; *name; name++)
        if (*name < ' ' || *name > '~') *name = '?';
}

struct lease lease_own(void) {
    struct lease lease = {.pid = getpid(),
                          .job = strtoll(environment("SLURM_JOB_ID"), NULL, 10),
                          .restarts = strtoll(environment("SLURM_RESTART_COUNT"), NULL, 10)};
    snprintf(lease.host, sizeof lease.host, "%s", host_name().text);
    snprintf(lease.cluster, sizeof lease.cluster, "%s", environment("SLURM_CLUSTER_NAME"));
    make_printable(lease.host);
    make_printable(lease.cluster);
    return lease;
}

status lease_write(int *descriptor, const struct lease *lease, const char *path) {
    /* A child that inherited the descriptor would keep the lock after this process has died. */
    *descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (*descriptor < 0) return fail_errno("%s: cannot write it", path);
    const bool is_locked = flock(*descriptor, LOCK_EX | LOCK_NB) == 0;
    json_t *object =
        json_pack("{ss sI sb ss sI sI}", "host", lease->host, "pid", (json_int_t)lease->pid,
                  "locked", is_locked, "cluster", lease->cluster, "job", (json_int_t)lease->job,
                  "restarts", (json_int_t)lease->restarts);
    char *text = json_dumps(object, 0);
    REQUIRE(text);
    status result = file_write_at(*descriptor, text, strlen(text), 0, path);
    /* The file stays open, so NFS would otherwise show other hosts nothing of it. */
    if (fdatasync(*descriptor) != 0) result = fail_errno("%s: cannot write it", path);
    free(text);
    json_decref(object);
    return result;
}

static int64_t integer_at(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static void copy_text_at(char *out, size_t size, const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    snprintf(out, size, "%s", text ? text : "");
    make_printable(out);
}

status lease_read(struct lease *out, const char *path) {
    struct buffer text = {0};
    const status loaded = file_read(&text, path, LARGEST_FILE);
    json_t *object = json_loads(buffer_text(&text), 0, NULL);
    buffer_free(&text);
    *out = (struct lease){.pid = integer_at(object, "pid"),
                          .is_locked = json_is_true(json_object_get(object, "locked")),
                          .job = integer_at(object, "job"),
                          .restarts = integer_at(object, "restarts")};
    copy_text_at(out->host, sizeof out->host, object, "host");
    copy_text_at(out->cluster, sizeof out->cluster, object, "cluster");
    json_decref(object);
    if (loaded.code != STATUS_OK && path_exists(path)) return loaded;
    return out->pid > 0 ? OK : fail(STATUS_DAMAGED, "%s: is not a lease.", path);
}

/* The shared lock lets several processes probe at once. */
static enum verdict probe_lock(const char *path) {
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return LEASE_UNKNOWN;
    const int error = flock(descriptor, LOCK_SH | LOCK_NB) == 0 ? 0 : errno;
    close(descriptor);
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
