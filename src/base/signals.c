#include "base/signals.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/stop.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

/* Besides Slurm's own two: Ctrl-C, a closed terminal, and other schedulers' warnings. */
static const int stop_signals[] = {SIGTERM, SIGUSR1, SIGINT, SIGHUP, SIGUSR2, SIGXCPU};
/* A thread raises these signals itself, and blocking them would only hide the crash report. */
static const int synchronous_signals[] = {SIGSEGV, SIGBUS,  SIGFPE, SIGILL,
                                          SIGABRT, SIGTRAP, SIGSYS, SIGPIPE};
/* The signal thread also waits for this signal, so that signals_end can wake the thread. It is
 * ignored by default, so nothing is lost if another process sends it. */
enum { WAKE_SIGNAL = SIGURG };

static struct {
    int depth;
    double began_at;
    sigset_t earlier_mask, awaited, changed;
    struct sigaction earlier_actions[NSIG];
    pthread_t thread;
    atomic_bool is_ending;
    void (*_Atomic on_parent_term)(void);
} signals;

/* Slurm signals a rank two or three times, so a repeat means nothing more. */
static void request_stop(int number) {
    (void)number;
    stop_request(STOP_SIGNAL);
}

static void *take_signals(void *unused) {
    sigset_t mask;
    sigorset(&mask, &signals.earlier_mask, &signals.awaited);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    const struct timespec tick = {.tv_nsec = CLOCK_TICK_MILLISECONDS * 1000000L};
    while (!signals.is_ending) {
        siginfo_t info;
        const int number = sigtimedwait(&signals.awaited, &info, &tick);
        clock_awake_seconds();
        if (number < 0 || number == WAKE_SIGNAL) continue;
        void (*const action)(void) = signals.on_parent_term;
        if (action && number == SIGTERM && info.si_pid == getppid()) action();
        request_stop(number);
    }
    return unused;
}

static void change_action(int number, void (*handler)(int)) {
    const struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    sigaction(number, &action, &signals.earlier_actions[number]);
    sigaddset(&signals.changed, number);
}

/* The handler is for threads that are not ours, where the default action would kill the process. */
static void catch_stop_signal(int number) {
    struct sigaction earlier;
    sigaction(number, NULL, &earlier);
    if (number == SIGHUP && earlier.sa_handler == SIG_IGN) return; /* Under nohup. */
    change_action(number, request_stop);
    sigaddset(&signals.awaited, number);
}

void signals_block(void) {
    sigset_t blocked;
    sigfillset(&blocked);
    for (size_t i = 0; i < COUNT_OF(synchronous_signals); i++)
        sigdelset(&blocked, synchronous_signals[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, NULL);
}

void signals_begin(bool can_stop) {
    if (signals.depth++) return;
    signals.began_at = clock_seconds();
    stop_forget();
    pthread_sigmask(SIG_BLOCK, NULL, &signals.earlier_mask);
    signals_block();
    sigemptyset(&signals.changed);
    sigemptyset(&signals.awaited);
    sigaddset(&signals.awaited, WAKE_SIGNAL);
    change_action(SIGXFSZ, SIG_IGN); /* Then a file-size limit is an error to report. */
    if (can_stop) change_action(SIGPIPE, SIG_IGN);
    for (size_t i = 0; can_stop && i < COUNT_OF(stop_signals); i++)
        catch_stop_signal(stop_signals[i]);
    signals.is_ending = false;
    REQUIRE(pthread_create(&signals.thread, NULL, take_signals, NULL) == 0);
}

void signals_end(void) {
    if (--signals.depth) return;
    signals.is_ending = true;
    pthread_kill(signals.thread, WAKE_SIGNAL);
    pthread_join(signals.thread, NULL);
    /* The mask goes first, so that pending signals still meet these actions. */
    pthread_sigmask(SIG_SETMASK, &signals.earlier_mask, NULL);
    for (int number = 1; number < NSIG; number++)
        if (sigismember(&signals.changed, number) == 1)
            sigaction(number, &signals.earlier_actions[number], NULL);
}

void signals_on_parent_term(void (*action)(void)) { signals.on_parent_term = action; }

double signals_began_at(void) { return signals.began_at; }
