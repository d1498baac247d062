# Sets T5MPI_GPU_LIBRARY to the object library of the cuda back end and the NCCL transport, or to
# the one that stands in for them without the toolkit.

add_library(t5mpi_no_gpu OBJECT src/backend/cuda/absent.c src/grid/nccl_absent.c)
target_link_libraries(t5mpi_no_gpu PUBLIC t5mpi_options MPI::MPI_C)
set(T5MPI_GPU_LIBRARY t5mpi_no_gpu)
