/* merged_lora.h: a model with its adapters folded in, as W + scale B A. */
#pragma once
#include "param/weight_reader.h"

/* `parts` has the base and the adapters. Takes over both arguments. */
struct weight_reader *weights_merged_lora(struct weight_reader *parts, struct tuning tuning);
