/* example.h: a serialized tf.Example as JSON. */
#pragma once
#include "base/protobuf.h"

#include <jansson.h>

struct example_choice {
    bool (*wants)(void *context, const char *name);
    void *context;
};

/* Sets a member of `features` for each feature: one value, or a list of none or several, or null if
 * it is not wanted. Numbers become strings, and a string may hold any bytes. A failure's message
 * says neither the file nor the row. */
status example_decode(json_t *features, struct span example, struct example_choice choice);
/* TFDS joins nested names with a slash. This also makes "answers/text" a member of "answers". */
void example_nest(json_t *features);
