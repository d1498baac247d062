/* dispatch.c: finds the command, runs it, and turns its status into a message and an exit code. */
#include "cli/commands.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/signals.h"
#include "grid/compare.h"
#include "infer/generate.h"
#include "job/state.h"
#include "t5mpi/t5mpi.h"
#include "version/version.h"
#include "watchdog/launcher.h"
#include "watchdog/watchdog.h"

#include <stdio.h>
#include <string.h>

#define OPTIONS(...) .options = ((const struct command_option[]){__VA_ARGS__, {0}})

/* The parser, --help, the man page (cmake/manual.cmake) and the completion follow this table. */
static const struct command {
    const char *name;
    status (*run)(const struct invocation *call);
    const char *purpose;
    struct syntax syntax;
    bool can_stop;
} commands[] = {
    // clang-format off
    {"new", command_new, "write an input file, sample data and job scripts",
     .syntax = {"new DIR", 1, .most_words = 1}},
    {"train", command_train, "train, resuming where run.output has a checkpoint",
     .syntax = {"[train] INPUT", 1, 1, .takes_overrides = true}, .can_stop = true},
    {"check", command_check,
     "validate the input, fetch the model, and plan the grid and its memory",
     .syntax = {"check INPUT", 1, 1, .takes_overrides = true,
                OPTIONS({"--ranks", "N"}, {"--ranks-per-node", "N"}, {"--gpu", "h100"}, {"--memory", "80GiB"},
                        {"--show", "N"}, {"--json", NULL})}},
    {"vocab", command_vocab, "train a SentencePiece vocabulary into model.tokenizer",
     .syntax = {"vocab INPUT...", 1, SIZE_MAX, .takes_overrides = true}},
    {"prepare", command_prepare, "tokenize the training data ahead of the job",
     .syntax = {"prepare INPUT", 1, 1, .takes_overrides = true}},
    {"eval", command_eval, "print eval.metrics on data.validation",
     .syntax = {"eval INPUT", 1, 1, .takes_overrides = true,
                OPTIONS({"--weights", "best|last|initial|STEP"}, {"--predictions", "FILE"})}, .can_stop = true},
    {"predict", command_predict, "decode predict.input into predict.output",
     .syntax = {"predict INPUT", 1, 1, .takes_overrides = true,
                OPTIONS({"--weights", "best|last|initial|STEP"})}, .can_stop = true},
    {"score", command_score, "the same, with each given target's log-probability",
     .syntax = {"score INPUT", 1, 1, .takes_overrides = true,
                OPTIONS({"--weights", "best|last|initial|STEP"})}, .can_stop = true},
    {"generate", command_generate, "print an output for each text, or for each line of stdin",
     .syntax = {"generate MODEL [TEXT...]", 1, SIZE_MAX, .takes_overrides = true, .takes_texts = true,
                OPTIONS({"--json", NULL}, {"--json-input", NULL})}},
    {"rank", command_rank, "score pairs of query and document, as monoT5 and RankT5 do",
     .syntax = {"rank INPUT", 1, 1, .takes_overrides = true,
                OPTIONS({"--weights", "best|last|initial|STEP"})}, .can_stop = true},
    {"embed", command_embed, "write the encoder's vectors of predict.input to predict.output",
     .syntax = {"embed INPUT", 1, 1, .takes_overrides = true,
                OPTIONS({"--weights", "best|last|initial|STEP"})}, .can_stop = true},
    {"export", command_export, "write a Hugging Face folder, of one model or the mean of several",
     .syntax = {"export MODEL... DIR", 2, SIZE_MAX,
                OPTIONS({"--last", "N"}, {"--dtype", "fp32|bf16"}, {"--shard-size", "5GB"})}},
    {"inspect", command_inspect, "describe and verify a run or a checkpoint",
     .syntax = {"inspect PATH", 1, 1, OPTIONS({"--json", NULL})}},
    {"report", command_report, "write a page of curves, or a table of scores over seeds",
     .syntax = {"report RUN...", 1, SIZE_MAX, OPTIONS({"--output", "FILE"}, {"--baseline", "RUN_OR_GROUP"}, {"--by-run", NULL})}},
    {"tokenize", command_tokenize, "turn lines of text into ids, or back",
     .syntax = {"tokenize MODEL", 1, 1, OPTIONS({"--decode", NULL})}},
    {"bench", command_bench, "time training steps on synthetic rows",
     .syntax = {"bench [INPUT]", 0, 1, .takes_overrides = true}},
    {"tune", command_tune, "choose the fastest matmul algorithms for a run on GPUs",
     .syntax = {"tune [INPUT]", 0, 1, .takes_overrides = true}, .can_stop = true},
    {"selftest", command_selftest, "check this machine's device and collectives",
     .syntax = {"selftest", 0, 0, .takes_overrides = true}},
    {"help", command_help, "explain one setting or table, or list them all",
     .syntax = {"help [KEY]", 0, .most_words = SIZE_MAX}},
    {"--version", command_version, "print the version, back ends and libraries",
     .syntax = {"--version", 0, .most_words = SIZE_MAX}},
    // clang-format on
};

static void print_usage(void) {
    printf("t5mpi trains, evaluates and runs T5 models on a grid of MPI ranks.\n\n"
           "    mpirun --bind-to none -np 8 t5mpi input.toml [key=value ...]\n\n");
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        AUTO_FREE char *usage = syntax_usage(&commands[i].syntax);
        printf("  %s\n      %s\n", usage, commands[i].purpose);
    }
    printf(
        "\nINPUT is an input file, or a run's folder. With a [sweep], a command takes each cell.\n"
        "key=value overrides a setting, as in train.steps=10; `t5mpi help` lists them.\n"
        "Exit status: 0 finished, 1 failed, 2 bad input, 75 stopped with the work saved.\n");
}

static const struct command *command_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(commands[i].name, name) == 0) return &commands[i];
    return NULL;
}

static bool asks_for_usage(int argc, char **argv) {
    for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++)
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) return true;
    return false;
}

bool dispatch_can_stop(int argc, char **argv) {
    const struct command *command = argc > 1 ? command_named(argv[1]) : NULL;
    return !command || command->can_stop;
}

bool dispatch_trains(int argc, char **argv) {
    const struct command *command = argc > 1 ? command_named(argv[1]) : NULL;
    return !command || command->run == command_train;
}

static status load_settings(struct sweep *out, const struct arguments *arguments) {
    const struct string_list *words = &arguments->words, *overrides = &arguments->overrides;
    if (!arguments->syntax->takes_texts)
        return sweep_load(out, words->count ? words->items[0] : NULL, overrides->items,
                          (int)overrides->count);
    *out = (struct sweep){.cells = memory_new(1, sizeof *out->cells), .count = 1};
    return generate_load_settings(&out->cells->settings, words->items[0], overrides);
}

static status run_with_settings(const struct command *command, const struct invocation *call) {
    AUTO(sweep_free) struct sweep sweep = {0};
    TRY(grid_agree(call->grid, load_settings(&sweep, &call->arguments)));
    return run_cells(command->run, call, &sweep);
}

/* `argv` has the words after the command's name. */
static status run_command(const struct command *command, struct grid *grid, int argc, char **argv) {
    struct invocation call = {.grid = grid};
    status result =
        grid_agree(grid, arguments_parse(&call.arguments, &command->syntax, argc, argv));
    if (result.code == STATUS_OK)
        result = command->syntax.takes_overrides ? run_with_settings(command, &call)
                                                 : command->run(&call);
    arguments_free(&call.arguments);
    return result;
}

/* Overrides are compared later, as settings. */
static status compare_commands(const struct grid *grid, int argc, char **argv) {
    AUTO(buffer_free) struct buffer lines = {0};
    buffer_printf(&lines, "t5mpi %s\n", version_number);
    for (int i = 1; i < argc; i++)
        if (argv[i][0] == '-' || !strchr(argv[i], '=')) buffer_printf(&lines, "%s\n", argv[i]);
    return grid_compare_lines(grid, lines.bytes, "the command");
}

static status dispatch(struct grid *grid, int argc, char **argv) {
    TRY(compare_commands(grid, argc, argv));
    if (asks_for_usage(argc, argv)) {
        if (grid_is_leader(grid)) print_usage();
        return OK;
    }
    if (argc < 2)
        return fail(STATUS_BAD_INPUT,
                    "name an input file, as in `t5mpi input.toml`. `t5mpi new DIR` "
                    "writes one, and `t5mpi --help` lists the commands.");
    const struct command *command = command_named(argv[1]);
    if (command) return run_command(command, grid, argc - 2, argv + 2);
    bool is_input = strpbrk(argv[1], "./") || path_exists(argv[1]);
    grid_broadcast(grid, &is_input, sizeof is_input);
    if (is_input) return run_command(command_named("train"), grid, argc - 1, argv + 1);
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

static status run_and_report(struct grid *grid, int argc, char **argv) {
    status result = dispatch(grid, argc, argv);
    if ((fflush(stdout) != 0 || ferror(stdout)) && result.code == STATUS_OK)
        result = fail_errno("cannot write to stdout");
    clearerr(stdout);
    result = grid_agree_patiently(grid, result);
    if (result.code == STATUS_PEER_LOST && grid_is_leader(grid)) state_copy_failure(NULL, result);
    log_progress_end();
    if (result.code != STATUS_OK) log_error("%s", result.message);
    /* A launcher may kill the leader, message unsent, once any rank exits. */
    grid_agree(grid, OK);
    return result;
}

int t5mpi_run(MPI_Comm comm, int argc, char **argv) {
    const bool can_stop = dispatch_can_stop(argc, argv);
    signals_begin(can_stop);
    watchdog_start(state_copy_failure);
    watchdog_connect(comm);
    struct grid *grid = grid_create(comm);
    log_enable(grid_is_leader(grid));
    if (can_stop) launcher_pause_on_term();

    const status result = run_and_report(grid, argc, argv);

    launcher_resume();
    grid_destroy(grid);
    watchdog_disconnect();
    watchdog_stop();
    signals_end();
    return exit_status_of(result.code);
}
