/* fuzz.h: what the fuzz targets share. An input is a row of parts with PART_MARK between them. */
#pragma once
#include "base/status.h"
#include "base/strings.h"
#include "io/tensors/tensor_file.h"

#include <stdint.h>

#define PART_MARK "\n=====\n"

enum { MOST_PARTS = 12 };

/* Each target defines this. Parts that the input lacks are empty; none has NULL bytes. */
void fuzz_one(const struct buffer parts[MOST_PARTS]);

/* Writes a file in this process's own folder, and returns its path for the caller to free. */
char *fuzz_write(const char *name, const struct buffer *contents);
/* True for a success. Aborts on a failure that is not a refusal of bad input. */
bool fuzz_accepted(status result);
void fuzz_require_utf8(const char *text);
/* Requires that the tensors lie in their file, and that their first and last corners can be read.
 */
void fuzz_read_tensors(const struct tensor_file *file);

/* libFuzzer's entry point. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
