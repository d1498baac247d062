/* value.h: one member of the settings, read from a literal and written back as TOML. The
 * tasks of a mixture are settings themselves, so tasks.h reads and writes them. */
#pragma once
#include "settings/literal.h"
#include "settings/options.h"

/* Replaces the member, or refuses with the key, what was given and what is allowed. */
status value_read(void *member, const struct option_spec *option, const struct literal *literal);
/* Frees the member and leaves it as not given. */
void value_clear(void *member, const struct option_spec *option);
/* Reads the text after `key=` by the option's type. The caller frees the literal. */
struct literal value_from_word(const struct option_spec *option, const char *word);

/* Appends the member as TOML, with paths from the root; or nothing if it is not given. */
void value_write(struct buffer *text, const struct option_spec *option, const void *member);
/* Appends what the user wrote, for a message. */
void value_write_literal(struct buffer *text, const struct literal *literal);
/* Appends what the option allows, in words: "a whole number from 1 to 8". */
void value_describe(struct buffer *text, const struct option_spec *option);
