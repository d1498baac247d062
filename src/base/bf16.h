/* bf16.h: bfloat16 values on the host, as their bits. */
#pragma once
#include <math.h>
#include <stdint.h>
#include <string.h>

static inline float bf16_value(uint16_t bits) {
    const uint32_t accum = (uint32_t)bits << 16;
    float value;
    memcpy(&value, &accum, sizeof value);
    return value;
}

/* Rounds to nearest, ties to even. */
static inline uint16_t bf16_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return isnan(value) ? 0x7fc0 : (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
