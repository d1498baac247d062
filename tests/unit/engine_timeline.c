/* The timeline against what was measured on an H100, and the plans that it leads to. */
#include "unit.h"

#include "backend/counting.h"
#include "engine/plan.h"

#include <math.h>
#include <stdio.h>

static void assert_within(double calculated, double measured, double share) {
    if (fabs(calculated / measured - 1) <= share) return;
    print_error("calculated %g, but measured %g\n", calculated, measured);
    assert_true(false);
}

/* ---- Single ops ---- */

struct rig {
    struct op_counts counts;
    struct timeline timeline;
    struct backend backend;
};

static void open_rig(struct rig *rig) {
    static const struct backend bf16 = {.compute = DTYPE_BF16, .accum = DTYPE_F32};
    rig->timeline = (struct timeline){.card = card_named("h100")};
    rig->backend = backend_counting(&bf16, &rig->counts);
    backend_price_ops(&rig->backend, &rig->timeline);
}

static double matmul_seconds(enum dtype result, bool accumulates) {
    struct rig rig;
    open_rig(&rig);
    const struct matmul matmul = {
        tensor_of(NULL, result, 32768, 768), tensor_of(NULL, DTYPE_BF16, 32768, 2048),
        tensor_of(NULL, DTYPE_BF16, 2048, 768), .accumulate = accumulates};
    OP(&rig.backend, multiply, &matmul);
    return rig.timeline.spent.parts[TIME_MATMULS];
}

static void a_result_in_fp32_costs_what_was_measured(void **state) {
    (void)state;
    const double narrow = matmul_seconds(DTYPE_BF16, false);
    assert_within(matmul_seconds(DTYPE_F32, false) / narrow, 1.08, 0.02);
    assert_within(matmul_seconds(DTYPE_F32, true) / narrow, 1.30, 0.02);
}

static double attention_seconds(int rows, int heads, int size, struct lengths lengths,
                                bool causal) {
    struct rig rig;
    open_rig(&rig);
    const struct attention attention = {
        .q = tensor_of(NULL, DTYPE_BF16, (int64_t)rows * lengths.target, (int64_t)heads * size),
        .k = tensor_of(NULL, DTYPE_BF16, (int64_t)rows * lengths.source, (int64_t)heads * size),
        .bias = tensor_of(NULL, DTYPE_F32, causal ? heads : 0, 257),
        .queries = {.count = rows, .longest = lengths.target},
        .keys = {.count = rows, .longest = lengths.source},
        .heads = heads,
        .head_size = size,
        .causal = causal};
    OP(&rig.backend, attend, &attention);
    OP(&rig.backend, attend_backward, &(struct attention_grads){0}, &attention);
    return rig.timeline.spent.parts[TIME_ATTENTION];
}

static void attention_takes_its_measured_time(void **state) {
    (void)state;
    assert_within(attention_seconds(128, 12, 64, (struct lengths){512, 512}, false), 1581e-6, 0.08);
    assert_within(attention_seconds(128, 6, 128, (struct lengths){512, 512}, false), 1591e-6, 0.08);
    assert_within(attention_seconds(16, 32, 64, (struct lengths){1024, 1024}, false), 2055e-6,
                  0.08);
    assert_within(attention_seconds(128, 12, 64, (struct lengths){512, 114}, false), 446e-6, 0.08);
    assert_within(attention_seconds(128, 12, 64, (struct lengths){114, 114}, true), 176e-6, 0.20);
}

struct small_ops {
    struct backend *backend;
    int64_t rows;
};

static void issue_small_ops(void *context) {
    const struct small_ops *ops = context;
    const tensor few = tensor_of(NULL, DTYPE_F32, 1, 32);
    const struct matmul matmul = {tensor_of(NULL, DTYPE_BF16, ops->rows, 1536),
                                  tensor_of(NULL, DTYPE_BF16, ops->rows, 768),
                                  tensor_of(NULL, DTYPE_BF16, 1536, 768), .transpose_b = true};
    for (int i = 0; i < 72; i++) {
        OP(ops->backend, multiply, &matmul);
        OP(ops->backend, add, few, few, (struct mask){0});
    }
}

static void small_ops_take_their_measured_time_with_and_without_a_graph(void **state) {
    (void)state;
    for (int64_t rows = 1; rows <= 256; rows *= 16) {
        struct rig eager, replayed;
        open_rig(&eager);
        issue_small_ops(&(struct small_ops){&eager.backend, rows});
        timeline_sync(&eager.timeline);
        assert_within(eager.timeline.spent.seconds, 1.03e-3, 0.08);
        open_rig(&replayed);
        replayed.backend.ops->replay(&replayed.backend, &(struct graph){0}, issue_small_ops,
                                     &(struct small_ops){&replayed.backend, rows});
        timeline_sync(&replayed.timeline);
        assert_within(replayed.timeline.spent.seconds, 0.40e-3, 0.10);
    }
}

/* ---- Steps ---- */

struct job {
    const char *preset;
    int ranks, rows;
    struct lengths lengths;
    const char *optimizer;
};

/* On nodes of 8 H100s, with a network of 376 GB/s and NCCL's latencies, each times a factor. */
static struct plan plan_of(struct job job, double bandwidth, double latency) {
    struct card card = *card_named("h100");
    for (struct latency *at = card.latencies; at < card.latencies + PROTOCOL_COUNT; at++)
        *at = (struct latency){latency * at->start, latency * at->within_node,
                               latency * at->between_nodes};
    char network[64], optimizer[64];
    snprintf(network, sizeof network, "grid.network=%gGB/s", 376 * bandwidth);
    snprintf(optimizer, sizeof optimizer, "optimizer.name=%s", job.optimizer);
    struct model_source source = {0};
    architecture_preset(&source.architecture, job.preset);
    struct problem problem = {
        .source = &source,
        .machine = {job.ranks, (int)min_of(job.ranks, 8), card.memory, .card = &card},
        .requirements.training = {job.rows, job.lengths}};
    assert_ok(settings_load(&problem.settings, NULL, (char *[]){network, optimizer}, 2));
    assert_ok(backend_describe(&problem.backend, (struct backend_request){.kind = BACKEND_CUDA}));
    struct plan plan;
    assert_ok(plan_make(&plan, &problem));
    backend_destroy(problem.backend);
    settings_free(problem.settings);
    return plan;
}

static struct step_time step_on_one_gpu(const char *preset, int rows) {
    return plan_of((struct job){preset, 1, rows, {512, 114}, "adamw"}, 1, 1).time;
}

static void a_steps_matmuls_take_their_measured_time(void **state) {
    (void)state;
    assert_within(step_on_one_gpu("t5-v1_1-base", 8).parts[TIME_MATMULS], 7.25e-3, 0.08);
    assert_within(step_on_one_gpu("t5-v1_1-base", 64).parts[TIME_MATMULS], 36.7e-3, 0.08);
    assert_within(step_on_one_gpu("t5-v1_1-large", 32).parts[TIME_MATMULS], 64.6e-3, 0.08);
    assert_within(step_on_one_gpu("t5-v1_1-xl", 16).parts[TIME_MATMULS], 123.1e-3, 0.08);
}

/* The plan must be the same with half and twice the bandwidth, and the latency. */
static void assert_steady_plan(struct job job, int model, enum sharding sharding, double seconds) {
    static const double factors[][2] = {{1, 1}, {0.5, 1}, {2, 1}, {1, 0.5}, {1, 2}};
    for (size_t i = 0; i < sizeof factors / sizeof *factors; i++) {
        const struct plan plan = plan_of(job, factors[i][0], factors[i][1]);
        assert_int_equal(plan.parallel_config.model, model);
        assert_int_equal(plan.parallel_config.sharding, sharding);
        assert_int_equal(plan.parallel_config.accumulate, 1);
        assert_false(plan.parallel_config.recomputes);
        assert_int_equal(plan.enough_ranks, 0);
        assert_true(i > 0 || plan.time.seconds <= seconds);
    }
}

static void base_keeps_its_speed_on_64_gpus(void **state) {
    (void)state;
    assert_steady_plan((struct job){"t5-v1_1-base", 64, 4096, {512, 114}, "adamw"}, 1,
                       SHARDING_OPTIMIZER, step_on_one_gpu("t5-v1_1-base", 64).seconds / 0.95);
}

static void xxl_splits_its_layers_in_two_on_64_gpus(void **state) {
    (void)state;
    assert_steady_plan((struct job){"t5-v1_1-xxl", 64, 1024, {512, 114}, "adafactor"}, 2,
                       SHARDING_OPTIMIZER, 0.66);
}

static void ul2_shards_its_parameters_on_64_gpus(void **state) {
    (void)state;
    assert_steady_plan((struct job){"ul2", 64, 512, {1024, 256}, "adafactor"}, 1,
                       SHARDING_PARAMETERS, 1.25);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_result_in_fp32_costs_what_was_measured),
        cmocka_unit_test(attention_takes_its_measured_time),
        cmocka_unit_test(small_ops_take_their_measured_time_with_and_without_a_graph),
        cmocka_unit_test(a_steps_matmuls_take_their_measured_time),
        cmocka_unit_test(base_keeps_its_speed_on_64_gpus),
        cmocka_unit_test(xxl_splits_its_layers_in_two_on_64_gpus),
        cmocka_unit_test(ul2_shards_its_parameters_on_64_gpus),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
