/* Decoding from the encoder's output gives what decoding from keys and values does, in fp64. */
#include "unit.h"

#include "base/memory.h"
#include "generate/scheduler.h"
#include "model/parameters.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 7, SLOTS = 3, LONGEST = 9, TOKENS = 6, VOCAB = 23 };
enum { ARENA_BYTES = 1 << 22, WORKSPACE_BYTES = 1 << 19 };

struct outputs {
    int32_t ids[ROWS][TOKENS];
    double log_probabilities[ROWS];
    int count, head_products;
};

static struct outputs outputs;
static const struct backend_ops *plain_ops;

static void count_head_products(struct backend *backend, const struct matmul *m, int32_t heads) {
    outputs.head_products++;
    plain_ops->multiply_heads(backend, m, heads);
}

static void keep(void *context, const struct decode_job *job, const struct hypothesis *best,
                 int32_t count) {
    (void)context, (void)count;
    memcpy(outputs.ids[job->row], best->ids, (size_t)best->length * sizeof(int32_t));
    outputs.log_probabilities[job->row] = best->log_probability;
    outputs.count++;
}

static struct params *create_params(void) {
    struct architecture a;
    assert_non_null(architecture_preset(&a, "t5-v1_1-small"));
    a.vocab_size = VOCAB;
    a.d_model = 10;
    a.d_ff = 8;
    a.d_kv = 4;
    a.heads = 3;
    a.encoder_layers = a.decoder_layers = 2;
    return params_whole(&a, &(struct tuning){0});
}

static void fill_weights(const struct params *params) {
    for (int i = 0; i < params->weight_count; i++) {
        const tensor value = params->weights[i].value;
        for (int64_t at = 0; at < tensor_count(value); at++)
            tensor_set(value, at / value.cols, at % value.cols,
                       2 * random_uniform(random_bits(7, (uint64_t)i), (uint64_t)at) - 1);
    }
}

/* The sources' mean length is 6. */
static void decode_rows(struct scheduler *scheduler) {
    static const int32_t ids[] = {3, 7, 3, 10, 21, 5, 2, 9, 4, 18, 6, 13, 11, 20, 8, 15};
    struct decode_job jobs[ROWS];
    for (int32_t row = 0; row < ROWS; row++)
        jobs[row] = (struct decode_job){{ids + row, .source_length = LONGEST - row}, row};
    outputs = (struct outputs){0};
    scheduler_begin(scheduler, jobs, ROWS, keep, NULL);
    while (outputs.count < ROWS) assert_ok(scheduler_advance(scheduler));
}

static struct outputs outputs_when_absorbing_from(int32_t length) {
    struct backend *backend;
    assert_ok(backend_create(&backend,
                             (struct backend_request){BACKEND_REFERENCE, PRECISION_FP64, 1, 0}));
    struct backend_ops ops = *(plain_ops = backend->ops);
    ops.multiply_heads = count_head_products;
    backend->ops = &ops;
    struct params *params = create_params();
    struct grid *grid = grid_create_counting(backend, 1, 1); /* One rank needs no MPI. */
    struct fp16_scales scales = {0};
    struct model *model =
        model_create(params, grid, backend, (struct model_options){.scales = &scales});
    const struct search_rules rules = {.beams = 1,
                                       .candidates = 1,
                                       .max_tokens = TOKENS,
                                       .end_id = 1,
                                       .first_id = -1,
                                       .repetition_penalty = 1,
                                       .temperature = 1,
                                       .top_p = 1};
    const struct scheduler_plan plan = {rules, SLOTS, LONGEST, VOCAB, .absorbs_from = length};
    struct scheduler *scheduler = scheduler_create(model, params, grid, backend, &plan);

    void *work; /* The reference back end fills it with NaN. */
    assert_ok(backend_allocate(backend, &work, ARENA_BYTES, false, "the test"));
    struct arenas arenas = {{.memory = memory_new(ARENA_BYTES, 1)},
                            {.memory = work},
                            {.memory = memory_new(ARENA_BYTES, 1)}};
    params_lay_out_values(params, backend, &arenas.persistent);
    model_lay_out(model, &arenas,
                  (struct workspace_sizes){WORKSPACE_BYTES, WORKSPACE_BYTES, WORKSPACE_BYTES});
    scheduler_lay_out(scheduler, &arenas);
    model_prepare(model);
    fill_weights(params);
    decode_rows(scheduler);

    scheduler_destroy(scheduler);
    model_destroy(model);
    params_destroy(params);
    grid_destroy(grid);
    free(arenas.persistent.memory);
    free(arenas.pinned.memory);
    backend_release(backend, work, false);
    backend_destroy(backend);
    return outputs;
}

static void absorbing_changes_no_output(void **state) {
    (void)state;
    const struct outputs plain = outputs_when_absorbing_from(0),
                         absorbed = outputs_when_absorbing_from(6);
    assert_int_equal(plain.head_products, 0);
    assert_true(absorbed.head_products > 0);
    assert_memory_equal(absorbed.ids, plain.ids, sizeof plain.ids);
    for (int row = 0; row < ROWS; row++) {
        assert_true(row == 0 || plain.log_probabilities[row] != plain.log_probabilities[row - 1]);
        assert_true(fabs(absorbed.log_probabilities[row] - plain.log_probabilities[row]) < 1e-11);
    }
}

static void short_sources_keep_their_keys_and_values(void **state) {
    (void)state;
    assert_int_equal(outputs_when_absorbing_from(7).head_products, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(absorbing_changes_no_output),
        cmocka_unit_test(short_sources_keep_their_keys_and_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
