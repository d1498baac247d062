/* crc32c.h: the Castagnoli checksum, which TensorFlow's and TensorStore's files carry. */
#pragma once
#include <stddef.h>
#include <stdint.h>

uint32_t crc32c(const void *bytes, size_t size);
/* As a TFRecord stores it: scrambled, since a checksum of bytes that hold checksums is weak. */
uint32_t crc32c_masked(const void *bytes, size_t size);
