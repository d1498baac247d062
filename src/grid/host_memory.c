#include "grid/host_memory.h"

#include "base/strings.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Infinite when the file is absent or says "max". */
static double limit_in(const char *path) {
    double limit = INFINITY;
    FILE *file = fopen(path, "r");
    if (!file) return INFINITY;
    if (fscanf(file, "%lf", &limit) != 1) limit = INFINITY;
    fclose(file);
    return limit;
}

/* A control group is also bound by the limits of those above it. Shortens `group` to nothing. */
static double least_limit(const char *mount, char *group, const char *name) {
    double least = INFINITY;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        char *path = string_format("%s%s/%s", mount, group, name);
        least = fmin(least, limit_in(path));
        free(path);
    }
    return least;
}

static double limit_of_job(void) {
    double least = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    FILE *groups = fopen("/proc/self/cgroup", "r");
    if (!groups) return least;
    for (char line[PATH_MAX]; fgets(line, sizeof line, groups);) {
        line[strcspn(line, "\n")] = '\0';
        char *group = strchr(line, '/');
        if (group && string_starts_with(line, "0::"))
            least = fmin(least, least_limit("/sys/fs/cgroup", group, "memory.max"));
        else if (group && strstr(line, ":memory:"))
            least =
                fmin(least, least_limit("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"));
    }
    fclose(groups);
    return least;
}

int64_t host_memory_share(int ranks) {
    return (int64_t)(limit_of_job() * HOST_MEMORY_PERCENT / 100) / ranks;
}
