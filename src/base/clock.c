#include "base/clock.h"

#include <math.h>
#include <pthread.h>

double clock_awake_seconds(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static double awake, read_at;
    pthread_mutex_lock(&lock);
    const double now = clock_seconds();
    const double result = awake += fmin(now - read_at, 2e-3 * CLOCK_TICK_MILLISECONDS);
    read_at = now;
    pthread_mutex_unlock(&lock);
    return result;
}
