/* The limits of control groups, read from a mock of /proc and /sys. */
#include "unit.h"

#include "base/files.h"
#include "device/cgroup.h"

#include <math.h>
#include <stdlib.h>

/* `files` has a path and then its contents, up to a NULL. */
static struct cgroup_limits limits_with(const char *const *files) {
    char root[] = "/tmp/t5mpi-cgroup-XXXXXX";
    assert_non_null(mkdtemp(root));
    for (; *files; files += 2) {
        char *path = path_join(root, files[0]), *folder = path_parent(path);
        assert_ok(folder_create(folder));
        assert_ok(file_replace(path, files[1], strlen(files[1])));
        free(folder);
        free(path);
    }
    const struct cgroup_limits limits = cgroup_limits(root);
    assert_ok(folder_remove(root));
    return limits;
}

// clang-format off
static void the_least_limit_above_a_group_of_version_2_holds(void **state) {
    (void)state;
    const struct cgroup_limits limits = limits_with((const char *[]){
        "proc/self/cgroup",                  "0::/job/task\n",
        "sys/fs/cgroup/job/cpu.max",         "250000 100000\n",
        "sys/fs/cgroup/job/memory.max",      "4096\n",
        "sys/fs/cgroup/job/task/cpu.max",    "max 100000\n",
        "sys/fs/cgroup/job/task/memory.max", "8192\n",
        "sys/fs/cgroup/other/cpu.max",       "100000 100000\n",
        NULL});
    assert_true(limits.cores == 2.5 && limits.bytes == 4096);
}

/* A container sees its own group at the mount, though /proc gives the host's name for it. */
static void a_container_of_version_1_limits_cores_and_memory(void **state) {
    (void)state;
    const struct cgroup_limits limits = limits_with((const char *[]){
        "proc/self/cgroup", "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n0::/\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us",  "200000\n",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "50000\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes",  "4096\n",
        NULL});
    assert_true(limits.cores == 4 && limits.bytes == 4096);
}

static void groups_without_limits_set_none(void **state) {
    (void)state;
    const struct cgroup_limits limits = limits_with((const char *[]){
        "proc/self/cgroup",                    "1:cpu:/\nnonsense:/\n\n0::/\n",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us",  "-1\n",
        "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n",
        "sys/fs/cgroup/memory.max",            "max\n",
        NULL});
    assert_true(isinf(limits.cores) && isinf(limits.bytes));
    assert_true(isinf(limits_with((const char *[]){NULL}).cores));
}
// clang-format on

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_least_limit_above_a_group_of_version_2_holds),
        cmocka_unit_test(a_container_of_version_1_limits_cores_and_memory),
        cmocka_unit_test(groups_without_limits_set_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
