/* environment.h: the process's variables. */
#pragma once
#include <stdlib.h>

/* NULL if the variable is absent or empty. */
static inline const char *environment_value(const char *name) {
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}
