/* prelude.h: all that the vector code includes from outside its folder. It comes before
 * BEGIN_TARGET, so that those declarations stay the same in every file. */
#pragma once
#include "backend/cpu/cpu.h"
#include "backend/reference/reference.h"
#include "base/bf16.h"
#include "base/memory.h"

#include <math.h>
#include <string.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif
