# libt5mpi-arrow.so, the module through which src/io/arrow uses Apache Arrow. Without Arrow there is
# no module, and t5mpi says how to add it when it meets a Parquet or Arrow file.

set(user_cache $ENV{XDG_CACHE_HOME})
if(NOT user_cache)
    set(user_cache $ENV{HOME}/.cache)
endif()
file(STRINGS scripts/setup.sh fetched REGEX "^arrow_version=")
string(REPLACE arrow_version= ${user_cache}/t5mpi/arrow- fetched ${fetched})
set(carried ${fetched}/lib/)
if(SKBUILD) # pip has installed the same wheel for this build.
    execute_process(COMMAND ${Python_EXECUTABLE} -c "import pyarrow; print(pyarrow.__path__[0])"
                    OUTPUT_VARIABLE fetched OUTPUT_STRIP_TRAILING_WHITESPACE
                    COMMAND_ERROR_IS_FATAL ANY)
    file(GLOB carried ${fetched}/libarrow.so.* ${fetched}/libparquet.so.*
                      ${fetched}-*.dist-info/licenses/*)
endif()

# The module's folder is installed as it is. Every program of this build finds it by its RUNPATH.
set(arrow_folder ${PROJECT_BINARY_DIR}/arrow)
list(APPEND CMAKE_BUILD_RPATH ${arrow_folder})
if(T5MPI_SANITIZE) # The sanitizer calls dlopen itself, so only an RPATH counts.
    target_link_options(t5mpi_io_arrow INTERFACE LINKER:--disable-new-dtags)
endif()

pkg_check_modules(parquet QUIET IMPORTED_TARGET parquet>=22)
if(T5MPI_FUZZ)
    return()
elseif(CMAKE_CXX_COMPILER_VERSION VERSION_LESS 10) # Of GCC and Clang alike. The rest is C++17.
    message(STATUS "Apache Arrow needs C++20, so no Parquet. Build with a newer compiler.")
    return()
elseif(parquet_FOUND)
    set(arrow_libraries PkgConfig::parquet)
elseif(EXISTS ${fetched})
    file(COPY ${carried} DESTINATION ${arrow_folder})
    file(GLOB names RELATIVE ${arrow_folder} ${arrow_folder}/*.so.*)
    list(TRANSFORM names PREPEND ${arrow_folder}/ OUTPUT_VARIABLE copies)
    add_library(fetched_arrow INTERFACE IMPORTED)
    target_include_directories(fetched_arrow INTERFACE ${fetched}/include)
    target_link_libraries(fetched_arrow INTERFACE ${copies})
    set(arrow_libraries fetched_arrow)
else()
    message(STATUS "No Apache Arrow, so no Parquet. scripts/setup.sh fetches it.")
    return()
endif()

add_library(t5mpi_arrow MODULE src/io/arrow/shim/files.cpp src/io/arrow/shim/values.cpp)
target_link_libraries(t5mpi_arrow PRIVATE t5mpi_io ${arrow_libraries})
set_target_properties(t5mpi_arrow PROPERTIES OUTPUT_NAME t5mpi-arrow CXX_STANDARD 20
                      CXX_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${arrow_folder}
                      INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON
                      BUILD_WITH_INSTALL_RPATH ON)
add_dependencies(t5mpi_io_arrow t5mpi_arrow)
