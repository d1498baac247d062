/* arrays.h: single tensors from .npy files. */
#pragma once
#include "param/weight_reader.h"
#include "settings/settings.h"

/* Lays model.arrays over `weights`, which stay the caller's to close. Not collective. */
status arrays_add(struct weight_reader **weights, const struct architecture *architecture,
                  const struct settings *settings);
