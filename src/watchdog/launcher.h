/* launcher.h: keeps Open MPI's launcher from losing a job's work or outliving the job. Each does
 * nothing unless this rank's parent is mpirun or one of its daemons. */
#pragma once
#include <stdbool.h>

/* On Ctrl-C, SIGTERM or SIGHUP, mpirun sends its ranks SIGTERM, and SIGKILL at most a second later.
 * From now on, that SIGTERM makes this rank pause the launcher, to gain time for a save. */
void launcher_pause_on_term(void);
bool launcher_is_paused(void);
/* Undoes that, so the launcher may kill this rank at once. The end of the process does it too. */
void launcher_resume(void);
/* After an abort, mpirun waits for a host that cannot be reached until TCP gives up. This ends the
 * launcher if it is still there some seconds after this process. */
void launcher_end_after_exit(void);
