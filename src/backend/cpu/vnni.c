/* vnni.c: int8 products with AVX-512's instruction that adds four of them to each lane. */
#include "backend/cpu/vector/prelude.h"

#ifdef __x86_64__
#define VECTOR_BITS 512
#define WITH_VNNI
BEGIN_TARGET("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,avx2,fma")
#include "backend/cpu/vector/block_product.h"

void cpu_multiply_int8_vnni(const struct block_product *p) { multiply_block(p, true); }

END_TARGET
#endif
