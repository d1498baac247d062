/* overlay.h: one set of weights over another. */
#pragma once
#include "param/weight_reader.h"

/* Reads the tensors called `names` from `over`, and the rest from `under`. Takes over all three. */
struct weight_reader *weights_overlay(struct weight_reader *under, struct weight_reader *over,
                                      struct string_list names);
