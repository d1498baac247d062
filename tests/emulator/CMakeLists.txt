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
# device/tracing.cpp; in the others they are fast, and at most their alignment is checked.
set(traced -O1 -fsanitize=thread --param=tsan-instrument-func-entry-exit=0)
set(aligned -fsanitize=alignment -fno-sanitize-recover=alignment)
set(is_traced $<BOOL:$<TARGET_PROPERTY:TRACED>>)
set(kernel_options ${device_options} -O2 -fno-ivopts # That pass doubles the time to compile.
                   "$<IF:${is_traced},${traced},${aligned}>")
set_source_files_properties(${kernels} planted.cu replay.cu tilings.cu PROPERTIES LANGUAGE CXX
                            COMPILE_OPTIONS "${kernel_options}")
if(T5MPI_SANITIZE) # This build is about the host code; the plain one checks the kernels.
    set_property(SOURCE ${kernels} APPEND PROPERTY COMPILE_OPTIONS -O1 -fno-sanitize=alignment)
endif()
# Most of an fp32 run's time is spent here, and checking alignment would more than double it. So the
# traced build checks it instead.
set_property(SOURCE ${PROJECT_SOURCE_DIR}/src/backend/cuda/attention_portable.cu
             APPEND PROPERTY COMPILE_OPTIONS
             "$<IF:${is_traced},${aligned};-O3,-fno-sanitize=alignment;-O3;-fivopts>")

foreach(build emulated traced)
    add_library(t5mpi_${build}_gpu OBJECT ${kernels} ${host_code} fresh_recording.c)
    target_link_options(t5mpi_${build}_gpu INTERFACE LINKER:--wrap=cuda_replay)
    target_link_libraries(t5mpi_${build}_gpu PUBLIC emulator)
    add_executable(t5mpi-${build} ${PROJECT_SOURCE_DIR}/src/cli/main.c)
    target_link_libraries(t5mpi-${build} PRIVATE t5mpi_cli t5mpi_${build}_gpu)
    add_executable(${build}-check check_ops.c)
    target_link_libraries(${build}-check PRIVATE t5mpi_backend_check t5mpi_grid t5mpi_${build}_gpu)
    add_executable(${build}-planted planted.cu)
    target_link_libraries(${build}-planted PRIVATE emulator)
endforeach()
add_executable(emulated-replay replay.cu)
target_link_libraries(emulated-replay PRIVATE emulator)
add_executable(emulated-tilings tilings.cu)
target_link_libraries(emulated-tilings PRIVATE t5mpi_backend_check t5mpi_grid t5mpi_emulated_gpu)

set_target_properties(t5mpi_traced_gpu traced-planted PROPERTIES TRACED ON)
if(T5MPI_SANITIZE) # Checking kernels and counting lines would only repeat the plain build's work.
    set_target_properties(t5mpi_traced_gpu t5mpi-traced traced-check traced-planted emulated-check
                          emulated-planted emulated-replay emulated-tilings
                          PROPERTIES EXCLUDE_FROM_ALL ON)
    return()
endif()

# The fast build counts its lines for coverage.sh. Counts from before a change would be wrong.
target_compile_options(t5mpi_emulated_gpu PRIVATE --coverage -fprofile-update=single)
target_link_options(t5mpi_emulated_gpu INTERFACE --coverage)
foreach(program t5mpi-emulated emulated-check)
    add_custom_command(TARGET ${program} PRE_LINK VERBATIM # Both may run at once.
                       COMMAND find . -name "*.gcda" -exec rm -f {} +)
endforeach()
