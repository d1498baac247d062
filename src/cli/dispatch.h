/* dispatch.h: what `main` needs to know of a command line before MPI has started. */
#pragma once
#include <stdbool.h>

/* True for the commands that save their work when a signal asks them to stop. */
bool dispatch_can_stop(int argc, char **argv);
