/* main.c: starts MPI, makes sure that the launch is sound, and runs the command. */
#include "base/signals.h"
#include "cli/commands.h"
#include "job/state.h"
#include "t5mpi/t5mpi.h"
#include "watchdog/watchdog.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static long number_in(const char *variable) {
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : 0;
}

/* Alone, Open MPI would look for ssh, start a daemon, probe for networks, and race other lone
 * processes for one session folder. It would also load components that one rank has no use for,
 * and have hwloc list PCI devices and displays, which together take longer than all the rest. */
static void start_quickly_if_alone(void) {
    if (getenv("OMPI_COMM_WORLD_SIZE") || getenv("PMIX_RANK") || getenv("PMI_RANK")) return;
    setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
    setenv("OMPI_MCA_orte_create_session_dirs", "0", 0);
    setenv("OMPI_MCA_pml", "ob1", 0);
    setenv("OMPI_MCA_btl", "self", 0);
    setenv("OMPI_MCA_coll", "basic,libnbc,self", 0);
    setenv("OMPI_MCA_osc", "^monitoring,pt2pt,rdma,sm,ucx", 0);
    setenv("OMPI_MCA_op", "^avx", 0);
    setenv("HWLOC_PLUGINS_PATH", "", 0);
    setenv("HWLOC_COMPONENTS", "-linuxio,-x86", 0);
}

static void configure_mpi_io(void) {
    /* Open MPI names a shared file pointer's semaphore after the file alone, so one that another
     * user's job left in /dev/shm would fail a save. t5mpi uses no shared file pointer. */
    setenv("OMPI_MCA_sharedfp", "^sm,lockedfile", 0);
    /* Each writer already has whole stripes of its own. So Open MPI need not exchange them again,
     * nor lock the whole file around each write, as it would on NFS. */
    setenv("OMPI_MCA_fcoll", "individual", 0);
    setenv("OMPI_MCA_fs_ufs_lock_algorithm", "1", 0);
}

/* Only saves in the background call MPI from a second thread, which some builds of MPI do badly. */
static int wanted_threading(int argc, char **argv) {
    const bool may_save = dispatch_trains(argc, argv) && !number_in("T5MPI_FUNNELED");
    return may_save ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED;
}

/* srun without PMIx can start N tasks that each think that they are the whole job. Under mpirun,
 * and in a batch shell, Slurm's variables say nothing of the ranks. */
static long tasks_started_apart(void) {
    int size;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const long tasks = number_in("SLURM_STEP_NUM_TASKS");
    return size == 1 && !getenv("OMPI_COMM_WORLD_SIZE") && tasks > 1 ? tasks : 0;
}

static int refuse_separate_tasks(long tasks) {
    if (number_in("SLURM_PROCID") == 0)
        fprintf(stderr,
                "t5mpi: srun started %ld tasks, but each sees an MPI world of 1, so they would "
                "overwrite each other's work.\nLaunch with `srun --mpi=pmix` (Open MPI), `srun "
                "--mpi=pmi2` (MPICH) or `mpirun`. For the job scripts, set SLURM_MPI_TYPE or "
                "T5MPI_LAUNCHER.\n",
                tasks);
    return T5MPI_BAD_INPUT;
}

/* With stderr closed, the log would be written into the first file that is opened. */
static void fill_closed_standard_streams(void) {
    int descriptor;
    do descriptor = open("/dev/null", O_RDONLY);
    while (descriptor >= 0 && descriptor <= STDERR_FILENO);
    close(descriptor);
}

/* MPICH links UCX, which catches SIGHUP as it loads, even under nohup. This runs before that. */
static struct sigaction inherited_hangup;
static void note_hangup(void) { sigaction(SIGHUP, NULL, &inherited_hangup); }
__attribute__((used, section(".preinit_array"))) static void (*first)(void) = note_hangup;

int main(int argc, char **argv) {
    sigaction(SIGHUP, &inherited_hangup, NULL);
    fill_closed_standard_streams();
    /* Before MPI starts its threads, and never ended: no stop signal may kill this process. */
    signals_begin(dispatch_can_stop(argc, argv));
    start_quickly_if_alone();
    configure_mpi_io();
    /* NCCL then begins kernels in the order of the calls, so that the two axes can run at once. */
    setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 0);
    watchdog_start(state_copy_failure);
    watchdog_enter("the start of MPI");
    int threading;
    MPI_Init_thread(&argc, &argv, wanted_threading(argc, argv), &threading);
    watchdog_leave();
    const long tasks = tasks_started_apart();
    const int result = tasks ? refuse_separate_tasks(tasks) : t5mpi_run(MPI_COMM_WORLD, argc, argv);
    watchdog_enter("the end of MPI");
    MPI_Finalize();
    watchdog_leave();
    watchdog_stop();
    return result;
}
