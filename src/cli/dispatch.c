/* dispatch.c: finds the command, runs it, and turns its status into a message and an exit status.
 */
#include "cli/dispatch.h"

#include "backend/gpus.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/commands.h"
#include "run/stopping.h"
#include "t5mpi/t5mpi.h"

#include <curl/curl.h>
#include <hdf5.h>
#include <oneapi/dnnl/dnnl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

static status command_help(struct grid *grid, int argc, char **argv);
static status command_version(struct grid *grid, int argc, char **argv);

/* cmake/manual.cmake reads these rows for the man page. */
static const struct command {
    const char *name;
    status (*run)(struct grid *grid, int argc, char **argv);
    bool can_stop;
    const char *usage, *purpose;
} commands[] = {
    // clang-format off
    {"new",       command_new,      false, "new DIR",                  "write an input file, sample data and a job script"},
    {"train",     command_train,    true,  "[train] INPUT",            "train, resuming where run.output has a checkpoint"},
    {"check",     command_check,    false, "check INPUT [--ranks N]",  "validate, fetch the model, plan [--memory 80GiB] [--json]"},
    {"prepare",   command_prepare,  false, "prepare INPUT",            "tokenize the training data ahead of the job"},
    {"eval",      command_eval,     true,  "eval INPUT",               "print eval.metrics on data.validation"},
    {"predict",   command_predict,  true,  "predict INPUT",            "decode predict.input into predict.output"},
    {"score",     command_score,    true,  "score INPUT",              "the same, with each given target's log-probability"},
    {"export",    command_export,   false, "export MODEL DIR",         "write a Hugging Face folder [--dtype fp32|bf16] [--shard-size 5GB]"},
    {"inspect",   command_inspect,  false, "inspect PATH [--json]",    "describe and verify a run or a checkpoint"},
    {"report",    command_report,   false, "report RUN...",            "write one HTML page of curves [--output FILE]"},
    {"tokenize",  command_tokenize, false, "tokenize MODEL",           "turn lines of text into ids, or back [--decode]"},
    {"bench",     command_bench,    false, "bench",                    "time training steps on synthetic rows"},
    {"selftest",  command_selftest, false, "selftest",                 "check this machine's device and collectives"},
    {"help",      command_help,     false, "help [KEY]",               "explain one setting or table, or list them all"},
    {"--version", command_version,  false, "--version",                "print the version, back ends and libraries"},
    // clang-format on
};

static status print_usage(struct grid *grid, int argc, char **argv) {
    (void)argc, (void)argv;
    if (!grid_is_leader(grid)) return OK;
    printf("t5mpi trains, evaluates and runs T5 models on a grid of MPI ranks.\n\n"
           "    mpirun -np 8 t5mpi input.toml [key=value ...]\n\n");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        printf("  t5mpi %-24s %s\n", commands[i].usage, commands[i].purpose);
    printf("\nkey=value overrides a setting, as in train.steps=10; `t5mpi help` lists them.\n"
           "eval, predict and score take --weights best|last|initial.\n"
           "Exit status: 0 finished, 1 failed, 2 bad input, 75 stopped with the work saved.\n");
    return OK;
}

static status command_help(struct grid *grid, int argc, char **argv) {
    struct buffer text = {0};
    const status found = settings_help(&text, argc ? argv[0] : NULL);
    if (grid_is_leader(grid)) fputs(buffer_text(&text), stdout);
    buffer_free(&text);
    return found;
}

const char *t5mpi_version(void) { return T5MPI_VERSION; }

static status command_version(struct grid *grid, int argc, char **argv) {
    (void)argc, (void)argv;
    if (!grid_is_leader(grid)) return OK;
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

static const struct command *command_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(commands[i].name, name) == 0) return &commands[i];
    return NULL;
}

static bool asks_for_usage(int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) return true;
    return false;
}

bool dispatch_can_stop(int argc, char **argv) {
    const struct command *command = argc > 1 ? command_named(argv[1]) : NULL;
    return !command || command->can_stop;
}

static status dispatch(struct grid *grid, int argc, char **argv) {
    if (asks_for_usage(argc, argv)) return print_usage(grid, argc, argv);
    if (argc < 2)
        return fail(STATUS_BAD_INPUT,
                    "name an input file, as in `t5mpi input.toml`. `t5mpi new DIR` "
                    "writes one, and `t5mpi --help` lists the commands.");
    const struct command *command = command_named(argv[1]);
    if (command) return command->run(grid, argc - 2, argv + 2);
    bool is_input = strpbrk(argv[1], "./") || path_exists(argv[1]);
    grid_broadcast(grid, &is_input, sizeof is_input);
    if (is_input) return command_train(grid, argc - 1, argv + 1);
    return fail(STATUS_BAD_INPUT,
                "\"%s\" is neither a command nor an input file. `t5mpi --help` lists the commands.",
                argv[1]);
}

static int exit_status_of(enum status_code code) {
    switch (code) {
    case STATUS_OK: return T5MPI_FINISHED;
    case STATUS_BAD_INPUT: return T5MPI_BAD_INPUT;
    case STATUS_STOPPED: return T5MPI_STOPPED;
    default: return T5MPI_FAILED;
    }
}

int t5mpi_run(MPI_Comm comm, int argc, char **argv) {
    const bool can_stop = dispatch_can_stop(argc, argv);
    if (can_stop) stopping_catch_signals();
    /* Then a file-size limit is an error to report, not a death. */
    void (*earlier_action)(int) = signal(SIGXFSZ, SIG_IGN);
    struct grid *grid = grid_create(comm);
    log_enable(grid_is_leader(grid));

    status result = dispatch(grid, argc, argv);
    if (fflush(stdout) != 0 && result.code == STATUS_OK)
        result = fail_errno("cannot write to stdout");
    result = grid_agree_patiently(grid, result);
    log_progress_end();
    if (result.code != STATUS_OK) log_error("%s", result.message);

    MPI_Barrier(comm); /* A launcher may kill the leader, message unsent, once any rank exits. */
    grid_destroy(grid);
    signal(SIGXFSZ, earlier_action);
    if (can_stop) stopping_release_signals();
    return exit_status_of(result.code);
}
