# Writes the man page, with the commands that `t5mpi --help` lists. It reads them from their table,
# because a machine that builds may be unable to start MPI.

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/cli/dispatch.c)
file(READ src/cli/dispatch.c dispatch)
set(usage_and_purpose [=["([^"]+)"},[^"]+purpose = "([^"]+)"]=])
string(REGEX MATCHALL "${usage_and_purpose}" rows "${dispatch}")

set(manual_commands)
foreach(row IN LISTS rows)
    string(REGEX REPLACE "${usage_and_purpose}" ".TP\n.B t5mpi \\1\n\\2\n" entry "${row}")
    string(REPLACE "-" "\\-" entry "${entry}")
    string(APPEND manual_commands "${entry}")
endforeach()
configure_file(packaging/t5mpi.1.in t5mpi.1 @ONLY)
