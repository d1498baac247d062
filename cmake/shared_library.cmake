# libt5mpi: the program's own objects, linked again, with only the names of t5mpi.h exported.

set_target_properties(${T5MPI_GPU_LIBRARY} PROPERTIES POSITION_INDEPENDENT_CODE ON)

# The layers hide their names themselves. This also hides those of C++ templates and of CUDA.
file(CONFIGURE OUTPUT exports.map CONTENT "{ global: t5mpi_*; local: *; };\n")

add_library(libt5mpi SHARED $<TARGET_OBJECTS:${T5MPI_GPU_LIBRARY}>)
target_link_libraries(libt5mpi PUBLIC MPI::MPI_C PRIVATE t5mpi_cli ${T5MPI_GPU_LIBRARY})
target_link_options(libt5mpi PRIVATE LINKER:--undefined=t5mpi_run LINKER:--no-undefined
                                     LINKER:--version-script=${PROJECT_BINARY_DIR}/exports.map)
set_target_properties(libt5mpi PROPERTIES OUTPUT_NAME t5mpi EXPORT_NAME t5mpi
                      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

# So that a build of only the program, as scripts/setup.sh makes, can be installed.
add_dependencies(t5mpi libt5mpi)
