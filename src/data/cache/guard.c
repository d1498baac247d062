#include "data/cache/guard.h"

#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

static struct mapping *guarded;
static struct sigaction earlier_action;

static void say(const char *text) { (void)!write(STDERR_FILENO, text, strlen(text)); }

/* Safe in a signal handler, and on several threads at once. */
static void end_job(const struct mapping *mapping) {
    static atomic_flag is_ending = ATOMIC_FLAG_INIT;
    while (atomic_flag_test_and_set(&is_ending)) pause();
    say("t5mpi: ");
    say(mapping->path);
    say(": this file of the token cache was cut short or became unreadable while the job used it.\n"
        "Leave data.cache alone while jobs run. The same command tokenizes again if it must, and "
        "resumes from the last checkpoint.\n");
    _exit(1);
}

/* A fault elsewhere happens again on return, and meets the earlier action. */
static void on_bus_error(int number, siginfo_t *info, void *context) {
    (void)context;
    for (const struct mapping *mapping = guarded; mapping; mapping = mapping->next)
        if ((uintptr_t)info->si_addr - (uintptr_t)mapping->bytes < mapping->size) end_job(mapping);
    sigaction(number, &earlier_action, NULL);
}

static uint32_t last_word_of(const struct mapping *mapping) {
    const size_t words = mapping->size / sizeof(uint32_t);
    return words ? ((const volatile uint32_t *)mapping->bytes)[words - 1] : 0;
}

void cache_guard(struct mapping *mapping) {
    const struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};
    if (!guarded) sigaction(SIGBUS, &action, &earlier_action);
    mapping->next = guarded;
    guarded = mapping;
    mapping->last_word = last_word_of(mapping);
}

void cache_guard_release(struct mapping *mapping) {
    struct mapping **link = &guarded;
    while (*link != mapping) link = &(*link)->next;
    *link = mapping->next;
    if (!guarded) sigaction(SIGBUS, &earlier_action, NULL);
}

void cache_guard_check(const struct mapping *mapping) {
    if (last_word_of(mapping) != mapping->last_word) end_job(mapping);
}
