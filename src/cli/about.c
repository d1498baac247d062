/* about.c: `help` and `--version`, in which the program describes itself. */
#include "cli/commands.h"

#include "backend/gpus.h"
#include "base/auto.h"
#include "t5mpi/t5mpi.h"

#include <curl/curl.h>
#include <hdf5.h>
#include <oneapi/dnnl/dnnl.h>
#include <stdio.h>
#include <string.h>

status command_help(const struct invocation *call) {
    const struct string_list *words = &call->arguments.words;
    AUTO(buffer_free) struct buffer text = {0};
    const status found = settings_help(&text, words->count ? words->items[0] : NULL);
    if (grid_is_leader(call->grid)) fputs(buffer_text(&text), stdout);
    return found;
}

const char *t5mpi_version(void) { return T5MPI_VERSION; }

status command_version(const struct invocation *call) {
    if (!grid_is_leader(call->grid)) return OK;
    char mpi[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(mpi, &length);
    unsigned hdf5[3];
    H5get_libversion(&hdf5[0], &hdf5[1], &hdf5[2]);
    const dnnl_version_t *dnnl = dnnl_version();
    printf("t5mpi %s\n"
           "back ends: reference; cpu (oneDNN %d.%d.%d); cuda (%s)\n"
           "libraries: %.*s; HDF5 %u.%u.%u; libcurl %s\n",
           t5mpi_version(), dnnl->major, dnnl->minor, dnnl->patch, gpus_build_description(),
           (int)strcspn(mpi, ",\n"), mpi, hdf5[0], hdf5[1], hdf5[2],
           curl_version_info(CURLVERSION_NOW)->version);
    return OK;
}
