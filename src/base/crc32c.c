#include "base/crc32c.h"

#include <pthread.h>

static uint32_t remainder_of[256];

static void fill_table(void) {
    const uint32_t castagnoli = 0x82f63b78;
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? castagnoli : 0);
        remainder_of[byte] = crc;
    }
}

uint32_t crc32c(const void *bytes, size_t size) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_table);
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++)
        crc = crc >> 8 ^ remainder_of[(crc ^ ((const uint8_t *)bytes)[i]) & 0xff];
    return ~crc;
}

uint32_t crc32c_masked(const void *bytes, size_t size) {
    const uint32_t crc = crc32c(bytes, size);
    return (crc >> 15 | crc << 17) + 0xa282ead8;
}
