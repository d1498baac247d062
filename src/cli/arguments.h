/* arguments.h: sorts a command's words into options, overrides and the rest. */
#pragma once
#include "base/status.h"
#include "base/strings.h"

/* The usage declares the options, so that none can be missing from --help. In it, "[--json]" is a
 * flag, "[--ranks N]" takes a value, and "[key=value ...]" allows overrides. */
struct syntax {
    size_t least_words, most_words;
    const char *usage;
};

struct arguments {
    const struct syntax *syntax;
    struct string_list words, overrides;
    struct string_list option_names, option_values;
};

bool syntax_takes_overrides(const struct syntax *syntax);

/* Refuses an unknown option or a wrong number of words, with the usage. Free `out` either way. */
status arguments_parse(struct arguments *out, const struct syntax *syntax, int argc, char **argv);
void arguments_free(struct arguments *arguments);
/* The last value of an option of the usage, such as "--ranks": "" for a flag, NULL if absent. */
const char *arguments_option(const struct arguments *arguments, const char *name);

/* Appends a space and `word`, in quotes if a shell would need them. */
void append_shell_word(struct buffer *line, const char *word);
