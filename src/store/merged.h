/* merged.h: a model with its adapters folded in, as W + scale B A. */
#pragma once
#include "param/weights.h"

/* `parts` has the base and the adapters. Takes over both arguments. */
struct weights *weights_merged(struct weights *parts, struct tuning tuning);
