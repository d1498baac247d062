/* parameters.h: the table of a model's parameters, as its layers declare them. */
#pragma once
#include "param/params.h"

/* Describes one rank's parameters. Takes no device memory. `tuning` may be NULL. */
struct params *params_create(const struct architecture *architecture, const struct tuning *tuning,
                             struct grid_position position);
/* The same for a rank that has all of them. */
struct params *params_whole(const struct architecture *architecture, const struct tuning *tuning);
const struct layer_methods *layer_methods_of(enum layer_kind kind);
