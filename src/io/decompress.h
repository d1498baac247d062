/* decompress.h: the bytes of a plain, gzip or zstd file, with its checksums verified. */
#pragma once
#include <stddef.h>

struct unpacker;

/* Never fails: the first read reports a file that cannot be opened. */
struct unpacker *unpacker_open(const char *path);
/* Accepts NULL. */
void unpacker_close(struct unpacker *unpacker);
/* Fills `bytes`, wholly unless the file ends. Returns NULL, or what is wrong with the file. */
const char *unpacker_read(struct unpacker *unpacker, char *bytes, size_t size, size_t *got);
