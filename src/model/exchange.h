/* exchange.h: the bytes that a rank will send, worked out ahead. docs/grids.md has the formula. */
#pragma once
#include "model/model.h"

/* For `tokens` of one replica, which go through a model that is laid out in `passes` parts; and if
 * it trains, for the update after them. A few numbers for each tensor are left out. */
struct sent_bytes exchange_of(const struct model *model, struct lengths tokens, int64_t passes);
