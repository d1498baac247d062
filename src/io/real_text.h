/* real_text.h: the text of a real number from a binary data file. */
#pragma once
#include <jansson.h>
#include <stdbool.h>

/* A new string as Python writes the number: the fewest digits that read back as the same double, or
 * the same float if `is_single`. NaN, which pandas uses for a missing value, gives null. */
json_t *real_text(double value, bool is_single);
