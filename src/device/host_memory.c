#include "device/host_memory.h"

#include "device/cgroup.h"

#include <math.h>
#include <unistd.h>

int64_t host_memory_share(int ranks) {
    const double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    const double allowed = fmin(installed, cgroup_limits("").bytes);
    return (int64_t)(allowed * HOST_MEMORY_PERCENT / 100) / ranks;
}
