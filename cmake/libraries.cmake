# The system libraries. scripts/setup.sh installs them on Debian and Ubuntu.

set(missing_packages)
macro(need package) # The rest is the condition under which it is there.
    if(NOT (${ARGN}))
        list(APPEND missing_packages ${package})
    endif()
endmacro()

macro(need_module name module package)
    if(PKG_CONFIG_FOUND)
        pkg_check_modules(${name} IMPORTED_TARGET ${module})
    endif()
    need(${package} ${name}_FOUND)
endmacro()

find_package(OpenMP REQUIRED COMPONENTS C)
find_package(Threads REQUIRED)
find_package(Iconv REQUIRED) # Part of the C library, unless libiconv's header hides that one.

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI COMPONENTS C)
need(libopenmpi-dev MPI_C_FOUND)

set(HDF5_PREFER_PARALLEL ON)
find_package(HDF5 COMPONENTS C)
need(libhdf5-openmpi-dev HDF5_FOUND AND HDF5_IS_PARALLEL)

find_package(tomlplusplus QUIET) # Not every build of it has a pkg-config file.
need(libtomlplusplus-dev tomlplusplus_FOUND)

find_package(PkgConfig)
need(pkg-config PKG_CONFIG_FOUND)
need_module(curl libcurl>=7.84 libcurl4-openssl-dev) # For curl_easy_header.
need_module(jansson jansson libjansson-dev)
need_module(nettle nettle nettle-dev)
need_module(pcre2 libpcre2-8 libpcre2-dev)
need_module(sentencepiece sentencepiece libsentencepiece-dev)
need_module(utf8proc libutf8proc libutf8proc-dev)
need_module(xxhash libxxhash libxxhash-dev)
need_module(zlib zlib zlib1g-dev)
need_module(zstd libzstd libzstd-dev)

find_path(RAPIDJSON_INCLUDE_DIR rapidjson/reader.h)
need(rapidjson-dev RAPIDJSON_INCLUDE_DIR)

# oneDNN's own CMake package fails on Debian unless OpenCL's headers are installed.
find_library(DNNL_LIBRARY dnnl)
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h)
need(libdnnl-dev DNNL_LIBRARY AND DNNL_INCLUDE_DIR)

if(missing_packages)
    list(JOIN missing_packages " " missing_packages)
    message(FATAL_ERROR "t5mpi needs libraries that were not found. On Debian or Ubuntu, run\n"
                        "  sudo apt-get install ${missing_packages}\n"
                        "and try again. Elsewhere, install the same or load their modules; HDF5 "
                        "must be a parallel build, and libcurl 7.84 or later. Without root, "
                        "packaging/environment.yml gets them all from conda-forge.")
endif()

add_library(rapidjson INTERFACE IMPORTED)
target_include_directories(rapidjson INTERFACE ${RAPIDJSON_INCLUDE_DIR})
add_library(dnnl UNKNOWN IMPORTED)
set_target_properties(dnnl PROPERTIES IMPORTED_LOCATION ${DNNL_LIBRARY}
                                      INTERFACE_INCLUDE_DIRECTORIES ${DNNL_INCLUDE_DIR})
