/* A caller of t5mpi_run with an OpenMP team and a fast timer of its own. It prints how often the
 * timer's handler ran while run/ was being trained: on the team's threads, and on others. Then it
 * prints 1 if its own mask and action for SIGTERM are back. */
#include "t5mpi/t5mpi.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/time.h>
#include <unistd.h>

static _Thread_local bool computes;
static atomic_int on_team, elsewhere;

static void count(int number) {
    (void)number;
    if (access("run/metrics.jsonl", F_OK) == 0 && access("run/model", F_OK) != 0)
        ++*(computes ? &on_team : &elsewhere);
}

int main(int argc, char **argv) {
    int threading;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &threading);
#pragma omp parallel num_threads(2)
    computes = true;
    const struct sigaction action = {.sa_handler = count, .sa_flags = SA_RESTART};
    sigaction(SIGALRM, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
    const int result = t5mpi_run(MPI_COMM_WORLD, argc, argv);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);

    struct sigaction now;
    sigset_t mask;
    sigaction(SIGTERM, NULL, &now);
    sigprocmask(SIG_BLOCK, NULL, &mask);
    printf("%d %d %d\n", on_team, elsewhere,
           now.sa_handler == count && !sigismember(&mask, SIGTERM));
    MPI_Finalize();
    return result;
}
