#include "base/lease.h"

#include "base/environment.h"
#include "base/files.h"
#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

enum { LARGEST_FILE = 1 << 16, START_TIME_FIELD = 22 };
enum { PROCESS_GONE = -1, PROCESS_HIDDEN = -2 };

/* What squeue prints about a job that has no process left. */
static const char *const ended_replies[] = {
    "BOOT_FAIL", "CANCELLED",     "COMPLETED", "DEADLINE",  "FAILED",  "NODE_FAIL",
    "PENDING",   "OUT_OF_MEMORY", "REQUEUE",   "PREEMPTED", "TIMEOUT", "Invalid job id"};

/* `line` is that of /proc/PID/stat, whose second field is any text in brackets. */
static int64_t parse_start_time(const char *line) {
    const char *field = strrchr(line, ')');
    if (!field || !field[1]) return PROCESS_HIDDEN;
    if (field[2] == 'Z' || field[2] == 'X') return PROCESS_GONE;
    for (int i = 2; field && i < START_TIME_FIELD; i++) field = strchr(field + 1, ' ');
    return field ? strtoll(field, NULL, 10) : PROCESS_HIDDEN;
}

static int64_t start_time(int64_t pid) {
    if (kill((pid_t)pid, 0) != 0 && errno == ESRCH) return PROCESS_GONE;
    char *path = string_format("/proc/%" PRId64 "/stat", pid);
    struct buffer line = {0};
    file_read(&line, path, LARGEST_FILE);
    const int64_t started = parse_start_time(buffer_text(&line));
    buffer_free(&line);
    free(path);
    return started;
}

/* Leaves the name empty where the system does not tell. */
static void name_machine(char *name, size_t size) {
    struct buffer boot = {0};
    struct stat space;
    if (file_read(&boot, "/proc/sys/kernel/random/boot_id", LARGEST_FILE).code == STATUS_OK &&
        stat("/proc/self/ns/pid", &space) == 0)
        snprintf(name, size, "%.36s/%ju", buffer_text(&boot), (uintmax_t)space.st_ino);
    buffer_free(&boot);
}

static const char *environment(const char *name) {
    const char *value = getenv(name);
    return value ? value : "";
}

/* Keeps a name fit for JSON and for a message, whatever the system calls itself. */
static void make_printable(char *name) {
    for (; *name; name++)
        if (*name < ' ' || *name > '~') *name = '?';
}

struct lease lease_own(const char *folder) {
    struct lease lease = {.pid = getpid(),
                          .started = start_time(getpid()),
                          .job = strtoll(environment("SLURM_JOB_ID"), NULL, 10),
                          .restarts = strtoll(environment("SLURM_RESTART_COUNT"), NULL, 10)};
    struct stat info;
    if (stat(folder, &info) == 0) lease.inode = (int64_t)info.st_ino;
    char *path = path_absolute(folder);
    lease.place = XXH32(path, strlen(path), 0);
    free(path);
    snprintf(lease.host, sizeof lease.host, "%s", host_name().text);
    name_machine(lease.machine, sizeof lease.machine);
    snprintf(lease.cluster, sizeof lease.cluster, "%s", environment("SLURM_CLUSTER_NAME"));
    make_printable(lease.host);
    make_printable(lease.cluster);
    return lease;
}

status lease_write(const struct lease *lease, const char *path) {
    const int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0) return fail_errno("%s: cannot write it", path);
    json_t *object = json_pack("{ss ss sI sI sI sI ss sI sI}", "host", lease->host, "machine",
                               lease->machine, "pid", (json_int_t)lease->pid, "started",
                               (json_int_t)lease->started, "inode", (json_int_t)lease->inode,
                               "place", (json_int_t)lease->place, "cluster", lease->cluster, "job",
                               (json_int_t)lease->job, "restarts", (json_int_t)lease->restarts);
    char *text = json_dumps(object, 0);
    REQUIRE(text);
    status result = file_write_at(descriptor, text, strlen(text), 0, path);
    if (close(descriptor) != 0) result = fail_errno("%s: cannot write it", path);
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
                          .started = integer_at(object, "started"),
                          .inode = integer_at(object, "inode"),
                          .place = integer_at(object, "place"),
                          .job = integer_at(object, "job"),
                          .restarts = integer_at(object, "restarts")};
    copy_text_at(out->host, sizeof out->host, object, "host");
    copy_text_at(out->machine, sizeof out->machine, object, "machine");
    copy_text_at(out->cluster, sizeof out->cluster, object, "cluster");
    json_decref(object);
    if (loaded.code != STATUS_OK && path_exists(path)) return loaded;
    return out->pid > 0 ? OK : fail(STATUS_DAMAGED, "%s: is not a claim.", path);
}

static bool in_one_cluster(const struct lease *a, const struct lease *b) {
    return a->job > 0 && b->job > 0 && strcmp(a->cluster, b->cluster) == 0;
}

enum verdict lease_judge(const struct lease *other, const struct lease *own) {
    if (own->machine[0] && strcmp(other->machine, own->machine) == 0) {
        if (other->inode != own->inode && other->place != own->place) return LEASE_DEAD;
        const int64_t started = start_time(other->pid);
        if (started != PROCESS_HIDDEN) return started == other->started ? LEASE_LIVE : LEASE_DEAD;
    }
    const bool is_earlier_attempt =
        in_one_cluster(other, own) && other->job == own->job && other->restarts < own->restarts;
    return is_earlier_attempt ? LEASE_DEAD : LEASE_UNKNOWN;
}

enum verdict lease_ask_slurm(const struct lease *other, const struct lease *own) {
    const bool may_know = own->job > 0 ? in_one_cluster(other, own) : other->job > 0;
    if (!may_know || other->job == own->job) return LEASE_UNKNOWN;
    /* The child inherits this thread's blocked signals. */
    char *command = string_format(
        "timeout -s KILL 10 squeue --noheader --states=all --format=%%T --jobs=%" PRId64 " 2>&1",
        other->job);
    FILE *output = popen(command, "re");
    free(command);
    if (!output) return LEASE_UNKNOWN;
    char reply[256] = {0};
    const size_t length = fread(reply, 1, sizeof reply - 1, output);
    pclose(output);
    /* The id of an array's last job stands for all its jobs, and then says nothing. */
    if (length == 0 || strcspn(reply, "\n") < length - 1) return LEASE_UNKNOWN;
    if (strstr(reply, "SUSPENDED") || strstr(reply, "STOPPED")) return LEASE_LIVE;
    for (size_t i = 0; i < COUNT_OF(ended_replies) && own->job > 0; i++)
        if (strstr(reply, ended_replies[i])) return LEASE_DEAD;
    return LEASE_UNKNOWN;
}
