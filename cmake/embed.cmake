# Compiles the files that `t5mpi new` writes into the program, so that it works wherever it is.

# t5mpi_embed_project_files(TARGET NAME=SOURCE...) defines what src/cli/project_files.h declares.
function(t5mpi_embed_project_files target)
    set(rows)
    foreach(pair ${ARGN})
        string(REGEX MATCH "^(.+)=(.+)$" pair ${pair})
        set(name ${CMAKE_MATCH_1})
        set(source ${PROJECT_SOURCE_DIR}/${CMAKE_MATCH_2})
        set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
        file(READ ${source} bytes HEX)
        string(REGEX REPLACE "(..)" "0x\\1," bytes ${bytes})
        string(APPEND rows "    {\"${name}\", (const char *)(const unsigned char[]){${bytes}0}},\n")
    endforeach()
    file(CONFIGURE OUTPUT project_files.c CONTENT [[
#include "cli/project_files.h"

const struct project_file project_files[] = {
${rows}    {0},
};
]])
    target_sources(${target} PRIVATE ${PROJECT_BINARY_DIR}/project_files.c)
endfunction()
