/* avx2.c: the vector code, for processors with AVX2 and FMA. */
#include "backend/cpu/vector/prelude.h"

#ifdef __x86_64__
#define VECTOR_BITS 256
BEGIN_TARGET("avx2,fma")
#include "backend/cpu/vector/table.h"

void cpu_multiply_int8_avx2(const struct block_product *p) { multiply_block(p, true); }
END_TARGET

const struct backend_ops *const cpu_avx2_ops = &ops;
#endif
