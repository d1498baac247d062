/* cpu.c: opens the back end with the code that suits this processor. */
#include "backend/cpu/cpu.h"

#include "base/memory.h"

#include <oneapi/dnnl/dnnl.h>
#include <stdio.h>

enum {
    /* oneDNN takes 0.3 ms to prepare each new shape of a bf16 matmul, and none for fp32. */
    BF16_TOKEN_MULTIPLE = 16,
    LOSS_TOKENS = 256, /* With 128, the bf16 matmuls of the loss are 10% slower. */
};

static const struct backend_ops *ops_for(struct cpu_choice choice) {
#ifdef __x86_64__
    if (choice.vectors == CPU_AVX512) return cpu_avx512_ops;
    if (choice.vectors == CPU_AVX2) return cpu_avx2_ops;
#else
    (void)choice;
#endif
    return cpu_baseline_ops;
}

static block_kernel *narrow_kernel_for(struct cpu_choice choice, enum precision precision) {
#ifdef __x86_64__
    if (precision == PRECISION_BF16) return cpu_multiply_bf16_pairs;
    if (choice.bf16 == CPU_BF16_AMX) return cpu_multiply_int8_amx;
    if (choice.has_vnni) return cpu_multiply_int8_vnni;
    if (choice.vectors != CPU_BASELINE) return cpu_multiply_int8_avx2;
#else
    (void)choice, (void)precision;
#endif
    return cpu_multiply_int8_baseline;
}

/* oneDNN is the faster for bf16 with AMX, and off x86, where it may have a BLAS. */
static enum dtype packed_type(struct cpu_choice choice, enum precision precision) {
    if (precision == PRECISION_INT8) return DTYPE_INT8_PANELS;
    if (precision == PRECISION_BF16)
        return choice.bf16 == CPU_BF16_VECTORS ? DTYPE_BF16_PANELS : DTYPE_BF16;
    return choice.vectors == CPU_BASELINE ? DTYPE_F32 : DTYPE_F32_PANELS;
}

static status resolve_precision(enum precision *precision, bool fast_bf16) {
    if (*precision == PRECISION_FP64)
        return fail(STATUS_BAD_INPUT, "the cpu back end has no run.precision = \"fp64\".\n"
                                      "Set run.device = \"reference\", or choose \"fp32\".");
    if (*precision == PRECISION_TF32)
        return fail(STATUS_BAD_INPUT, "run.precision = \"tf32\" needs a GPU.\n"
                                      "Set it to \"fp32\", \"bf16\" or \"auto\".");
    if (*precision == PRECISION_FP16 || *precision == PRECISION_FP8)
        return fail(STATUS_BAD_INPUT,
                    "run.precision = \"%s\" is for GPUs; the cpu back end has none.\n"
                    "Set it to \"bf16\", \"fp32\" or \"auto\".",
                    *precision == PRECISION_FP8 ? "fp8" : "fp16");
    if (*precision == PRECISION_AUTO) *precision = fast_bf16 ? PRECISION_BF16 : PRECISION_FP32;
    return OK;
}

status cpu_describe(struct backend *backend) {
    struct backend_request *request = &backend->request;
    const struct cpu_choice choice = cpu_choose(cpu_facts_here());
    const bool fast_bf16 = choice.bf16 != CPU_BF16_WIDENED;
    TRY(resolve_precision(&request->precision, fast_bf16));
    if (request->threads < 1) request->threads = 1;
    const bool native_bf16 = fast_bf16 && request->precision == PRECISION_BF16;
    backend->ops = ops_for(choice);
    backend->token_multiple = native_bf16 ? BF16_TOKEN_MULTIPLE : 1;
    backend->loss_tokens = LOSS_TOKENS;
    backend->packed = packed_type(choice, request->precision);
    const dnnl_version_t *version = dnnl_version();
    snprintf(backend->description, sizeof backend->description,
             "%d CPU thread%s (%s, oneDNN %d.%d%s)", request->threads,
             request->threads == 1 ? "" : "s", choice.name, version->major, version->minor,
             choice.limit);
    return OK;
}

status cpu_open(struct backend *backend) {
    backend->request.threads = cpu_claim_threads((int)max_of(backend->request.threads, 1));
    TRY(cpu_describe(backend));
    const struct cpu_choice choice = cpu_choose(cpu_facts_here());
    struct onednn *onednn = NULL;
    if (choice.uses_onednn) TRY(onednn_create(&onednn));
    struct cpu *cpu = memory_new(1, sizeof *cpu);
    cpu->onednn = onednn;
    cpu->has_bf16 = choice.bf16 != CPU_BF16_WIDENED;
    cpu->pairs_tiles =
        choice.bf16 == CPU_BF16_VECTORS && backend->request.precision != PRECISION_FP32;
    cpu->narrow_kernel = narrow_kernel_for(choice, backend->request.precision);
    cpu_block_signals(backend->request.threads);
    cpu_begin_flushing(backend->request.threads);
    backend->state = cpu;
    return OK;
}
