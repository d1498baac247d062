#include "settings/parts.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/utf8.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static void write_quoted(struct buffer *text, const char *string) {
    static const char escaped[] = "\"\\\n\t\r", letters[] = "\"\\ntr";
    buffer_printf(text, "\"");
    while (*string) {
        const char *special = strchr(escaped, *string);
        const int32_t code = utf8_take(&string); /* A folder's name need not be UTF-8; TOML must. */
        if (special)
            buffer_printf(text, "\\%c", letters[special - escaped]);
        else if (code < ' ' || code == 0x7f)
            buffer_printf(text, "\\u%04X", (unsigned)code);
        else
            utf8_append(text, code);
    }
    buffer_printf(text, "\"");
}

void value_write_literal(struct buffer *text, const struct literal *literal) {
    switch (literal->kind) {
    case LITERAL_INTEGER: buffer_printf(text, "%" PRId64, literal->integer); break;
    case LITERAL_REAL: buffer_printf(text, "%s", exact_real(literal->real).text); break;
    case LITERAL_BOOLEAN: buffer_printf(text, "%s", literal->integer ? "true" : "false"); break;
    case LITERAL_DATE: buffer_printf(text, "a date or a time of day"); break;
    case LITERAL_TABLE: buffer_printf(text, "a table"); break;
    case LITERAL_STRING:
        if (literal->holds_nul)
            buffer_printf(text, "text with a NUL in it");
        else
            write_quoted(text, literal->string);
        break;
    case LITERAL_LIST:
        buffer_printf(text, "[");
        for (size_t i = 0; i < literal->count; i++) {
            if (i) buffer_printf(text, ", ");
            value_write_literal(text, &literal->items[i]);
        }
        buffer_printf(text, "]");
        break;
    }
}

static void write_integer(struct buffer *text, const struct option_spec *option, int64_t value) {
    if (value != SETTING_UNSET)
        buffer_printf(text, "%" PRId64, value);
    else if (option->word)
        write_quoted(text, option->word);
}

static void write_text(struct buffer *text, const struct option_spec *option, const char *value) {
    if (!value) return;
    AUTO_FREE char *anchored = paths_from_root(option->path, value);
    write_quoted(text, anchored);
}

static void write_duration(struct buffer *text, double seconds) {
    if (seconds == 0) return;
    if (seconds != floor(seconds)) {
        buffer_printf(text, "\"%ss\"", exact_real(seconds).text);
        return;
    }
    const int64_t whole = (int64_t)seconds, parts[] = {whole / 3600, whole / 60 % 60, whole % 60};
    buffer_printf(text, "\"");
    for (int i = 0; i < 3; i++)
        if (parts[i]) buffer_printf(text, "%" PRId64 "%c", parts[i], "hms"[i]);
    buffer_printf(text, "\"");
}

static void write_bytes(struct buffer *text, const struct option_spec *option, int64_t bytes) {
    static const char *const sizes[] = {"B", "KiB", "MiB", "GiB"}, *const bandwidths[] = {
                                                                       "B/s", "kB/s", "MB/s",
                                                                       "GB/s"};
    const int64_t step = option->per_second ? 1000 : 1024;
    size_t unit = 0;
    for (; bytes > 0 && bytes % step == 0 && unit + 1 < COUNT_OF(sizes); unit++) bytes /= step;
    if (bytes == SETTING_UNSET)
        write_integer(text, option, bytes);
    else
        buffer_printf(text, "\"%" PRId64 "%s\"", bytes,
                      (option->per_second ? bandwidths : sizes)[unit]);
}

static void write_interval(struct buffer *text, const struct interval *interval) {
    if (interval->epoch) write_quoted(text, "epoch");
    if (interval->steps) buffer_printf(text, "%" PRId64, interval->steps);
    write_duration(text, interval->seconds);
}

static void write_strings(struct buffer *text, const struct option_spec *option,
                          const struct string_list *list) {
    buffer_printf(text, "[");
    for (size_t i = 0; i < list->count; i++) {
        if (i) buffer_printf(text, ", ");
        write_text(text, option, list->items[i]);
    }
    buffer_printf(text, "]");
}

static void write_files(struct buffer *text, const struct option_spec *option,
                        const struct data_files *files) {
    if (!files->columns.count) write_strings(text, option, &files->paths);
    char *const *columns = files->columns.items;
    for (size_t first = 0, end = 0; first < files->columns.count; first = end) {
        while (end < files->columns.count && strcmp(columns[end], columns[first]) == 0) end++;
        buffer_printf(text, first ? ", " : "{");
        write_quoted(text, columns[first]);
        buffer_printf(text, " = ");
        write_strings(text, option,
                      &(struct string_list){files->paths.items + first, .count = end - first});
        if (end == files->columns.count) buffer_printf(text, "}");
    }
}

static void write_integers(struct buffer *text, const struct integer_list *list) {
    buffer_printf(text, "[");
    for (size_t i = 0; i < list->count; i++)
        buffer_printf(text, "%s%" PRId64, i ? ", " : "", list->items[i]);
    buffer_printf(text, "]");
}

static void write_real(struct buffer *text, double value) {
    if (!isnan(value)) buffer_printf(text, "%s", exact_real(value).text);
}

static void write_pair(struct buffer *text, const struct real_pair *pair) {
    buffer_printf(text, "[%s, %s]", exact_real(pair->first).text, exact_real(pair->second).text);
}

static void write_flag(struct buffer *text, const struct option_spec *option,
                       const struct flag *flag) {
    if (flag->is_set)
        buffer_printf(text, "%s", flag->value ? "true" : "false");
    else if (option->word)
        write_quoted(text, option->word);
}

static void write_named_paths(struct buffer *text, const struct option_spec *option,
                              const struct named_paths *table) {
    buffer_printf(text, "{");
    for (size_t i = 0; i < table->names.count; i++) {
        if (i) buffer_printf(text, ", ");
        write_quoted(text, table->names.items[i]);
        buffer_printf(text, " = ");
        write_text(text, option, table->paths.items[i]);
    }
    buffer_printf(text, "}");
}

void value_write(struct buffer *text, const struct option_spec *option, const void *member) {
    switch (option->type) {
    case OPTION_INTEGER: write_integer(text, option, *(const int64_t *)member); break;
    case OPTION_REAL: write_real(text, *(const double *)member); break;
    case OPTION_BOOLEAN: buffer_printf(text, "%s", *(const bool *)member ? "true" : "false"); break;
    case OPTION_CHOICE: write_quoted(text, option->choices[*(const unsigned *)member]); break;
    case OPTION_STRING: write_text(text, option, *(char *const *)member); break;
    case OPTION_DURATION: write_duration(text, ((const struct duration *)member)->seconds); break;
    case OPTION_BYTES: write_bytes(text, option, ((const struct byte_size *)member)->bytes); break;
    case OPTION_INTERVAL: write_interval(text, member); break;
    case OPTION_STRINGS: write_strings(text, option, member); break;
    case OPTION_FILES: write_files(text, option, member); break;
    case OPTION_INTEGERS: write_integers(text, member); break;
    case OPTION_PAIR: write_pair(text, member); break;
    case OPTION_FLAG: write_flag(text, option, member); break;
    case OPTION_NAMED_PATHS: write_named_paths(text, option, member); break;
    case OPTION_TASKS: break;
    }
}
