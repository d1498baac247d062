/* json_output.h: for the commands that print a JSON object. */
#pragma once
#include "base/status.h"
#include "base/strings.h"

#include <jansson.h>
#include <stdio.h>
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

static inline void json_print_line(const json_t *object, size_t flags) {
    REQUIRE(object);
    json_dumpf(object, stdout, flags);
    putchar('\n');
}
