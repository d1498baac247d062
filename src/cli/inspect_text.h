/* inspect_text.h: what `inspect` found, for people. */
#pragma once
#include <jansson.h>

/* Prints the main facts of the object that `inspect --json` prints whole. */
void inspect_print_text(const json_t *description);
