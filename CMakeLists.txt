cmake_minimum_required(VERSION 3.22)
project(t5mpi VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Trains, evaluates and runs T5 models on a grid of MPI ranks")

set(T5MPI_CUDA AUTO CACHE STRING "Build the cuda back end: ON, OFF, or AUTO when nvcc is found")
option(T5MPI_TESTS "Build the tests and the GPU emulator" OFF)
option(T5MPI_WERROR "Treat warnings as errors" OFF)
option(T5MPI_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)
option(T5MPI_FUZZ "Build tests/fuzz with libFuzzer; needs clang. See scripts/fuzz.sh" OFF)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/libraries.cmake)
include(cmake/folder.cmake)
include(cmake/cuda.cmake)
include(cmake/embed.cmake)

include(src/folders.cmake)
include(cmake/arrow.cmake)
target_compile_definitions(t5mpi_metrics PRIVATE T5MPI_VERSION="${PROJECT_VERSION}")
# It runs at every build, and rewrites its one small file only when the commit is another.
add_custom_target(t5mpi_commit
                  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION}
                          -DOUTPUT=${PROJECT_BINARY_DIR}/commit.c
                          -P ${PROJECT_SOURCE_DIR}/cmake/commit.cmake
                  BYPRODUCTS ${PROJECT_BINARY_DIR}/commit.c VERBATIM)
target_sources(t5mpi_version PRIVATE ${PROJECT_BINARY_DIR}/commit.c)
add_dependencies(t5mpi_version t5mpi_commit)
t5mpi_embed_project_files(t5mpi_cli
                          input.toml=packaging/project.toml
                          train.csv=inputs/bookings-train.csv
                          validation.csv=inputs/bookings-validation.csv
                          jobs/finetune.slurm=jobs/finetune.slurm
                          jobs/pretrain.slurm=jobs/pretrain.slurm
                          jobs/evaluate.slurm=jobs/evaluate.slurm
                          jobs/predict.slurm=jobs/predict.slurm
                          jobs/rank.slurm=jobs/rank.slurm
                          jobs/embed.slurm=jobs/embed.slurm
                          jobs/selftest.slurm=jobs/selftest.slurm
                          jobs/t5mpi-job.sh=jobs/t5mpi-job.sh)

# What needs CUDA is linked last, as one object library, so that the same layers also serve a build
# without the toolkit and the tests' emulator.
add_executable(t5mpi src/cli/main.c)
target_link_libraries(t5mpi PRIVATE t5mpi_cli ${T5MPI_GPU_LIBRARY})

if(NOT T5MPI_SANITIZE AND NOT T5MPI_FUZZ)
    include(cmake/shared_library.cmake)
    include(cmake/install.cmake)
endif()

if(T5MPI_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
