pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
# cmocka 2 deprecates assert_in_range, and cmocka 1 lacks what replaces it.
target_compile_options(PkgConfig::cmocka INTERFACE -Wno-deprecated-declarations)

set(passive_threads OMP_WAIT_POLICY=passive) # The tests may have more threads than there are cores.

# Each file in unit/ is a cmocka test. Each in support/drivers/ is a small program through which the
# Python tests compare a part of t5mpi with an oracle.
file(GLOB programs CONFIGURE_DEPENDS unit/*.c support/drivers/*.c)
foreach(source ${programs})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE t5mpi_cli t5mpi_no_gpu PkgConfig::cmocka)
    if(source MATCHES "/unit/[^/]*$")
        add_test(NAME ${name} COMMAND ${name})
        # CTest would count a program with a skipped cmocka test as passed.
        set_tests_properties(${name} PROPERTIES TIMEOUT 300 ENVIRONMENT ${passive_threads}
                             FAIL_REGULAR_EXPRESSION " SKIPPED ")
    endif()
endforeach()

set_property(TEST backend_cpu APPEND PROPERTY ENVIRONMENT
             ONEDNN_MAX_CPU_ISA=ALL DNNL_MAX_CPU_ISA=ALL)
foreach(isa AVX512_CORE AVX2 SSE41)
    add_test(NAME backend_cpu_${isa} COMMAND backend_cpu)
    set_tests_properties(backend_cpu_${isa} PROPERTIES TIMEOUT 300 ENVIRONMENT
                         "ONEDNN_MAX_CPU_ISA=${isa};DNNL_MAX_CPU_ISA=${isa};${passive_threads}")
endforeach()

# Loading cuBLAS and NCCL takes longer than most tests' runs, so they use a program without them.
add_executable(t5mpi_for_tests ${PROJECT_SOURCE_DIR}/src/cli/main.c)
target_link_libraries(t5mpi_for_tests PRIVATE t5mpi_cli t5mpi_no_gpu)
set_target_properties(t5mpi_for_tests PROPERTIES OUTPUT_NAME t5mpi)

add_subdirectory(fuzz)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/emulator/CMakeLists.txt)
    add_subdirectory(emulator)
endif()

if(TARGET t5mpi_gpu)
    set_target_properties(t5mpi_gpu PROPERTIES CUDA_COMPILER_LAUNCHER
                          ${CMAKE_CURRENT_SOURCE_DIR}/support/keep_ptxas_report.sh)
endif()
