#include "base/strings.h"

#include "base/memory.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

__attribute__((format(printf, 2, 0))) static void
buffer_vprintf(struct buffer *buffer, const char *format, va_list arguments) {
    va_list measured;
    va_copy(measured, arguments);
    const int length = vsnprintf(NULL, 0, format, measured);
    va_end(measured);
    REQUIRE(length >= 0);
    const size_t capacity = (size_t)length + 1;
    buffer->bytes = memory_reserve(buffer->bytes, &buffer->capacity, buffer->size + capacity, 1);
    vsnprintf(buffer->bytes + buffer->size, capacity, format, arguments);
    buffer->size += (size_t)length;
}

char *string_copy(const char *text) {
    if (!text) return NULL;
    const size_t size = strlen(text) + 1;
    return memcpy(memory_new(size, 1), text, size);
}

char *string_format(const char *format, ...) {
    struct buffer buffer = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&buffer, format, arguments);
    va_end(arguments);
    return buffer.bytes;
}

bool string_starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool string_ends_with(const char *text, const char *suffix) {
    const size_t length = strlen(text), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

void buffer_append(struct buffer *buffer, const void *bytes, size_t size) {
    buffer->bytes = memory_reserve(buffer->bytes, &buffer->capacity, buffer->size + size + 1, 1);
    if (size) memcpy(buffer->bytes + buffer->size, bytes, size);
    buffer->size += size;
    buffer->bytes[buffer->size] = '\0';
}

void buffer_printf(struct buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(buffer, format, arguments);
    va_end(arguments);
}

const char *buffer_text(const struct buffer *buffer) { return buffer->bytes ? buffer->bytes : ""; }

void buffer_clear(struct buffer *buffer) {
    buffer->size = 0;
    if (buffer->bytes) buffer->bytes[0] = '\0';
}

void buffer_free(struct buffer *buffer) {
    free(buffer->bytes);
    *buffer = (struct buffer){0};
}

void string_list_add(struct string_list *list, const char *text) {
    list->items = memory_reserve(list->items, &list->capacity, list->count + 1, sizeof(char *));
    list->items[list->count++] = string_copy(text);
}

bool string_list_has(const struct string_list *list, const char *text) {
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], text) == 0) return true;
    return false;
}

void string_list_free(struct string_list *list) {
    for (size_t i = 0; i < list->count; i++) free(list->items[i]);
    free(list->items);
    *list = (struct string_list){0};
}

struct short_text human_bytes(double bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < COUNT_OF(units); unit++) bytes /= 1024;
    const int decimals = unit == 0 || bytes >= 100 ? 0 : bytes >= 10 ? 1 : 2;
    struct short_text result;
    snprintf(result.text, sizeof result.text, "%.*f %s", decimals, bytes, units[unit]);
    return result;
}

struct short_text human_seconds(double seconds) {
    struct short_text result;
    const int whole = (int)fmin(round(seconds), 2e9);
    if (whole < 60)
        snprintf(result.text, sizeof result.text, "%.*fs", whole < 10 ? 1 : 0, seconds);
    else if (whole < 3600)
        snprintf(result.text, sizeof result.text, "%dm%02ds", whole / 60, whole % 60);
    else
        snprintf(result.text, sizeof result.text, "%dh%02dm", whole / 3600, whole / 60 % 60);
    return result;
}

struct short_text exact_real(double value) {
    struct short_text result;
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(result.text, sizeof result.text, "%.*g", digits, value);
        if (strtod(result.text, NULL) == value) break;
    }
    if (isfinite(value) && !strpbrk(result.text, ".e"))
        snprintf(result.text, sizeof result.text, "%.1f", value);
    return result;
}
