/* The cpu back end on each instruction set that this processor has. oneDNN reads its limit once,
 * so CTest runs the program again for each. */
#include "unit.h"

#include "backend/check.h"
#include "backend/cpu/cpu.h"
#include "base/arena.h"

#include <float.h>
#include <omp.h>
#include <oneapi/dnnl/dnnl.h>
#include <stdlib.h>

static const char *limit; /* The value of ONEDNN_MAX_CPU_ISA. */

static struct backend *open_cpu(enum precision precision, int threads) {
    struct backend *backend;
    assert_ok(
        backend_create(&backend, (struct backend_request){BACKEND_CPU, precision, threads, 0}));
    return backend;
}

static void every_op_agrees_with_the_reference(void **state) {
    (void)state;
    const enum precision precisions[] = {PRECISION_FP32, PRECISION_BF16};
    const int fewest = strcmp(limit, "ALL") == 0 ? 1 : 3; /* Threads are dealt alike on all sets. */
    for (int i = 0; i < 2; i++)
        for (int threads = fewest; threads <= 3; threads += 2) {
            struct backend *backend = open_cpu(precisions[i], threads);
            assert_ok(check_ops(backend, CHECK_FULL, NULL, NULL, NULL));
            backend_destroy(backend);
        }
}

static void int8_agrees_with_the_reference(void **state) {
    (void)state;
    struct backend *backend = open_cpu(PRECISION_INT8, 3);
    assert_ok(check_ops(backend, CHECK_FULL, "multiply_packed", NULL, NULL));
    assert_ok(check_ops(backend, CHECK_FULL, "embed_packed", NULL, NULL));
    assert_ok(check_ops(backend, CHECK_FULL, "pick_logits", NULL, NULL));
    backend_destroy(backend);
}

static void the_limit_on_onednn_also_limits_the_vector_code(void **state) {
    (void)state;
    struct backend *backend = open_cpu(PRECISION_AUTO, 1);
    const bool has_bf16 = strstr(backend->description, "bf16");
    assert_int_equal(backend->request.precision, has_bf16 ? PRECISION_BF16 : PRECISION_FP32);
    if (strcmp(limit, "ALL") != 0) assert_false(has_bf16);
    if (strcmp(limit, "AVX2") == 0) assert_null(strstr(backend->description, "AVX-512"));
    if (strcmp(limit, "SSE41") == 0) assert_non_null(strstr(backend->description, "baseline"));
    backend_destroy(backend);
}

static void bf16_is_chosen_only_where_it_is_the_faster_type(void **state) {
    (void)state;
    enum { OMP = DNNL_RUNTIME_OMP, AMX = dnnl_cpu_isa_avx512_core_amx };
    enum { AVX512_BF16 = dnnl_cpu_isa_avx512_core_bf16, AVX2 = dnnl_cpu_isa_avx2 };
    static const struct {
        struct cpu_facts facts;
        unsigned vectors, bf16;
        const char *name, *limit;
    } rows[] = {
        {{CPU_X86_OTHER, true, AMX, OMP}, CPU_AVX512, CPU_BF16_AMX, "AMX", NULL},
        /* Cooper Lake, or a later Xeon whose AMX is hidden or refused. */
        {{CPU_X86_OTHER, true, AVX512_BF16, OMP}, CPU_AVX512, CPU_BF16_WIDENED, "AVX-512", NULL},
        {{CPU_X86_AMD, true, AVX512_BF16, OMP}, CPU_AVX512, CPU_BF16_VECTORS, "with bf16", NULL},
        {{CPU_X86_AMD, true, AVX2, OMP}, CPU_AVX2, CPU_BF16_WIDENED, "AVX2", NULL},
        {{CPU_X86_OTHER, false, AVX2, OMP}, CPU_BASELINE, CPU_BF16_WIDENED, "baseline", NULL},
        /* oneDNN's numbers for SVE overlap those for AVX2. */
        {{CPU_NOT_X86, true, AVX2, OMP}, CPU_BASELINE, CPU_BF16_WIDENED, "baseline", "BLAS"},
        {{CPU_X86_OTHER, true, AMX, DNNL_RUNTIME_TBB},
         CPU_AVX512,
         CPU_BF16_WIDENED,
         "AVX-512",
         "OpenMP"},
        {{CPU_X86_AMD, true, AVX512_BF16, DNNL_RUNTIME_SYCL},
         CPU_AVX512,
         CPU_BF16_WIDENED,
         "AVX-512",
         "OpenMP"},
        {{CPU_X86_AMD, true, AVX2, DNNL_RUNTIME_SEQ}, CPU_AVX2, CPU_BF16_WIDENED, "AVX2", "OpenMP"},
    };
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        const struct cpu_choice choice = cpu_choose(rows[i].facts);
        assert_int_equal(choice.vectors, rows[i].vectors);
        assert_int_equal(choice.bf16, rows[i].bf16);
        assert_int_equal(choice.uses_onednn, rows[i].facts.runtime == OMP);
        assert_non_null(strstr(choice.name, rows[i].name));
        assert_int_equal(strstr(choice.name, "bf16") != NULL, rows[i].bf16 != CPU_BF16_WIDENED);
        assert_true(rows[i].limit ? strstr(choice.limit, rows[i].limit) != NULL : !choice.limit[0]);
    }
}

static void products_agree_with_the_reference_without_onednn(void **state) {
    (void)state;
    const enum precision precisions[] = {PRECISION_FP32, PRECISION_BF16};
    for (int i = 0; i < 2; i++) {
        struct backend *backend = open_cpu(precisions[i], 3);
        struct cpu *cpu = backend->state;
        if (cpu->onednn) onednn_destroy(cpu->onednn);
        *cpu = (struct cpu){0};
        assert_ok(check_ops(backend, CHECK_FULL, "multiply", NULL, NULL));
        backend_destroy(backend);
    }
}

static void other_precisions_are_refused_with_a_remedy(void **state) {
    (void)state;
    struct backend *backend;
    assert_fails(
        backend_create(&backend, (struct backend_request){BACKEND_CPU, PRECISION_FP64, 1, 0}),
        STATUS_BAD_INPUT, "run.device = \"reference\"");
    assert_fails(
        backend_create(&backend, (struct backend_request){BACKEND_CPU, PRECISION_TF32, 1, 0}),
        STATUS_BAD_INPUT, "\"fp32\"");
    assert_fails(
        backend_create(&backend, (struct backend_request){BACKEND_CPU, PRECISION_FP16, 1, 0}),
        STATUS_BAD_INPUT, "\"bf16\"");
}

static void a_description_counts_as_the_real_one_does(void **state) {
    (void)state;
    const struct workload workload = {4096, 16, 512, 12, 64, 128, .width = 2048, .vocab = 32128};
    struct backend *real = open_cpu(PRECISION_AUTO, 3), *described;
    assert_ok(
        backend_describe(&described, (struct backend_request){BACKEND_CPU, PRECISION_AUTO, 3, 0}));
    assert_int_equal(described->compute, real->compute);
    assert_int_equal(described->token_multiple, real->token_multiple);
    assert_int_equal(described->ops->scratch_bytes(described, &workload),
                     real->ops->scratch_bytes(real, &workload));
    backend_destroy(described);
    backend_destroy(real);
}

static bool has_subnormals(void) {
    volatile float least = FLT_MIN, half = least / 2;
    return half * 2 == least;
}

static void the_callers_modes_are_left_as_they_were(void **state) {
    (void)state;
    omp_set_num_threads(5);
    struct backend *first = open_cpu(PRECISION_FP32, 2), *second = open_cpu(PRECISION_FP32, 2);
    assert_ok(check_ops(first, CHECK_QUICK, "multiply", NULL, NULL));
    backend_destroy(first);
#ifdef __x86_64__
    assert_false(has_subnormals());
#endif
    backend_destroy(second);
    assert_true(has_subnormals());
    assert_int_equal(omp_get_max_threads(), 5);
}

enum { TOKENS = 300, HEADS = 4, HEAD_SIZE = 32, WIDTH = HEADS * HEAD_SIZE, REACH = 16 };

static tensor noise(struct arena *arena, int64_t rows, int64_t cols) {
    const tensor x = arena_tensor(arena, DTYPE_F32, rows, cols);
    for (int64_t i = 0; i < rows * cols; i++)
        tensor_set(x, i / cols, i % cols, random_uniform(arena->used, (uint64_t)i) - 0.5);
    return x;
}

/* The ops whose sums are shared among threads, with all their tensors in `arena`. */
static void run_shared_sums(struct backend *backend, struct arena *arena) {
    static const int32_t offsets[] = {0, 140, 150, 230, TOKENS};
    const struct sequences rows = {4, TOKENS, 140, offsets, offsets, NULL};
    const tensor x = noise(arena, TOKENS, WIDTH), out = noise(arena, TOKENS, WIDTH);
    const tensor d_q = noise(arena, TOKENS, WIDTH), d_k = noise(arena, TOKENS, WIDTH);
    const tensor d_v = noise(arena, TOKENS, WIDTH), lse = noise(arena, HEADS, TOKENS);
    const tensor bias = noise(arena, HEADS, 2 * REACH + 1), inverse_rms = noise(arena, TOKENS, 1);
    const tensor d_bias = noise(arena, HEADS, 2 * REACH + 1), scale = noise(arena, 1, WIDTH);
    const tensor d_scale = noise(arena, 1, WIDTH), d_weight = noise(arena, WIDTH, WIDTH);

    const struct attention a = {
        out, lse, x, x, x, bias, rows, rows, HEADS, HEAD_SIZE, .causal = false};
    OP(backend, attend, &a);
    OP(backend, attend_backward, &(struct attention_grads){d_q, d_k, d_v, d_bias, .d_out = x}, &a);
    OP(backend, residual_norm_backward,
       &(struct residual_norm_grads){d_q, d_k, d_scale, .d_normed = d_q},
       &(struct residual_norm){.residual = x, .inverse_rms = inverse_rms, .scale = scale});
    OP(backend, multiply, &(struct matmul){d_weight, d_q, x, true, false, true, 1});
    OP(backend, sum_squares, arena_tensor(arena, DTYPE_F64, 1, 1), &d_k, 1);
    assert_ok(backend_finish(backend));
}

static void threads_repeat_their_sums_bit_for_bit(void **state) {
    (void)state;
    enum { BYTES = 1 << 20, REPEATS = 6 };
    struct backend *backend = open_cpu(PRECISION_FP32, 4);
    assert_ok(backend_reserve(
        backend, &(struct workload){TOKENS, 4, 140, HEADS, HEAD_SIZE, REACH, .width = WIDTH}));
    char *memory = calloc(REPEATS, BYTES);
    for (size_t repeat = 0; repeat < REPEATS; repeat++) {
        run_shared_sums(backend, &(struct arena){.memory = memory + repeat * BYTES});
        assert_true(memcmp(memory, memory + repeat * BYTES, BYTES) == 0);
    }
    free(memory);
    backend_destroy(backend);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_op_agrees_with_the_reference),
        cmocka_unit_test(int8_agrees_with_the_reference),
        cmocka_unit_test(the_limit_on_onednn_also_limits_the_vector_code),
        cmocka_unit_test(bf16_is_chosen_only_where_it_is_the_faster_type),
        cmocka_unit_test(products_agree_with_the_reference_without_onednn),
        cmocka_unit_test(other_precisions_are_refused_with_a_remedy),
        cmocka_unit_test(a_description_counts_as_the_real_one_does),
        cmocka_unit_test(the_callers_modes_are_left_as_they_were),
        cmocka_unit_test(threads_repeat_their_sums_bit_for_bit),
    };
    limit = getenv("ONEDNN_MAX_CPU_ISA");
    if (!limit) limit = "ALL";
    return cmocka_run_group_tests_name(limit, tests, NULL, NULL);
}
