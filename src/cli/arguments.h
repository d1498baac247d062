/* arguments.h: sorts a command's words into options, overrides and the rest. */
#pragma once
#include "base/status.h"
#include "base/strings.h"

/* `--name VALUE` or `--name=VALUE`; with `is_flag`, a bare `--name`, whose value becomes "". */
struct option {
    const char *name;
    const char **value; /* Left alone when the option is absent. */
    bool is_flag;
};

struct syntax {
    const char *usage; /* Such as "export MODEL DIR [--dtype fp32|bf16]". */
    size_t least_words, most_words;
    bool takes_overrides;
    struct option options[4];
};

struct arguments {
    struct string_list words, overrides;
};

/* Refuses an unknown option or a wrong number of words, with the usage. Free `out` either way. */
status arguments_parse(struct arguments *out, const struct syntax *syntax, int argc, char **argv);
void arguments_free(struct arguments *arguments);
