#include "report/parts.h"

#include <math.h>

static struct bin merged(struct bin a, struct bin b) {
    const double share = (double)b.count / (double)(a.count + b.count);
    return (struct bin){a.step + share * (b.step - a.step), a.value + share * (b.value - a.value),
                        fmin(a.low, b.low), fmax(a.high, b.high), a.count + b.count};
}

static void halve(struct curve *curve) {
    curve->count /= 2;
    curve->halvings++;
    for (size_t i = 0; i < curve->count; i++)
        curve->bins[i] = merged(curve->bins[2 * i], curve->bins[2 * i + 1]);
}

void curve_add(struct curve *curve, double step, double value) {
    if (isnan(value)) return;
    curve->last_value = value;
    const struct bin single = {step, value, value, value, 1};
    struct bin *last = curve->count ? &curve->bins[curve->count - 1] : NULL;
    if (last && last->count < INT64_C(1) << curve->halvings) {
        *last = merged(*last, single);
        return;
    }
    if (curve->count == CURVE_CAPACITY) halve(curve);
    curve->bins[curve->count++] = single;
}
