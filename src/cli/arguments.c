#include "cli/arguments.h"

#include <stdlib.h>
#include <string.h>

enum option_kind { NO_OPTION, FLAG, TAKES_VALUE };

static enum option_kind kind_of(const struct syntax *syntax, const char *name) {
    const size_t length = strlen(name);
    for (const char *at = syntax->usage; (at = strchr(at, '[')); at++)
        if (strcspn(at + 1, " ]") == length && string_starts_with(at + 1, name))
            return at[1 + length] == ']' ? FLAG : TAKES_VALUE;
    return NO_OPTION;
}

bool syntax_takes_overrides(const struct syntax *syntax) {
    return strstr(syntax->usage, "[key=value ...]") != NULL;
}

/* "train.steps=10", but not a path that happens to hold an equals sign. */
static bool is_override(const char *word) {
    const size_t key_length = strcspn(word, "=/");
    return key_length > 0 && word[key_length] == '=';
}

static status refuse(const struct syntax *syntax, const char *problem, const char *word) {
    return fail(STATUS_BAD_INPUT, "%s%s.\nUsage: t5mpi %s%s", problem, word, syntax->usage,
                syntax_takes_overrides(syntax)
                    ? "\nA setting is one word, as in train.batch_size=4. `t5mpi help` lists them."
                    : "");
}

/* Reads `--flag`, `--name=VALUE` or `--name VALUE` at argv[*at], and moves to its last word. */
static status parse_option(struct arguments *out, int argc, char **argv, int *at) {
    const struct syntax *syntax = out->syntax;
    const char *word = argv[*at], *equals = strchr(word, '=');
    char *name = string_format("%.*s", (int)strcspn(word, "="), word);
    const enum option_kind kind = kind_of(syntax, name);
    string_list_add(&out->option_names, name);
    free(name);
    if (kind == NO_OPTION) return refuse(syntax, "there is no option ", word);
    if (kind == FLAG && equals) return refuse(syntax, "this option takes no value: ", word);
    if (kind == TAKES_VALUE && !equals && *at + 1 == argc)
        return refuse(syntax, "a value must follow ", word);
    string_list_add(&out->option_values, kind == FLAG ? "" : equals ? equals + 1 : argv[++*at]);
    return OK;
}

status arguments_parse(struct arguments *out, const struct syntax *syntax, int argc, char **argv) {
    *out = (struct arguments){.syntax = syntax};
    for (int at = 0; at < argc; at++) {
        const char *word = argv[at];
        if (string_starts_with(word, "--"))
            TRY(parse_option(out, argc, argv, &at));
        else if (syntax_takes_overrides(syntax) && out->words.count >= syntax->least_words &&
                 is_override(word))
            string_list_add(&out->overrides, word);
        else if (out->words.count < syntax->most_words)
            string_list_add(&out->words, word);
        else
            return refuse(syntax, "this word is one too many: ", word);
    }
    return out->words.count < syntax->least_words ? refuse(syntax, "an argument is missing", "")
                                                  : OK;
}

void arguments_free(struct arguments *arguments) {
    string_list_free(&arguments->words);
    string_list_free(&arguments->overrides);
    string_list_free(&arguments->option_names);
    string_list_free(&arguments->option_values);
}

const char *arguments_option(const struct arguments *arguments, const char *name) {
    REQUIRE(kind_of(arguments->syntax, name) != NO_OPTION);
    for (size_t i = arguments->option_values.count; i-- > 0;)
        if (strcmp(arguments->option_names.items[i], name) == 0)
            return arguments->option_values.items[i];
    return NULL;
}

void append_shell_word(struct buffer *line, const char *word) {
    const bool is_plain = !strpbrk(word, " \t\n!\"#$&'()*;<>?[\\]^`{|}~");
    buffer_printf(line, is_plain ? " " : " '");
    for (const char *at = word; *at; at++)
        buffer_append(line, *at == '\'' ? "'\\''" : at, *at == '\'' ? strlen("'\\''") : 1);
    if (!is_plain) buffer_printf(line, "'");
}
