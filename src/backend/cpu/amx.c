/* amx.c: int8 products with AMX. oneDNN has asked the kernel for it; see `struct cpu_facts`. */
#include "backend/cpu/vector/prelude.h"

#ifdef __x86_64__
#define VECTOR_BITS 512
BEGIN_TARGET("avx512f,avx512bw,avx512dq,avx512vl,amx-tile,amx-int8,avx2,fma")
#include "backend/cpu/vector/amx_product.h"

void cpu_multiply_int8_amx(const struct block_product *p) {
    (p->rows < AMX_SIDE / 2 ? cpu_multiply_int8_vnni : multiply_on_tiles)(p);
}

END_TARGET
#endif
