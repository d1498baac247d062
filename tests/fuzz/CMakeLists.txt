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

# Only these files, since their layers would bring in every back end.
set(model_files param/architecture.c param/config.c param/table.c param/tuning.c
                store/sparse_layers.c store/t5x.c store/t5x_find.c store/t5x_shapes.c
                store/t5x_view.c)
list(TRANSFORM model_files PREPEND ${PROJECT_SOURCE_DIR}/src/)
add_library(fuzz_model_files STATIC ${model_files})
target_link_libraries(fuzz_model_files PUBLIC t5mpi_format MPI::MPI_C)
fuzz_target(config fuzz_model_files)
fuzz_target(t5x fuzz_model_files)
