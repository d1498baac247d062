/* Linked into every sanitized program, so that the leak check sees past Open MPI's own leaks. */

/* The sanitizer looks for these two names. */
const char *__lsan_default_suppressions(void) {
    return "leak:libmpi\nleak:libopen-\nleak:/mca_\nleak:libmca_\nleak:libpmix\nleak:libhwloc\n"
           "leak:libevent\n";
}

const char *__lsan_default_options(void) { return "print_suppressions=0"; }

void __lsan_disable(void);
void __lsan_enable(void);
/* Weak, for the programs without MPI. */
__attribute__((weak)) int PMPI_Init_thread(int *argc, char ***argv, int wanted, int *granted);

/* What Open MPI's start leaks through the C library has no name without that library's symbols. */
int MPI_Init_thread(int *argc, char ***argv, int wanted, int *granted) {
    __lsan_disable();
    const int code = PMPI_Init_thread(argc, argv, wanted, granted);
    __lsan_enable();
    return code;
}

/* Open MPI unloads its plugins at the end, and what they had allocated would then have no name. */
int dlclose(void *library) {
    (void)library;
    return 0;
}
