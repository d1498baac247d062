/* Runs a t5mpi command on the first half of the ranks, and leaves the others free. */
#include <t5mpi/t5mpi.h>

int main(int argc, char **argv) {
    int threading, rank, ranks;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &threading);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    const int trains = rank < ranks / 2;
    MPI_Comm half;
    MPI_Comm_split(MPI_COMM_WORLD, trains, rank, &half);
    const int result = trains ? t5mpi_run(half, argc, argv) : T5MPI_FINISHED;

    MPI_Comm_free(&half);
    MPI_Finalize();
    return result;
}
