/* cgroup.h: what a container or the batch system allows this process, through control groups. */
#pragma once

/* Each is infinite where there is no limit. */
struct cgroup_limits {
    double bytes; /* Of memory. */
    double cores; /* Of processor time. */
};

/* Reads /proc and /sys under `root`, which is "" outside tests. It knows both versions. */
struct cgroup_limits cgroup_limits(const char *root);
