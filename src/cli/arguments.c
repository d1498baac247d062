#include "cli/arguments.h"

#include "base/memory.h"

#include <string.h>

/* "train.steps=10", but not a path that happens to hold an equals sign. */
static bool is_override(const char *word) {
    const size_t key_length = strcspn(word, "=/");
    return key_length > 0 && word[key_length] == '=';
}

static status refuse(const struct syntax *syntax, const char *problem, const char *word) {
    return fail(STATUS_BAD_INPUT, "%s%s.\nUsage: t5mpi %s%s", problem, word, syntax->usage,
                syntax->takes_overrides
                    ? "\nA setting is one word, as in train.batch_size=4. `t5mpi help` lists them."
                    : "");
}

/* Reads the option at argv[*at], and moves past its value. */
static status parse_option(const struct syntax *syntax, int argc, char **argv, int *at) {
    const char *word = argv[*at];
    const size_t length = strcspn(word + 2, "=");
    for (size_t i = 0; i < COUNT_OF(syntax->options) && syntax->options[i].name; i++) {
        const struct option *option = &syntax->options[i];
        const char *name = option->name + strspn(option->name, "-");
        if (strlen(name) != length || strncmp(name, word + 2, length) != 0) continue;
        const char *attached = word[2 + length] ? word + 3 + length : NULL;
        if (option->is_flag && attached)
            return refuse(syntax, "this option takes no value: ", word);
        if (!option->is_flag && !attached && *at + 1 == argc)
            return refuse(syntax, "a value must follow ", word);
        *option->value = option->is_flag ? "" : attached ? attached : argv[++*at];
        return OK;
    }
    return refuse(syntax, "there is no option ", word);
}

status arguments_parse(struct arguments *out, const struct syntax *syntax, int argc, char **argv) {
    *out = (struct arguments){0};
    for (int at = 0; at < argc; at++) {
        const char *word = argv[at];
        if (string_starts_with(word, "--"))
            TRY(parse_option(syntax, argc, argv, &at));
        else if (syntax->takes_overrides && out->words.count >= syntax->least_words &&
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
}
