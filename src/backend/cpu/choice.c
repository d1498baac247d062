/* choice.c: which code the cpu back end runs on a processor. */
#include "backend/cpu/cpu.h"

#include <oneapi/dnnl/dnnl.h>

struct cpu_facts cpu_facts_here(void) {
    struct cpu_facts facts = {.vendor = CPU_NOT_X86, .runtime = dnnl_version()->cpu_runtime};
#ifdef __x86_64__
    facts.vendor = __builtin_cpu_is("amd") ? CPU_X86_AMD : CPU_X86_OTHER;
    facts.has_fma = __builtin_cpu_supports("fma");
    facts.isa = (unsigned)dnnl_get_effective_cpu_isa();
#endif
    return facts;
}

static bool includes(struct cpu_facts facts, dnnl_cpu_isa_t isa) {
    return facts.vendor != CPU_NOT_X86 && (facts.isa & (unsigned)isa) == (unsigned)isa;
}

struct cpu_choice cpu_choose(struct cpu_facts facts) {
    struct cpu_choice choice = {.name = "baseline vectors", .limit = ""};
    if (includes(facts, dnnl_cpu_isa_avx512_core)) {
        choice.vectors = CPU_AVX512;
        choice.name = "AVX-512";
        choice.has_vnni = includes(facts, dnnl_cpu_isa_avx512_core_vnni);
    } else if (includes(facts, dnnl_cpu_isa_avx2) && facts.has_fma) {
        choice.vectors = CPU_AVX2;
        choice.name = "AVX2";
    }

    /* The threads of any other runtime would ignore run.threads, and keep subnormal numbers. */
    choice.uses_onednn = facts.runtime == DNNL_RUNTIME_OMP;
    if (!choice.uses_onednn) {
        choice.limit = "; this oneDNN lacks OpenMP, so matmuls take slower code";
    } else if (facts.vendor == CPU_NOT_X86) {
        choice.limit = "; matmuls are slow unless oneDNN was built with a BLAS";
    } else if (includes(facts, dnnl_cpu_isa_avx512_core_amx)) {
        choice.bf16 = CPU_BF16_AMX;
        choice.name = "AVX-512, with AMX for bf16";
    } else if (includes(facts, dnnl_cpu_isa_avx512_core_bf16) && facts.vendor == CPU_X86_AMD) {
        /* The bf16 vector instruction has twice the rate of fp32 on AMD, and half on Intel. */
        choice.bf16 = CPU_BF16_VECTORS;
        choice.name = "AVX-512 with bf16";
    }
    return choice;
}
