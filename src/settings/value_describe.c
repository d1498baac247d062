/* What an option allows, in words. */
#include "settings/parts.h"

static void describe_range(struct buffer *text, const char *what,
                           const struct option_spec *option) {
    const char *lower = option->above_min ? "above" : "from";
    buffer_printf(text, "%s %s %.15g", what, lower, option->min);
    if (option->max != 0) {
        const char *upper = option->below_max ? "to below" : option->above_min ? "up to" : "to";
        buffer_printf(text, " %s %.15g", upper, option->max);
    } else if (!option->above_min) {
        buffer_printf(text, " up");
    }
}

static void describe_choices(struct buffer *text, const char *const *choices) {
    for (size_t i = 0; choices[i]; i++)
        buffer_printf(text, "%s\"%s\"", i == 0 ? "" : choices[i + 1] ? ", " : " or ", choices[i]);
}

void value_describe(struct buffer *text, const struct option_spec *option) {
    static const char *const strings[] = {
        [PATH_NONE] = "some text", [PATH_PLAIN] = "a path", [PATH_OR_NAME] = "a path or a name"};
    static const char duration[] = "a duration with units d, h, m or s, such as \"3h50m\"";
    switch (option->type) {
    case OPTION_INTEGER: describe_range(text, "a whole number", option); break;
    case OPTION_REAL: describe_range(text, "a number", option); break;
    case OPTION_FLAG:
    case OPTION_BOOLEAN: buffer_printf(text, "true or false"); break;
    case OPTION_NAMED_PATHS:
        buffer_printf(
            text, "a table with one path for each name, such as {\"shared.weight\" = \"a.npy\"}");
        break;
    case OPTION_CHOICE: describe_choices(text, option->choices); break;
    case OPTION_STRING: buffer_printf(text, "%s", strings[option->path]); break;
    case OPTION_DURATION: buffer_printf(text, "%s", duration); break;
    case OPTION_INTEGERS: describe_range(text, "a list of whole numbers", option); break;
    case OPTION_PAIR: describe_range(text, "a list of two numbers", option); break;
    case OPTION_TASKS: buffer_printf(text, "a list of tables, each under [[data.mixture]]"); break;
    case OPTION_BYTES:
        buffer_printf(text, option->per_second
                                ? "a bandwidth from 1MB/s up, such as \"50GB/s\" or \"400Gb/s\""
                                : "a size with its unit, such as \"16GiB\" or \"500MB\"");
        break;
    case OPTION_INTERVAL:
        describe_range(text, "\"epoch\", or a number of steps", option);
        if (!option->counts_steps_only) buffer_printf(text, ", or %s", duration);
        break;
    case OPTION_STRINGS:
        if (option->choices) {
            buffer_printf(text, "a list with any of ");
            describe_choices(text, option->choices);
        } else {
            buffer_printf(text, "a list of names");
        }
        break;
    case OPTION_FILES:
        buffer_printf(text, "a path, a glob or a list of them; or a table of those, by column");
        break;
    }
    if (option->word) buffer_printf(text, ", or \"%s\"", option->word);
}
