/* environment.h: the process's variables and its host. */
#pragma once
#include <stdbool.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

/* NULL if the variable is absent or empty. */
static inline const char *environment_value(const char *name) {
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}

/* True for "1", "on", "yes" and "true" in any case, as in Hugging Face's libraries. */
static inline bool environment_is_true(const char *name) {
    const char *value = environment_value(name);
    return value && (!strcasecmp(value, "1") || !strcasecmp(value, "on") ||
                     !strcasecmp(value, "yes") || !strcasecmp(value, "true"));
}

/* Returned by value: `host_name().text`. */
struct host_name {
    char text[256];
};
static inline struct host_name host_name(void) {
    struct host_name host = {0};
    gethostname(host.text, sizeof host.text - 1);
    return host;
}
