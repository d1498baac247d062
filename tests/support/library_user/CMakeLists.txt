cmake_minimum_required(VERSION 3.22)
project(half C)

find_package(t5mpi 0.1 REQUIRED)
add_executable(half half.c)
target_link_libraries(half PRIVATE t5mpi::t5mpi)
