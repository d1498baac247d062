/* arguments.h: sorts a command's words into options, overrides and operands. */
#pragma once
#include "base/status.h"
#include "base/strings.h"

struct command_option {
    const char *name;
    const char *value; /* What the usage shows for the value; NULL for a flag. */
};

/* A command's grammar, from which its usage line is made too. */
struct syntax {
    const char *synopsis; /* The command and its operands, for the usage line only. */
    size_t least_words, most_words;
    bool takes_overrides;
    bool takes_texts; /* The words are a model and any texts, and there is no input file. */
    const struct command_option *options; /* NULL, or a list that ends with a NULL name. */
};

struct arguments {
    const struct syntax *syntax;
    struct string_list words, overrides;
    struct string_list option_names, option_values;
};

/* A new string, such as "t5mpi inspect PATH [--json]". */
char *syntax_usage(const struct syntax *syntax);
bool syntax_has_option(const struct syntax *syntax, const char *name);

/* Refuses an unknown option or a wrong number of words, with the usage. Free `out` either way. */
status arguments_parse(struct arguments *out, const struct syntax *syntax, int argc, char **argv);
void arguments_free(struct arguments *arguments);
/* The last value of an option of the syntax, such as "--ranks": "" for a flag, NULL if absent. */
const char *arguments_option(const struct arguments *arguments, const char *name);
/* Reads an option whose value is a count. Without the option, `out` stays as it is. */
status arguments_count(int *out, const struct arguments *arguments, const char *name);

/* Appends a space and `word`, in quotes if a shell would need them. */
void append_shell_word(struct buffer *line, const char *word);
