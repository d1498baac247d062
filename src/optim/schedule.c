#include "optim/schedule.h"

#include <math.h>

enum { USUAL_TIMESCALE = 10000 }; /* Of inverse_sqrt with no warm-up, as in transformers. */

static double factor_at(const struct optimizer_settings *settings, double done, double total) {
    const double warmup = (double)settings->warmup_steps;
    if (done < warmup) return settings->warmup == WARMUP_LINEAR ? done / warmup : 1;
    const double through = (done - warmup) / fmax(1, total - warmup);
    switch (settings->schedule) {
    case SCHEDULE_LINEAR: return fmax(0, 1 - through);
    case SCHEDULE_COSINE: return (1 + cos(M_PI * through)) / 2;
    case SCHEDULE_INVERSE_SQRT:
        return sqrt(warmup > 0 ? warmup / done : USUAL_TIMESCALE / (USUAL_TIMESCALE + done));
    default: return 1;
    }
}

double schedule_rate(const struct optimizer_settings *settings, int64_t step, int64_t total_steps) {
    return settings->learning_rate * factor_at(settings, (double)(step - 1), (double)total_steps);
}
