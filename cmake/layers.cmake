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
    add_library(sanitizer_defaults OBJECT tests/sanitizer_defaults.c)
    target_link_libraries(t5mpi_options INTERFACE $<TARGET_OBJECTS:sanitizer_defaults>)
endif()
if(T5MPI_FUZZ)
    list(APPEND host_options -fsanitize=fuzzer-no-link)
endif()
target_compile_options(t5mpi_options INTERFACE "$<$<COMPILE_LANGUAGE:C,CXX>:${host_options}>")

# t5mpi_layer(NAME [FOLDERS subfolder...] [EXCEPT file-name-prefix] USES library...)
function(t5mpi_layer name)
    cmake_parse_arguments(layer "" "EXCEPT" "FOLDERS;USES" ${ARGN})
    set(sources)
    foreach(folder . ${layer_FOLDERS})
        file(GLOB found CONFIGURE_DEPENDS src/${name}/${folder}/*.c src/${name}/${folder}/*.cpp)
        list(APPEND sources ${found})
    endforeach()
    if(layer_EXCEPT)
        list(FILTER sources EXCLUDE REGEX "/${layer_EXCEPT}[^/]*$")
    endif()
    add_library(t5mpi_${name} STATIC ${sources})
    target_link_libraries(t5mpi_${name} PUBLIC t5mpi_options ${layer_USES})
    # The same objects go into the program and into the shared library.
    set_target_properties(t5mpi_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON
                          C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden)
endfunction()
