#include "cli/arguments.h"

#include "base/auto.h"

#include <ctype.h>
#include <string.h>

static const struct command_option *find_option(const struct syntax *syntax, const char *name) {
    for (const struct command_option *option = syntax->options; option && option->name; option++)
        if (strcmp(option->name, name) == 0) return option;
    return NULL;
}

bool syntax_has_option(const struct syntax *syntax, const char *name) {
    return find_option(syntax, name) != NULL;
}

char *syntax_usage(const struct syntax *syntax) {
    struct buffer usage = {0};
    buffer_printf(&usage, "t5mpi %s", syntax->synopsis);
    for (const struct command_option *option = syntax->options; option && option->name; option++)
        buffer_printf(&usage, " [%s%s%s]", option->name, option->value ? " " : "",
                      option->value ? option->value : "");
    if (syntax->takes_overrides) buffer_printf(&usage, " [key=value ...]");
    return usage.bytes;
}

/* "train.steps=10", but not a path or a text that happens to hold an equals sign. */
static bool is_override(const struct syntax *syntax, const char *word) {
    const size_t key_length = syntax->takes_texts
                                  ? strspn(word, "abcdefghijklmnopqrstuvwxyz0123456789_.")
                                  : strcspn(word, "=/");
    const bool has_table = islower((unsigned char)word[0]) && memchr(word, '.', key_length);
    return key_length > 0 && word[key_length] == '=' && (has_table || !syntax->takes_texts);
}

static status refuse(const struct syntax *syntax, const char *problem, const char *word) {
    AUTO_FREE char *usage = syntax_usage(syntax);
    return fail(STATUS_BAD_INPUT, "%s%s.\nUsage: %s%s", problem, word, usage,
                syntax->takes_overrides
                    ? "\nA setting is one word, as in train.batch_size=4. `t5mpi help` lists them."
                    : "");
}

/* Reads `--flag`, `--name=VALUE` or `--name VALUE` at argv[*at], and moves to its last word. */
static status parse_option(struct arguments *out, int argc, char **argv, int *at) {
    const struct syntax *syntax = out->syntax;
    const char *word = argv[*at], *equals = strchr(word, '=');
    AUTO_FREE char *name = string_format("%.*s", (int)strcspn(word, "="), word);
    const struct command_option *option = find_option(syntax, name);
    string_list_add(&out->option_names, name);
    if (!option) return refuse(syntax, "there is no option ", word);
    if (!option->value && equals) return refuse(syntax, "this option takes no value: ", word);
    if (option->value && !equals && *at + 1 == argc)
        return refuse(syntax, "a value must follow ", word);
    string_list_add(&out->option_values, !option->value ? "" : equals ? equals + 1 : argv[++*at]);
    return OK;
}

status arguments_parse(struct arguments *out, const struct syntax *syntax, int argc, char **argv) {
    *out = (struct arguments){.syntax = syntax};
    for (int at = 0; at < argc; at++) {
        const char *word = argv[at];
        if (syntax->takes_texts && strcmp(word, "--") == 0)
            while (++at < argc) string_list_add(&out->words, argv[at]);
        else if (string_starts_with(word, "--"))
            TRY(parse_option(out, argc, argv, &at));
        else if (syntax->takes_overrides && out->words.count >= syntax->least_words &&
                 is_override(syntax, word))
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
    REQUIRE(find_option(arguments->syntax, name));
    for (size_t i = arguments->option_values.count; i-- > 0;)
        if (strcmp(arguments->option_names.items[i], name) == 0)
            return arguments->option_values.items[i];
    return NULL;
}

status arguments_count(int *out, const struct arguments *arguments, const char *name) {
    enum { MOST = 1 << 20 };
    const char *text = arguments_option(arguments, name);
    if (!text) return OK;
    char *end;
    const long count = strtol(text, &end, 10);
    if (*end || count < 1 || count > MOST)
        return fail(STATUS_BAD_INPUT, "%s takes a whole number from 1 to %d, not \"%s\".", name,
                    MOST, text);
    *out = (int)count;
    return OK;
}

void append_shell_word(struct buffer *line, const char *word) {
    const bool is_plain = !strpbrk(word, " \t\n!\"#$&'()*;<>?[\\]^`{|}~");
    buffer_printf(line, is_plain ? " " : " '");
    for (const char *at = word; *at; at++)
        buffer_append(line, *at == '\'' ? "'\\''" : at, *at == '\'' ? strlen("'\\''") : 1);
    if (!is_plain) buffer_printf(line, "'");
}
