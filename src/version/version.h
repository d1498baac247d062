/* version.h: what this program was built from, and what it has loaded. */
#pragma once

/* The commit ends with "-dirty" if files had changed, and is empty outside a checkout. The build
 * defines both; see cmake/commit.cmake. */
extern const char version_number[], version_commit[];

/* Each is a new string of one line, as --version prints it. */
char *version_title(void);
char *version_back_ends(void);
char *version_libraries(void);
