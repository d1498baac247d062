/* t5mpi.h: runs t5mpi's commands from C, on ranks of the caller's choosing. */
#pragma once
#include <mpi.h>

#ifdef __cplusplus
extern "C" {
#endif

#define T5MPI_API __attribute__((visibility("default")))

enum {
    T5MPI_FINISHED = 0,
    T5MPI_FAILED = 1,
    T5MPI_BAD_INPUT = 2,
    T5MPI_STOPPED = 75, /* The work is saved, and the same command goes on. */
};

/* Such as "0.1.0". */
T5MPI_API const char *t5mpi_version(void);

/* Runs a command line, whose argv[0] is ignored, and returns its exit status on every rank.
 * Collective over `comm`; MPI must allow threads (MPI_THREAD_FUNNELED, or MPI_THREAD_MULTIPLE for
 * saves in the background). One call at a time in a
 * process. While it trains, evaluates or predicts, SIGTERM, SIGUSR1, SIGUSR2, SIGINT, SIGHUP and
 * SIGXCPU ask for a stop. Asynchronous signals are blocked in the calling thread until it returns,
 * and stay blocked in the OpenMP threads that it uses, so the caller's handlers run elsewhere. */
T5MPI_API int t5mpi_run(MPI_Comm comm, int argc, char **argv);

#ifdef __cplusplus
}
#endif
