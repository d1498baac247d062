/* curve.h: a series of any length, thinned to a fixed size as it arrives. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { CURVE_CAPACITY = 400 };

/* Consecutive values. Their extremes are kept, so that thinning hides no spike. */
struct bin {
    double step, value; /* Means. */
    double low, high;
    int64_t count;
};

/* Zeroed, it is empty. */
struct curve {
    struct bin bins[CURVE_CAPACITY];
    size_t count;
    int halvings; /* A full bin holds 2 to this power values. */
    double last_value;
};

/* Passes over a value that is not a number. */
void curve_add(struct curve *curve, double step, double value);
