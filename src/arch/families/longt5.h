/* longt5.h: for the models that become a LongT5 though they were not stored as one. */
#pragma once
#include "arch/architecture.h"

extern const struct family longt5_family;

/* Gives a T5, an mT5 or a LongT5 that kind of encoder. Returns false for another family. */
bool longt5_convert(struct architecture *a, bool has_global_tokens);
