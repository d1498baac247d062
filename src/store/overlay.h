/* overlay.h: one set of weights over another. */
#pragma once
#include "param/weights.h"

/* Reads the tensors called `names` from `over`, and the rest from `under`. Takes over all three. */
struct weights *weights_overlay(struct weights *under, struct weights *over,
                                struct string_list names);
