# What `cmake --install` gives, and the .deb that `cpack` makes of it. A prefix can be moved.
# The Python package holds only the component `program`.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The program is linked a second time for installing. CMake pads the RUNPATH of a target that it will
# install with an empty entry, which is the current folder, and the first one is run where it lies.
add_executable(t5mpi_installed src/cli/main.c)
target_link_libraries(t5mpi_installed PRIVATE t5mpi_cli ${T5MPI_GPU_LIBRARY})
set_target_properties(t5mpi_installed PROPERTIES OUTPUT_NAME t5mpi RUNTIME_OUTPUT_DIRECTORY packaging)
add_dependencies(t5mpi t5mpi_installed)

# The program and the library remember where their libraries were: a cluster's are in odd places.
set_target_properties(t5mpi_installed libt5mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON
                      BUILD_WITH_INSTALL_RPATH ON)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(t5mpi_installed PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib}/t5mpi)
set_target_properties(libt5mpi PROPERTIES INSTALL_RPATH $ORIGIN/t5mpi)
if(TARGET t5mpi_arrow)
    install(DIRECTORY ${arrow_folder}/ DESTINATION ${CMAKE_INSTALL_LIBDIR}/t5mpi COMPONENT program)
endif()
install(TARGETS t5mpi_installed COMPONENT program)
install(TARGETS libt5mpi EXPORT t5mpi-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/t5mpi)
configure_file(packaging/t5mpi-config.cmake.in packaging/t5mpi-config.cmake @ONLY)
write_basic_package_version_file(packaging/t5mpi-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT t5mpi-targets NAMESPACE t5mpi:: DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/packaging/t5mpi-config.cmake
              ${PROJECT_BINARY_DIR}/packaging/t5mpi-config-version.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(TRANSFORM MPI_C_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE mpi_cflags)
list(JOIN mpi_cflags " " mpi_cflags)
list(JOIN MPI_C_LIBRARIES " " mpi_libs)
configure_file(packaging/t5mpi.pc.in packaging/t5mpi.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/packaging/t5mpi.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(examples ${CMAKE_INSTALL_DATADIR}/t5mpi)
install(FILES input.toml DESTINATION ${examples})
install(DIRECTORY inputs DESTINATION ${examples})
install(DIRECTORY jobs DESTINATION ${examples} COMPONENT program FILES_MATCHING PATTERN *.slurm)

# The job scripts' shared part goes beside the program, so that a copy of a script finds it on PATH.
# The installed scripts reach it, and through it the program, by a link.
install(FILES jobs/t5mpi-job.sh TYPE BIN COMPONENT program)
file(RELATIVE_PATH jobs_to_bin ${CMAKE_INSTALL_FULL_DATADIR}/t5mpi/jobs ${CMAKE_INSTALL_FULL_BINDIR})
file(CREATE_LINK ${jobs_to_bin}/t5mpi-job.sh ${PROJECT_BINARY_DIR}/packaging/t5mpi-job.sh SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/packaging/t5mpi-job.sh DESTINATION ${examples}/jobs
        COMPONENT program)

include(cmake/manual.cmake)
install(FILES ${PROJECT_BINARY_DIR}/t5mpi.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES packaging/completion.sh RENAME t5mpi
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The t5mpi authors" CACHE STRING "The maintainer that the .deb names")
set(CPACK_PACKAGE_DESCRIPTION "One rank drives one GPU or some CPU cores, and one TOML file describes
a run. This package has the program, its C library and Slurm job scripts.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "openmpi-bin, ca-certificates") # Besides the libraries it links.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libopenmpi-dev, slurm-client, bash-completion")
include(CPack)
