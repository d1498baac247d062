/* schedule.h: the learning rate over a run. */
#pragma once
#include "settings/settings.h"

/* The rate of step number `step`, counted from 1, as in transformers' schedules. */
double schedule_rate(const struct optimizer_settings *settings, int64_t step, int64_t total_steps);
