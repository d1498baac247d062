/* check_rows.h: `check --show`, which prints rows as the model gets them. */
#pragma once
#include "data/order.h"

/* Prints the tokens of the first `count` training rows, or with none, of validation rows. */
void check_show_rows(struct order *order, const struct mixture *data,
                     const struct tokenizer *tokenizer, int64_t count);
