#include "format/table_notes.h"

#include "base/log.h"

#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

status table_refuse(const char *path, int64_t line, const char *format, ...) {
    status cause = {.code = STATUS_BAD_INPUT};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause.message, sizeof cause.message, format, arguments);
    va_end(arguments);
    return status_within(cause, "%s:%" PRId64, path, line);
}

static int compare_keys(const void *a, const void *b) { return strcmp(a, b); }

static bool is_news(const char *path, const char *format) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static void *said;
    char *key = string_format("%s\n%s", path, format);
    pthread_mutex_lock(&lock);
    char *const *stored = tsearch(key, &said, compare_keys);
    const bool added = stored && *stored == key;
    pthread_mutex_unlock(&lock);
    if (!added) free(key);
    return added;
}

void table_note(const char *path, int64_t line, const char *format, ...) {
    if (!is_news(path, format)) return;
    char text[1000];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    log_warning("%s:%" PRId64 ": %s", path, line, text);
}

struct excerpt excerpt_of(const char *text) {
    enum { LONGEST = 60 };
    size_t length = strnlen(text, LONGEST);
    while (length && ((unsigned char)text[length] & 0xc0) == 0x80) length--; /* Whole characters. */
    struct excerpt excerpt;
    snprintf(excerpt.text, sizeof excerpt.text, "\"%.*s%s\"", (int)length, text,
             text[length] ? "..." : "");
    for (char *c = excerpt.text; *c; c++)
        if ((unsigned char)*c < ' ') *c = ' ';
    return excerpt;
}

struct excerpt excerpt_of_list(const struct string_list *names) {
    struct excerpt excerpt = {"none"};
    const size_t room = sizeof excerpt.text, longest_item = 100;
    size_t used = 0, i = 0;
    for (; i < names->count && used + longest_item < room; i++)
        used += (size_t)snprintf(excerpt.text + used, room - used, "%s%.70s", i ? ", " : "",
                                 excerpt_of(names->items[i]).text);
    if (i < names->count)
        snprintf(excerpt.text + used, room - used, " and %zu more", names->count - i);
    return excerpt;
}
