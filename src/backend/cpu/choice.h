/* choice.h: which code the cpu back end runs on a processor. No timing enters into it, so equal
 * nodes and repeated runs choose alike. */
#pragma once
#include <stdbool.h>

enum cpu_vendor { CPU_X86_AMD, CPU_X86_OTHER, CPU_NOT_X86 };

struct cpu_facts {
    enum cpu_vendor vendor;
    bool has_fma;
    /* oneDNN's dnnl_cpu_isa_t. It heeds ONEDNN_MAX_CPU_ISA, and lacks AMX where a hypervisor hides
     * that or the kernel refuses it. */
    unsigned isa;
    unsigned runtime; /* oneDNN's DNNL_RUNTIME_ for threads. */
};

struct cpu_choice {
    enum { CPU_BASELINE, CPU_AVX2, CPU_AVX512 } vectors;
    /* What multiplies bf16 faster than fp32. With neither, bf16 is widened, and "auto" is fp32. */
    enum { CPU_BF16_WIDENED, CPU_BF16_VECTORS, CPU_BF16_AMX } bf16;
    bool uses_onednn;
    const char *name, *limit; /* For the log. `limit` is "" or starts with "; ". */
};

struct cpu_facts cpu_facts_here(void);
struct cpu_choice cpu_choose(struct cpu_facts facts);
