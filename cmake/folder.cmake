# The compiler options of all host code, and the function that makes a library of a folder of src/.

add_library(t5mpi_options INTERFACE)
target_include_directories(t5mpi_options INTERFACE ${PROJECT_SOURCE_DIR}/src
                                                   ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(t5mpi_options INTERFACE _GNU_SOURCE OMPI_SKIP_MPICXX)

set(host_options -Wall -Wextra -Wpedantic -Wshadow -Wconversion -fno-math-errno)
if(T5MPI_WERROR)
    list(APPEND host_options -Werror)
endif()
if(T5MPI_SANITIZE)
    list(APPEND host_options -fsanitize=address,undefined -fno-sanitize-recover=all)
    target_link_options(t5mpi_options INTERFACE -fsanitize=address,undefined)
    add_library(sanitizer_defaults OBJECT tests/support/sanitizer_defaults.c)
    target_link_libraries(t5mpi_options INTERFACE $<TARGET_OBJECTS:sanitizer_defaults>)
endif()
if(T5MPI_FUZZ)
    list(APPEND host_options -fsanitize=fuzzer-no-link)
endif()
target_compile_options(t5mpi_options INTERFACE "$<$<COMPILE_LANGUAGE:C,CXX>:${host_options}>")

# t5mpi_folder(FOLDER [WITH subfolder...] [USES folder...] [LIBRARIES target...]) makes src/io/hub
# the library t5mpi_io_hub. The subfolders after WITH are part of it.
function(t5mpi_folder folder)
    cmake_parse_arguments(own "" "" "WITH;USES;LIBRARIES" ${ARGN})
    set(sources)
    foreach(part . ${own_WITH})
        file(GLOB found CONFIGURE_DEPENDS src/${folder}/${part}/*.c src/${folder}/${part}/*.cpp)
        list(APPEND sources ${found})
    endforeach()
    list(FILTER sources EXCLUDE REGEX "/(main\\.c|nccl[^/]*|cuda/[^/]*|shim/[^/]*)$")
    string(REPLACE / _ name t5mpi_${folder})
    add_library(${name} STATIC ${sources})
    foreach(used ${own_USES})
        string(REPLACE / _ used t5mpi_${used})
        if(NOT TARGET ${used})
            message(FATAL_ERROR "src/${folder} uses ${used}, which must come before it.")
        endif()
        target_link_libraries(${name} PUBLIC ${used})
    endforeach()
    target_link_libraries(${name} PUBLIC t5mpi_options ${own_LIBRARIES})
    # The same objects go into the program and into the shared library.
    set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON
                          C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden)
endfunction()
