/* cpu.h: what the parts of the cpu back end share. Training's matmuls go to oneDNN. All else is
 * written once, in vector/, and compiled for each instruction set by avx512.c, avx2.c and
 * baseline.c. */
#pragma once
#include "backend/backend.h"

struct onednn;

/* A record is one block of a row, as words; see backend/panels.h. In int8 a scale follows them, and
 * a correction for the weights' offset: -128 times the sum of the values, as an int32. */
enum { RECORD_SCALE = INT8_BLOCK_WORDS, RECORD_CORRECTION, INT8_RECORD_WORDS };

/* sums = the products of the records of some rows with one block of a panel, plus sums when
 * accumulating. Words pass for floats. */
struct block_product {
    float *sums; /* [rows, PANEL_ROWS] */
    const float *records, *block;
    const float *ahead; /* A block to prefetch. */
    int64_t rows, words;
    bool accumulate;
};

typedef void block_kernel(const struct block_product *);
block_kernel cpu_multiply_int8_baseline, cpu_multiply_int8_avx2, cpu_multiply_int8_vnni,
    cpu_multiply_int8_amx, cpu_multiply_bf16_pairs;

struct cpu {
    struct onednn *onednn;       /* NULL if its threads are not OpenMP's. */
    bool has_bf16;               /* oneDNN multiplies bf16 faster than fp32. */
    bool pairs_tiles;            /* Attention's matmuls round their factors to bf16. */
    block_kernel *narrow_kernel; /* For packed weights in bf16 or int8. */
    status failure;
};

/* The AVX tables exist on x86-64 only. */
extern const struct backend_ops *const cpu_avx512_ops, *const cpu_avx2_ops, *const cpu_baseline_ops;

/* Compiles the functions between BEGIN_TARGET and END_TARGET for these processor features. */
#define PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define BEGIN_TARGET(features) \
    PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(features) PRAGMA(GCC push_options) PRAGMA(GCC target(features))
#define END_TARGET PRAGMA(GCC pop_options)
#endif

/* ---- Which code runs. No timing decides it, so equal nodes and repeated runs choose alike ---- */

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
    bool has_vnni, uses_onednn;
    const char *name, *limit; /* For the log. `limit` is "" or starts with "; ". */
};

struct cpu_facts cpu_facts_here(void);
struct cpu_choice cpu_choose(struct cpu_facts facts);

/* ---- Life and memory ---- */

void cpu_destroy(struct backend *backend);
void *cpu_allocate(struct backend *backend, size_t bytes, bool pinned);
status cpu_finish(struct backend *backend);
/* The start of the scratch memory, of which an op may use this many floats. */
float *cpu_scratch(const struct backend *backend, int64_t floats);

/* ---- Threads ---- */

/* A run of an op's items. Which items a part holds depends only on the op's sizes and the number
 * of threads, so sums that are kept by part repeat bit for bit, whichever thread takes it. */
struct part {
    int64_t first, end;
    int index, thread;
};

typedef void cpu_task(const void *context, struct part part);

/* Runs `task` over `items` that touch about `cost` elements each. Returns the number of parts. */
int cpu_split(const struct backend *backend, int64_t items, int64_t cost, cpu_task *task,
              const void *context);
int cpu_most_parts(const struct backend *backend);
/* For a task that keeps nothing by part. Parts shrink towards the end, so that threads finish
 * together even if their cores differ in speed. */
void cpu_split_guided(const struct backend *backend, int64_t items, int64_t cost, cpu_task *task,
                      const void *context);
/* The threads that OpenMP gives for `wanted`, now and from now on. oneDNN divides a matmul among as
 * many as it asks for, and leaves out the share of any that does not come. */
int cpu_claim_threads(int wanted);
/* OpenMP threads that a caller of the library started have its signal mask. See base/signals.h. */
void cpu_block_signals(int threads);
/* Subnormal numbers are up to a hundred times slower, and moments and probabilities decay into
 * them. Between these calls, which may nest, the caller and its OpenMP threads take them for 0. */
void cpu_begin_flushing(int threads);
void cpu_end_flushing(int threads);

/* ---- oneDNN ---- */

status onednn_create(struct onednn **out);
void onednn_destroy(struct onednn *onednn);
/* Both matmuls need every side to be at least 1. The bf16 one returns false, having done nothing,
 * when oneDNN has no fast code for the shape. */
bool onednn_multiply_bf16(struct backend *backend, const struct matmul *matmul);
void onednn_multiply_fp32(struct backend *backend, const struct matmul *matmul);
