/* The op check passes what is right, covers every op, and catches each kind of fault. */
#include "unit.h"

#include "backend/check.h"

/* The reference packs no weights, so backend_cpu.c checks those ops. */
enum { LIFE_AND_MEMORY_OPS = 7, PACKING_OPS = 2 };

static const struct backend_ops *sound; /* The reference's own table. */

struct tally {
    int ops, failed;
};

static void count_result(void *context, const struct check_result *result) {
    struct tally *tally = context;
    assert_true(result->cases > 0);
    tally->ops++;
    tally->failed += result->error > 1;
}

static struct backend *open_reference(enum precision precision) {
    struct backend *backend;
    assert_ok(
        backend_create(&backend, (struct backend_request){BACKEND_REFERENCE, precision, 1, 0}));
    sound = backend->ops;
    return backend;
}

static void the_reference_passes_every_op_in_narrow_types(void **state) {
    (void)state;
    const enum precision precisions[] = {PRECISION_FP32, PRECISION_BF16, PRECISION_FP16,
                                         PRECISION_FP8};
    for (int i = 0; i < 4; i++)
        for (enum check_depth depth = CHECK_QUICK; depth <= CHECK_FULL; depth++) {
            struct backend *backend = open_reference(precisions[i]);
            struct tally tally = {0};
            assert_ok(check_ops(backend, depth, NULL, count_result, &tally));
            /* Only fp8 has `cast`, and with it three more lists of cases for other ops. */
            assert_int_equal(tally.ops, BACKEND_OP_SLOTS - LIFE_AND_MEMORY_OPS - PACKING_OPS +
                                            (precisions[i] == PRECISION_FP8 ? 3 : -1));
            assert_int_equal(tally.failed, 0);
            backend_destroy(backend);
        }
}

static void an_unknown_op_is_refused(void **state) {
    (void)state;
    struct backend *backend = open_reference(PRECISION_FP32);
    assert_fails(check_ops(backend, CHECK_QUICK, "atend", NULL, NULL), STATUS_BAD_INPUT, "atend");
    backend_destroy(backend);
}

static void a_gpu_is_described_without_one(void **state) {
    (void)state;
    struct backend *backend;
    struct backend_request request = {BACKEND_CUDA, PRECISION_AUTO, 1, 0};
    assert_ok(backend_describe(&backend, request));
    assert_int_equal(backend->compute, DTYPE_BF16);
    assert_int_equal(backend->token_multiple, 128);
    /* The norm's backward has 528 rows of sums, and one for each token. */
    const struct workload workload = {.tokens = 4096, .width = 1024};
    assert_int_equal(backend->ops->scratch_bytes(backend, &workload), 4 * (528 * 1024 + 4096));
    backend_destroy(backend);
    request.precision = PRECISION_FP64;
    assert_fails(backend_describe(&backend, request), STATUS_BAD_INPUT, "no fp64");
}

/* ---- Broken ops ---- */

static void multiply_slightly_off(struct backend *backend, const struct matmul *product) {
    struct matmul off = *product;
    off.alpha *= 1.0001;
    sound->multiply(backend, &off);
}

static void attend_as_the_first_rank(struct backend *backend, const struct attention *attention) {
    struct attention first = *attention;
    first.first_head = 0;
    sound->attend(backend, &first);
}

static void zero_one_too_many(struct backend *backend, tensor x) {
    sound->zero(backend, tensor_of(x.data, x.type, 1, tensor_count(x) + 1));
}

static void zero_one_too_few(struct backend *backend, tensor x) {
    sound->zero(backend, tensor_of(x.data, x.type, 1, max_of(0, tensor_count(x) - 1)));
}

static void convert_and_add_to_the_gap(struct backend *backend, tensor y, tensor x, struct mask m) {
    sound->convert(backend, y, x, m);
    if (!tensor_is_dense(y)) tensor_set(y, 0, y.cols, tensor_get(y, 0, y.cols) + 1);
}

static void scatter_and_spoil_the_input(struct backend *backend, tensor cache, tensor x,
                                        const int32_t *rows) {
    sound->scatter_rows(backend, cache, x, rows);
    if (x.rows) tensor_set(x, 0, 0, 7);
}

static void adamw_on_one_batch(struct backend *backend, const struct update *updates, int count,
                               const struct update_rule *rule) {
    sound->adamw(backend, updates, (int)min_of(count, 64), rule);
}

static void activate_unwatched(struct backend *backend, const struct hidden_layer *layer) {
    struct hidden_layer unwatched = *layer;
    unwatched.overflowed = (tensor){0};
    sound->activate(backend, &unwatched);
}

static void norm_again_by_another_sum(struct backend *backend, const struct residual_norm *norm) {
    struct residual_norm other = *norm;
    if (!norm->sublayer_out.rows) other.epsilon *= 1.0001;
    sound->residual_norm(backend, &other);
}

static void *allocate_nothing(struct backend *backend, size_t bytes, bool pinned) {
    (void)backend, (void)bytes, (void)pinned;
    return NULL;
}

#define assert_caught(slot, fault, precision, op, words)                                 \
    do {                                                                                 \
        struct backend *backend = open_reference(precision);                             \
        struct backend_ops broken = *sound;                                              \
        broken.slot = fault;                                                             \
        backend->ops = &broken;                                                          \
        struct tally tally = {0};                                                        \
        const status outcome = check_ops(backend, CHECK_FULL, op, count_result, &tally); \
        assert_fails(outcome, STATUS_DEVICE, op " fails");                               \
        assert_fails(outcome, STATUS_DEVICE, words);                                     \
        assert_int_equal(tally.failed, 1);                                               \
        backend_destroy(backend);                                                        \
    } while (0)

static void wrong_values_are_caught(void **state) {
    (void)state;
    assert_caught(multiply, multiply_slightly_off, PRECISION_FP32, "multiply", "\"forward\": c[");
    assert_caught(attend, attend_as_the_first_rank, PRECISION_BF16, "attend", "\"decoder\": out[");
    assert_caught(zero, zero_one_too_few, PRECISION_BF16, "zero", "nan instead of 0");
    assert_caught(adamw, adamw_on_one_batch, PRECISION_FP32, "adamw", "a long list");
    assert_caught(activate, activate_unwatched, PRECISION_FP16, "activate", "overflowed[");
    assert_caught(residual_norm, norm_again_by_another_sum, PRECISION_FP32, "residual_norm",
                  "made again[");
}

static void stray_writes_are_caught(void **state) {
    (void)state;
    assert_caught(zero, zero_one_too_many, PRECISION_BF16, "zero", "wrote outside x");
    assert_caught(convert, convert_and_add_to_the_gap, PRECISION_FP32, "convert", "outside y");
    assert_caught(scatter_rows, scatter_and_spoil_the_input, PRECISION_FP32, "scatter_rows",
                  "an input");
}

static void a_full_device_is_reported(void **state) {
    (void)state;
    assert_caught(allocate, allocate_nothing, PRECISION_FP32, "token_loss", "out of device memory");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_reference_passes_every_op_in_narrow_types),
        cmocka_unit_test(an_unknown_op_is_refused),
        cmocka_unit_test(a_gpu_is_described_without_one),
        cmocka_unit_test(wrong_values_are_caught),
        cmocka_unit_test(stray_writes_are_caught),
        cmocka_unit_test(a_full_device_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
