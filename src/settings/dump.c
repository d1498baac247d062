/* The settings of a run, written out as an input file. */
#include "settings/provenance.h"
#include "settings/value.h"

bool settings_entry(const struct settings *settings, size_t index, const char **key,
                    struct buffer *value) {
    if (index >= option_count) return false;
    const struct option_spec *option = &option_table[index];
    *key = option->key;
    buffer_clear(value);
    value_write(value, option, option_value(settings, option));
    return true;
}

/* A derived value stays in a comment, so that it still follows when the file is changed. */
static void write_line(struct buffer *text, const struct option_spec *option,
                       const struct origin *origin, const struct buffer *value) {
    const char *name = option->key + option_table_length(option) + 1;
    if (!value->size)
        buffer_printf(text, "# %s is not set", name);
    else
        buffer_printf(text, "%s%s = %s", origin->derived ? "# " : "", name, value->bytes);
    if (origin->note)
        buffer_printf(text, "  # %s", origin->note);
    else if (origin->derived)
        buffer_printf(text, "  # by default: %s", option->otherwise);
    buffer_printf(text, "\n");
}

void settings_to_toml(const struct settings *settings, struct buffer *text) {
    buffer_printf(text, "# Every setting of this run. It is an input file too.\n");
    struct buffer value = {0};
    const char *key;
    for (size_t i = 0; settings_entry(settings, i, &key, &value); i++) {
        const struct option_spec *option = &option_table[i];
        if (option_starts_table(option))
            buffer_printf(text, "\n[%.*s]\n", option_table_length(option), key);
        write_line(text, option, provenance_of(settings, key), &value);
    }
    buffer_free(&value);
}
