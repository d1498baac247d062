/* avx512.c: the vector code, for processors with AVX-512. */
#include "backend/cpu/vector/prelude.h"

#ifdef __x86_64__
#define VECTOR_BITS 512
BEGIN_TARGET("avx512f,avx512bw,avx512dq,avx512vl,avx2,fma")
#include "backend/cpu/vector/table.h"
END_TARGET

const struct backend_ops *const cpu_avx512_ops = &ops;
#endif
