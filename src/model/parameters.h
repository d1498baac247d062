/* parameters.h: the table of a model's parameters, as its layers declare them. */
#pragma once
#include "base/auto.h"
#include "param/params.h"

/* For a local pointer to what params_create or params_whole gave. */
#define AUTO_PARAMS AUTO(auto_params)
static inline void auto_params(struct params **params) { params_destroy(*params); }

/* Describes one rank's parameters. Takes no device memory. `tuning` may be NULL. */
struct params *params_create(const struct architecture *architecture, const struct tuning *tuning,
                             struct grid_position position);
/* The same for a rank that has all of them. */
struct params *params_whole(const struct architecture *architecture, const struct tuning *tuning);
const struct layer_methods *layer_methods_of(enum layer_kind kind);
