#include "watchdog/launcher.h"

#include "base/auto.h"
#include "base/exit_hook.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/signals.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool may_pause;
static pid_t paused;
static struct exit_hook resume_hook;

static bool is_open_mpi(pid_t process) {
    static const char *const names[] = {"mpirun", "mpiexec", "orterun", "orted", "prte"};
    AUTO_FREE char *path = string_format("/proc/%d/comm", (int)process);
    AUTO(buffer_free) struct buffer name = {0};
    file_read(&name, path, 64);
    bool matches = false;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        matches |= string_starts_with(buffer_text(&name), names[i]);
    return matches && getenv("OMPI_COMM_WORLD_SIZE");
}

static struct exit_hook hook_for(pid_t launcher, const char *script) {
    char number[16];
    snprintf(number, sizeof number, "%d", (int)launcher);
    return exit_hook_set(script, number, "");
}

/* The hook comes first, so that no crash of this rank can leave the launcher paused. */
static void pause_launcher(void) {
    pthread_mutex_lock(&lock);
    const pid_t launcher = getppid();
    if (may_pause && !paused) {
        resume_hook = hook_for(launcher, "kill -CONT $1");
        if (resume_hook.shell && kill(launcher, SIGSTOP) == 0) paused = launcher;
    }
    pthread_mutex_unlock(&lock);
}

void launcher_pause_on_term(void) {
    const bool kills_soon = is_open_mpi(getppid());
    pthread_mutex_lock(&lock);
    may_pause = kills_soon;
    pthread_mutex_unlock(&lock);
    signals_on_parent_term(pause_launcher);
}

bool launcher_is_paused(void) {
    pthread_mutex_lock(&lock);
    const bool is_paused = paused;
    pthread_mutex_unlock(&lock);
    return is_paused;
}

void launcher_resume(void) {
    pthread_mutex_lock(&lock);
    if (paused) kill(paused, SIGCONT);
    exit_hook_cancel(&resume_hook);
    paused = 0;
    may_pause = false;
    pthread_mutex_unlock(&lock);
}

/* It looks often, so that the process id cannot have passed to another process. */
void launcher_end_after_exit(void) {
    const pid_t launcher = getppid();
    if (is_open_mpi(launcher))
        hook_for(launcher, "i=0; while kill -0 $1; do [ $((i += 1)) -gt 50 ] && break; sleep 0.1; "
                           "done; [ $i -gt 50 ] && kill -KILL $1");
}
