/* json_output.h: for the commands that print a JSON object. */
#pragma once
#include "base/json_text.h"
#include "base/status.h"

#include <stdio.h>

static inline void json_print_line(const json_t *object, size_t flags) {
    REQUIRE(object);
    json_dumpf(object, stdout, flags);
    putchar('\n');
}
