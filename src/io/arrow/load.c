#include "io/arrow/arrow.h"

#include <dlfcn.h>

/* The program's RUNPATH leads to the module; see cmake/arrow.cmake. It is never unloaded. */
status arrow_load(const struct arrow_shim **out, const char *path) {
    void *module = dlopen("libt5mpi-arrow.so", RTLD_NOW | RTLD_LOCAL);
    *out = module ? dlsym(module, "t5mpi_arrow_shim") : NULL;
    if (*out) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: Parquet and Arrow files need Apache Arrow, which this build of t5mpi lacks "
                "(%s).\nTo add it, run scripts/setup.sh in t5mpi's sources, or install libparquet "
                "and build again.",
                path, dlerror());
}
