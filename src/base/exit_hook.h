/* exit_hook.h: a shell command that runs once this process has ended, by SIGKILL too. It waits in a
 * child process with a session of its own, which a signal to this process group does not reach. */
#pragma once
#include <sys/types.h>

/* Zeroed, it is not set. */
struct exit_hook {
    pid_t shell;
    int pipe;
};

/* The script gets the two texts as $1 and $2, and no output. Where no shell can be started, the
 * hook is not set. */
struct exit_hook exit_hook_set(const char *script, const char *first, const char *second);
/* Accepts a hook that is not set. */
void exit_hook_cancel(struct exit_hook *hook);
