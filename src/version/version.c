#include "version/version.h"

#include "backend/gpus.h"
#include "base/strings.h"

#include <curl/curl.h>
#include <hdf5.h>
#include <mpi.h>
#include <oneapi/dnnl/dnnl.h>
#include <string.h>

char *version_title(void) {
    return version_commit[0] ? string_format("t5mpi %s (commit %s)", version_number, version_commit)
                             : string_format("t5mpi %s", version_number);
}

char *version_back_ends(void) {
    const dnnl_version_t *dnnl = dnnl_version();
    return string_format("reference; cpu (oneDNN %d.%d.%d); cuda (%s)", dnnl->major, dnnl->minor,
                         dnnl->patch, gpus_build_description());
}

char *version_libraries(void) {
    char mpi[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(mpi, &length);
    unsigned hdf5[3];
    H5get_libversion(&hdf5[0], &hdf5[1], &hdf5[2]);
    return string_format("%.*s; HDF5 %u.%u.%u; libcurl %s", (int)strcspn(mpi, ",\n"), mpi, hdf5[0],
                         hdf5[1], hdf5[2], curl_version_info(CURLVERSION_NOW)->version);
}
