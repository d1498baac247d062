/* cpu.c: chooses the code for this processor, and hands out memory. */
#include "backend/cpu/cpu.h"

#include "base/arena.h"
#include "base/memory.h"

#include <oneapi/dnnl/dnnl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    HUGE_PAGE = 2 << 20,
    /* oneDNN takes 0.3 ms to prepare each new shape of a bf16 product, and none for fp32. */
    BF16_TOKEN_MULTIPLE = 16,
    LOSS_TOKENS = 256, /* With 128, the bf16 products of the loss are 10% slower. */
};

struct instruction_set {
    const char *name;
    const struct backend_ops *ops;
    bool has_bf16;
};

/* It follows oneDNN's choice, so that ONEDNN_MAX_CPU_ISA limits all of the back end. */
static struct instruction_set choose_instruction_set(void) {
#ifdef __x86_64__
    const unsigned isa = (unsigned)dnnl_get_effective_cpu_isa();
#define INCLUDES(name) ((isa & dnnl_cpu_isa_##name) == dnnl_cpu_isa_##name)
    if (INCLUDES(avx512_core_bf16))
        return (struct instruction_set){"AVX-512 with bf16", cpu_avx512_ops, true};
    if (INCLUDES(avx512_core)) return (struct instruction_set){"AVX-512", cpu_avx512_ops, false};
    if (INCLUDES(avx2) && __builtin_cpu_supports("fma"))
        return (struct instruction_set){"AVX2", cpu_avx2_ops, false};
#endif
    return (struct instruction_set){"baseline vectors", cpu_baseline_ops, false};
}

/* On AMD's processors the bf16 vector instruction has twice the rate of fp32. Intel's get their
 * bf16 speed from matrix units instead, which only oneDNN uses. */
static bool has_fast_bf16_vectors(void) {
#ifdef __x86_64__
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

static status resolve_precision(enum precision *precision, bool has_bf16) {
    if (*precision == PRECISION_FP64)
        return fail(STATUS_BAD_INPUT, "the cpu back end has no run.precision = \"fp64\".\n"
                                      "Set run.device = \"reference\", or choose \"fp32\".");
    if (*precision == PRECISION_TF32)
        return fail(STATUS_BAD_INPUT, "run.precision = \"tf32\" needs a GPU.\n"
                                      "Set it to \"fp32\", \"bf16\" or \"auto\".");
    if (*precision == PRECISION_FP16)
        return fail(STATUS_BAD_INPUT,
                    "run.precision = \"fp16\" is for GPUs; the cpu back end has none.\n"
                    "Set it to \"bf16\", \"fp32\" or \"auto\".");
    if (*precision == PRECISION_AUTO) *precision = has_bf16 ? PRECISION_BF16 : PRECISION_FP32;
    return OK;
}

status cpu_describe(struct backend *backend) {
    struct backend_request *request = &backend->request;
    const struct instruction_set set = choose_instruction_set();
    TRY(resolve_precision(&request->precision, set.has_bf16));
    if (request->threads < 1) request->threads = 1;
    const bool native_bf16 = set.has_bf16 && request->precision == PRECISION_BF16;
    backend->ops = set.ops;
    backend->token_multiple = native_bf16 ? BF16_TOKEN_MULTIPLE : 1;
    backend->loss_tokens = LOSS_TOKENS;
    const dnnl_version_t *version = dnnl_version();
    snprintf(backend->description, sizeof backend->description,
             "%d CPU thread%s (%s, oneDNN %d.%d)", request->threads,
             request->threads == 1 ? "" : "s", set.name, version->major, version->minor);
    return OK;
}

status cpu_open(struct backend *backend) {
    TRY(cpu_describe(backend));
    struct onednn *onednn;
    TRY(onednn_create(&onednn));
    struct cpu *cpu = memory_new(1, sizeof *cpu);
    cpu->onednn = onednn;
    cpu->has_bf16 = choose_instruction_set().has_bf16;
    cpu->pairs_tiles =
        cpu->has_bf16 && backend->request.precision == PRECISION_BF16 && has_fast_bf16_vectors();
    cpu_begin_flushing(backend->request.threads);
    backend->state = cpu;
    return OK;
}

void cpu_destroy(struct backend *backend) {
    struct cpu *cpu = backend->state;
    if (!cpu) return; /* It was only described. */
    cpu_end_flushing(backend->request.threads);
    onednn_destroy(cpu->onednn);
    free(cpu);
}

void *cpu_allocate(struct backend *backend, size_t bytes, bool pinned) {
    (void)backend, (void)pinned;
    const bool huge = bytes >= HUGE_PAGE;
    void *memory;
    if (posix_memalign(&memory, huge ? HUGE_PAGE : ARENA_ALIGNMENT, bytes) != 0) return NULL;
#ifdef MADV_HUGEPAGE
    if (huge) madvise(memory, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE); /* Only a wish. */
#endif
    return memory;
}

void cpu_release(struct backend *backend, void *memory, bool pinned) {
    (void)backend, (void)pinned;
    free(memory);
}

status cpu_finish(struct backend *backend) { return ((struct cpu *)backend->state)->failure; }

float *cpu_scratch(const struct backend *backend, int64_t floats) {
    REQUIRE((size_t)floats * sizeof(float) <= backend->scratch_bytes);
    return backend->scratch;
}
