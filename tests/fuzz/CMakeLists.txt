# With T5MPI_FUZZ these are libFuzzer programs. Otherwise they replay the files that they are given.
add_library(fuzz_support STATIC fuzz.c tensors.c)
target_link_libraries(fuzz_support PUBLIC t5mpi_format)

function(fuzz_target name)
    add_executable(fuzz_${name} ${name}.c)
    target_link_libraries(fuzz_${name} PRIVATE fuzz_support ${ARGN})
    if(T5MPI_FUZZ)
        target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    else()
        target_sources(fuzz_${name} PRIVATE replay.c)
    endif()
endfunction()

fuzz_target(table t5mpi_format)
fuzz_target(settings t5mpi_settings)
fuzz_target(safetensors t5mpi_format)
fuzz_target(torch t5mpi_format)
fuzz_target(npy t5mpi_format)
fuzz_target(tokenizer t5mpi_text)
fuzz_target(config PkgConfig::jansson)
# Only these two files, since their layer would bring in every back end.
target_sources(fuzz_config PRIVATE ../../src/param/config.c ../../src/param/architecture.c)
