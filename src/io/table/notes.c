#include "io/table/notes.h"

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

static bool is_news(const char *path, const char *what) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static void *said;
    char *key = string_format("%s\n%s", path, what);
    pthread_mutex_lock(&lock);
    char *const *stored = tsearch(key, &said, compare_keys);
    const bool added = stored && *stored == key;
    pthread_mutex_unlock(&lock);
    if (!added) free(key);
    return added;
}

static _Thread_local struct table_notes *collected;

void table_notes_collect(struct table_notes *notes) { collected = notes; }

void table_notes_free(struct table_notes *notes) {
    string_list_free(&notes->texts);
    string_list_free(&notes->formats);
}

void table_notes_repeat(const char *path, const char *text) {
    if (is_news(path, text)) log_warning("%s:%s", path, text);
}

void table_note(const char *path, int64_t line, const char *format, ...) {
    if (collected ? string_list_has(&collected->formats, format) : !is_news(path, format)) return;
    char text[1000];
    const size_t used = (size_t)snprintf(text, sizeof text, "%" PRId64 ": ", line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + used, sizeof text - used, format, arguments);
    va_end(arguments);
    table_notes_repeat(path, text);
    if (!collected) return;
    string_list_add(&collected->formats, format);
    string_list_add(&collected->texts, text);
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
    const size_t capacity = sizeof excerpt.text, longest_item = 100;
    size_t used = 0, i = 0;
    for (; i < names->count && used + longest_item < capacity; i++)
        used += (size_t)snprintf(excerpt.text + used, capacity - used, "%s%.70s", i ? ", " : "",
                                 excerpt_of(names->items[i]).text);
    if (i < names->count)
        snprintf(excerpt.text + used, capacity - used, " and %zu more", names->count - i);
    return excerpt;
}
