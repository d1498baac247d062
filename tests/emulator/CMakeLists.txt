# The emulated GPU, and the unchanged CUDA sources built for it by the host compilers.

include(CheckCXXSourceRuns)

# Device code runs on fibers, which AddressSanitizer cannot follow, and it must be fast in every
# build. The emulator guards its memory instead. The back end's C files keep the build's sanitizers.
set(device_options -g1 -fno-sanitize=all -fno-strict-aliasing -fcf-protection=none)
check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"avx2\"); }" EMULATOR_HAS_AVX2)
if(EMULATOR_HAS_AVX2)
    list(APPEND device_options -mavx2 -mfma)
endif()

file(GLOB device_sources CONFIGURE_DEPENDS device/*.cpp)
set_source_files_properties(${device_sources} PROPERTIES COMPILE_OPTIONS "${device_options};-O3")
add_library(emulator STATIC ${device_sources})
target_include_directories(emulator PUBLIC include)
target_link_libraries(emulator PUBLIC t5mpi_options MPI::MPI_C)
target_link_options(emulator INTERFACE -fsanitize=alignment)

file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/cuda/*.cu)
file(GLOB host_code CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/cuda/*.c
     ${PROJECT_SOURCE_DIR}/src/grid/nccl.c)
list(FILTER host_code EXCLUDE REGEX "/absent.c$")

# Kernels come in two builds. In a target with the property TRACED, they report every access to
# device/tracing.cpp; in the others they are fast, and only their alignment is checked.
# Induction-variable optimization would double the time to compile them.
set(traced -fsanitize=thread --param=tsan-instrument-func-entry-exit=0)
set(aligned -fsanitize=alignment -fno-sanitize-recover=alignment)
set(kernel_options ${device_options} -O2 -fno-ivopts
                   "$<IF:$<BOOL:$<TARGET_PROPERTY:TRACED>>,${traced},${aligned}>")
set_source_files_properties(${kernels} planted.cu replay.cu PROPERTIES LANGUAGE CXX
                            COMPILE_OPTIONS "${kernel_options}")

# These objects count their lines, for coverage.sh.
add_library(t5mpi_emulated_gpu OBJECT ${kernels} ${host_code})
target_link_libraries(t5mpi_emulated_gpu PUBLIC emulator)
target_compile_options(t5mpi_emulated_gpu PRIVATE --coverage -fprofile-update=single)
target_link_options(t5mpi_emulated_gpu INTERFACE --coverage)

add_executable(t5mpi-emulated ${PROJECT_SOURCE_DIR}/src/cli/main.c)
target_link_libraries(t5mpi-emulated PRIVATE t5mpi_cli t5mpi_emulated_gpu)

add_executable(emulated-check check_ops.c)
target_link_libraries(emulated-check PRIVATE t5mpi_grid t5mpi_emulated_gpu)

# Counts from before a change would be wrong, and make the programs complain.
foreach(program t5mpi-emulated emulated-check)
    add_custom_command(TARGET ${program} PRE_LINK COMMAND find . -name "*.gcda" -delete VERBATIM)
endforeach()

add_executable(traced-check check_ops.c ${kernels} ${host_code})
target_link_libraries(traced-check PRIVATE t5mpi_grid emulator)

foreach(program emulated-replay emulated-planted traced-planted)
    string(REGEX MATCH "[a-z]+$" source ${program})
    add_executable(${program} ${source}.cu)
    target_link_libraries(${program} PRIVATE emulator)
endforeach()

set_target_properties(traced-check traced-planted PROPERTIES TRACED ON)
