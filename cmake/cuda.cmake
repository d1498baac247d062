# Sets T5MPI_GPU_LIBRARY to the object library of the cuda back end and the NCCL transport, or to
# the one that stands in for them without the toolkit.

include(cmake/gpu_tests.cmake)

add_library(t5mpi_no_gpu OBJECT src/backend/cuda/absent.c src/grid/nccl_absent.c)
target_link_libraries(t5mpi_no_gpu PUBLIC t5mpi_options MPI::MPI_C)
set(T5MPI_GPU_LIBRARY t5mpi_no_gpu)

string(TOUPPER "${T5MPI_CUDA}" cuda_wish)
if(NOT cuda_wish)
    return()
endif()

# Stops under T5MPI_CUDA=ON. Under AUTO, says so at `level` and leaves this file.
macro(do_without_cuda level reason)
    if(NOT cuda_wish STREQUAL "AUTO")
        message(FATAL_ERROR "T5MPI_CUDA is ON, but ${reason}")
    endif()
    message(${level} "Building without the cuda back end: ${reason}")
    return()
endmacro()

# A cubin also runs on later cards of its major version, so the first of each is enough. The newest
# is kept as PTX too, which the driver compiles for cards that came after this toolkit.
function(default_cuda_architectures out nvcc)
    execute_process(COMMAND ${nvcc} --list-gpu-arch OUTPUT_VARIABLE listing
                    COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX MATCHALL "[0-9]+" known "${listing}")
    list(SORT known COMPARE NATURAL)
    set(chosen)
    set(covered_major 0)
    foreach(architecture ${known})
        math(EXPR major "${architecture} / 10")
        if(architecture GREATER_EQUAL 75 AND major GREATER covered_major)
            list(APPEND chosen ${architecture})
            set(covered_major ${major})
        endif()
    endforeach()
    list(JOIN chosen "-real;" chosen)
    set(${out} "${chosen}" PARENT_SCOPE)
endfunction()

if(NOT CMAKE_CUDA_COMPILER)
    find_program(T5MPI_NVCC nvcc PATHS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda
                 PATH_SUFFIXES bin)
    if(T5MPI_NVCC AND NOT DEFINED ENV{CUDACXX})
        set(ENV{CUDACXX} ${T5MPI_NVCC})
    endif()
    unset(CMAKE_CUDA_COMPILER CACHE) # Looks again, in case the toolkit has come since.
    include(CheckLanguage)
    check_language(CUDA)
endif()
if(NOT CMAKE_CUDA_COMPILER)
    do_without_cuda(STATUS "no working nvcc was found. Put CUDA 12 or 13 on PATH, with a host \
compiler that it supports.")
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    default_cuda_architectures(architectures ${CMAKE_CUDA_COMPILER})
    set(CMAKE_CUDA_ARCHITECTURES "${architectures}" CACHE STRING "The GPUs to build kernels for")
endif()
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_EXTENSIONS OFF)
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
    do_without_cuda(WARNING "nvcc is version ${CMAKE_CUDA_COMPILER_VERSION}. Use CUDA 12 or 13.")
endif()

find_package(CUDAToolkit REQUIRED)
if(NOT TARGET CUDA::cublas)
    do_without_cuda(WARNING "the CUDA toolkit has no cuBLAS. Install libcublas-dev.")
endif()

set(nccl_hints ${NCCL_ROOT} ENV NCCL_ROOT ENV NCCL_HOME ${CUDAToolkit_LIBRARY_DIR}/..)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${nccl_hints} PATH_SUFFIXES include)
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${nccl_hints} PATH_SUFFIXES lib lib64)
if(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
    do_without_cuda(WARNING "NCCL was not found. Install libnccl-dev, load its module, or set \
NCCL_ROOT to the folder that holds its include and lib.")
endif()

file(GLOB gpu_sources CONFIGURE_DEPENDS src/backend/cuda/*.c src/backend/cuda/*.cu)
list(FILTER gpu_sources EXCLUDE REGEX "/absent.c$")
add_library(t5mpi_gpu OBJECT ${gpu_sources} src/grid/nccl.c)
target_include_directories(t5mpi_gpu SYSTEM PRIVATE ${NCCL_INCLUDE_DIR} ${MPI_C_INCLUDE_DIRS})
# None of these needs the driver's library until a GPU is asked for.
target_link_libraries(t5mpi_gpu PUBLIC t5mpi_options CUDA::cudart_static CUDA::cublas
                                       CUDA::cublasLt ${NCCL_LIBRARY})

set(nvcc_options -Xcompiler=-Wall,-Wextra)
if(T5MPI_WERROR)
    list(APPEND nvcc_options --Werror=all-warnings -Xcompiler=-Werror)
endif()
target_compile_options(t5mpi_gpu PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")

set(T5MPI_GPU_LIBRARY t5mpi_gpu)
message(STATUS "Building the cuda back end for ${CMAKE_CUDA_ARCHITECTURES}")
