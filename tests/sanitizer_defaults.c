/* Linked into every sanitized program, so that the leak check sees past Open MPI's own leaks. */

/* The sanitizer looks for these two names. */
const char *__lsan_default_suppressions(void) {
    return "leak:libmpi\nleak:libopen-\nleak:/mca_\nleak:libmca_\nleak:libpmix\nleak:libhwloc\n"
           "leak:libevent\nleak:vasprintf\n";
}

const char *__lsan_default_options(void) { return "print_suppressions=0"; }

/* Open MPI unloads its plugins at the end, and what they had allocated would then have no name. */
int dlclose(void *library) {
    (void)library;
    return 0;
}
