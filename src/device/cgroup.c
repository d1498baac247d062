#include "device/cgroup.h"

#include "base/auto.h"
#include "base/strings.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* The file's number, over the period that may follow it. Infinite when the file is absent, or says
 * "max" or -1. */
static double limit_in(const char *folder, const char *name) {
    AUTO_FREE char *path = string_format("%s/%s", folder, name);
    FILE *file = fopen(path, "r");
    if (!file) return INFINITY;
    double limit = -1, period = 1;
    const bool is_limited = fscanf(file, "%lf %lf", &limit, &period) > 0 && limit >= 0;
    fclose(file);
    return is_limited ? limit / period : (double)INFINITY;
}

static void heed_folder(struct cgroup_limits *limits, const char *folder) {
    const double bytes =
        fmin(limit_in(folder, "memory.max"), limit_in(folder, "memory.limit_in_bytes"));
    limits->bytes = fmin(limits->bytes, bytes);
    limits->cores = fmin(limits->cores, limit_in(folder, "cpu.max"));
    const double quota = limit_in(folder, "cpu.cfs_quota_us");
    const double period = limit_in(folder, "cpu.cfs_period_us");
    if (isfinite(period)) limits->cores = fmin(limits->cores, quota / period);
}

/* A line is "NUMBER:CONTROLLERS:/GROUP". Version 1 mounts each set of controllers under its own
 * name, and version 2 names none. A group is also bound by the limits of those above it. */
static void heed_line(struct cgroup_limits *limits, const char *root, char *line) {
    char *controllers = strchr(line, ':'), *group = strstr(line, ":/");
    if (!group || group == controllers) return;
    controllers++;
    *group++ = '\0';
    if (*controllers && !strstr(controllers, "cpu") && !strstr(controllers, "memory")) return;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        *end = '\0';
        AUTO_FREE char *folder = string_format("%s/sys/fs/cgroup/%s%s", root, controllers, group);
        heed_folder(limits, folder);
    }
}

struct cgroup_limits cgroup_limits(const char *root) {
    struct cgroup_limits limits = {INFINITY, INFINITY};
    AUTO_FREE char *path = string_format("%s/proc/self/cgroup", root);
    FILE *groups = fopen(path, "r");
    if (!groups) return limits;
    for (char line[PATH_MAX]; fgets(line, sizeof line, groups);) heed_line(&limits, root, line);
    fclose(groups);
    return limits;
}
