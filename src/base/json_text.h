/* json_text.h: a JSON string of any bytes. */
#pragma once
#include "base/strings.h"

#include <jansson.h>
#include <stdlib.h>

/* A path need not be UTF-8, which JSON must. */
static inline json_t *json_text(const char *text) {
    json_t *string = json_string(text);
    if (string) return string;
    char *ascii = string_copy(text);
    for (char *c = ascii; *c; c++)
        if (*c & 0x80) *c = '?';
    string = json_string(ascii);
    free(ascii);
    return string;
}
