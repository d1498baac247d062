# The emulated GPU, and the unchanged CUDA sources built for it by the host compilers.

include(CheckCXXSourceRuns)

# Device code runs on fibers, which AddressSanitizer cannot follow, and it must be fast in every
# build. It is checked for alignment instead, and the emulator guards its memory.
add_library(emulator_options INTERFACE)
target_include_directories(emulator_options INTERFACE include)
target_link_libraries(emulator_options INTERFACE t5mpi_options)
set(device_options -O2 -g1 -fno-sanitize=all -fno-strict-aliasing -fcf-protection=none)
set(CMAKE_REQUIRED_QUIET ON)
check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"avx2\"); }" EMULATOR_HAS_AVX2)
if(EMULATOR_HAS_AVX2)
    list(APPEND device_options -mavx2 -mfma)
endif()
set(kernel_options ${device_options} -fsanitize=alignment -fno-sanitize-recover=alignment)
target_link_options(emulator_options INTERFACE -fsanitize=alignment)

file(GLOB device_sources CONFIGURE_DEPENDS device/*.cpp)
set_source_files_properties(${device_sources} PROPERTIES COMPILE_OPTIONS "${device_options};-O3")
add_library(emulator STATIC ${device_sources})
target_link_libraries(emulator PUBLIC emulator_options MPI::MPI_C)

function(compile_as_kernels)
    set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX
                                COMPILE_OPTIONS "${kernel_options};-Wno-unknown-pragmas")
endfunction()

file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/cuda/*.cu)
file(GLOB host_code CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/cuda/*.c
     ${PROJECT_SOURCE_DIR}/src/grid/nccl.c)
list(FILTER host_code EXCLUDE REGEX "/absent.c$")
compile_as_kernels(${kernels})
add_library(t5mpi_emulated_gpu OBJECT ${kernels} ${host_code})
target_link_libraries(t5mpi_emulated_gpu PUBLIC emulator)

add_executable(t5mpi-emulated ${PROJECT_SOURCE_DIR}/src/cli/main.c)
target_link_libraries(t5mpi-emulated PRIVATE t5mpi_cli t5mpi_emulated_gpu)

add_executable(emulated-check check_ops.c)
target_link_libraries(emulated-check PRIVATE t5mpi_grid t5mpi_emulated_gpu)

foreach(program planted replay)
    compile_as_kernels(${program}.cu)
    add_executable(emulated-${program} ${program}.cu)
    target_link_libraries(emulated-${program} PRIVATE emulator)
endforeach()
