#include "base/exit_hook.h"

#include "base/environment.h"
#include "base/strings.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

struct exit_hook exit_hook_set(const char *script, const char *first, const char *second) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) return (struct exit_hook){0};
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, ends[0], STDIN_FILENO);
    /* A launcher waits until every copy of a rank's output is closed. */
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);

    /* Slurm signals every process of a step. */
    char *command = string_format("trap '' HUP INT TERM USR1 USR2 XCPU; read -r _; %s", script);
    char *path = string_format("PATH=%s", environment_value("PATH") ? getenv("PATH") : "/bin");
    char *const words[] = {"sh", "-c", command, "t5mpi", (char *)first, (char *)second, NULL};
    struct exit_hook hook = {.pipe = ends[1]};
    if (posix_spawn(&hook.shell, "/bin/sh", &files, &attributes, words, (char *[]){path, NULL})) {
        close(ends[1]);
        hook = (struct exit_hook){0};
    }
    close(ends[0]);
    free(path);
    free(command);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return hook;
}

void exit_hook_cancel(struct exit_hook *hook) {
    if (!hook->shell) return;
    kill(hook->shell, SIGKILL);
    waitpid(hook->shell, NULL, 0);
    close(hook->pipe);
    *hook = (struct exit_hook){0};
}
