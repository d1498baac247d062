/* decompress.h: the bytes of a plain, gzip or zstd file, with its checksums verified. */
#pragma once
#include <stddef.h>

struct decompressor;

/* Never fails: the first read reports a file that cannot be opened. */
struct decompressor *decompressor_open(const char *path);
/* The same for a file that is known to be plain, however it starts. */
struct decompressor *decompressor_open_plain(const char *path);
/* Accepts NULL. */
void decompressor_close(struct decompressor *self);
/* Fills `bytes`, wholly unless the file ends. Returns NULL, or a static text of the damage. */
const char *decompressor_read(struct decompressor *self, char *bytes, size_t size, size_t *got);
