/* Each kind of layer's backward against finite differences of its forward, in fp64 and with
 * dropout. A model has one kind of sublayer, so a failure names the file at fault. */
#include "unit.h"

#include "base/memory.h"
#include "model/model.h"
#include "model/parameters.h"

#include <math.h>
#include <stdlib.h>

enum { ROWS = 3, LONGEST = 5, VOCAB = 11, ARENA_BYTES = 1 << 22, WORKSPACE_BYTES = 1 << 19 };

struct trial {
    const char *name;
    const char *preset;
    enum layer_kind sublayer; /* LAYER_FINAL_NORM for none. */
    int32_t encoder_layers, decoder_layers;
    bool is_untied;
    int32_t lora_rank;
};

static const struct trial trials[] = {
    {"embedding, final norm and tied head", "t5-small", LAYER_FINAL_NORM, .decoder_layers = 1},
    {"untied head", "t5-small", LAYER_FINAL_NORM, .decoder_layers = 1, .is_untied = true},
    {"self-attention with no decoder", "t5-small", LAYER_SELF_ATTENTION, .encoder_layers = 2},
    {"self-attention with no encoder", "t5-small", LAYER_SELF_ATTENTION, .decoder_layers = 2},
    {"self-attention with a bias each", "umt5-small", LAYER_SELF_ATTENTION, .decoder_layers = 2},
    {"cross-attention", "t5-small", LAYER_CROSS_ATTENTION, 1, .decoder_layers = 2},
    {"ReLU feed-forward", "t5-small", LAYER_FFN, .decoder_layers = 2},
    {"gated feed-forward", "t5-v1_1-small", LAYER_FFN, .encoder_layers = 2},
    {"mixture of experts", "switch-base-8", LAYER_MOE, .decoder_layers = 2},
    {"LoRA in self-attention", "t5-small", LAYER_SELF_ATTENTION, 2, .lora_rank = 2},
    {"LoRA in cross-attention", "t5-small", LAYER_CROSS_ATTENTION, 1, 2, .lora_rank = 2},
    {"LoRA in a feed-forward", "t5-v1_1-small", LAYER_FFN, 2, .lora_rank = 2},
};

static struct trial trial;
static const struct family *whole_family;

static struct layer_list list_one_kind(const struct architecture *a) {
    struct layer_list list = whole_family->list_layers(a);
    size_t kept = 0;
    bool has_the_kind = false;
    for (size_t i = 0; i < list.count; i++) {
        has_the_kind |= list.items[i].kind == trial.sublayer;
        if (!layer_is_sublayer(&list.items[i]) || list.items[i].kind == trial.sublayer)
            list.items[kept++] = list.items[i];
    }
    assert_true(has_the_kind);
    list.count = kept;
    return list;
}

static struct params *create_params(void) {
    static struct family family;
    struct architecture a;
    assert_non_null(architecture_preset(&a, trial.preset));
    whole_family = a.family;
    family = *a.family;
    family.list_layers = list_one_kind;
    a.family = &family;
    a.vocab_size = VOCAB;
    a.d_model = 6;
    a.d_ff = 8;
    a.d_kv = 3;
    a.heads = 2;
    a.encoder_layers = trial.encoder_layers;
    a.decoder_layers = trial.decoder_layers;
    a.tied = !trial.is_untied;
    if (a.experts) {
        a.experts = 3;
        a.expert_capacity = 2; /* So that some tokens are dropped. */
        a.sparse_layers[STACK_DECODER] = a.decoder_layers;
        a.router_aux_loss = a.router_z_loss = 0.1;
    }

    struct tuning tuning = {.rank = trial.lora_rank, .scale = 2, .dropout = 0.2};
    const char *const targets[] = {"q", "k", "v", "o", "wi_0", "wi_1", "wo"};
    for (size_t i = 0; i < COUNT_OF(targets); i++) string_list_add(&tuning.targets, targets[i]);
    struct params *params = params_whole(&a, &tuning);
    tuning_free(&tuning);
    return params;
}

struct rig {
    struct backend *backend;
    struct grid *grid;
    struct params *params;
    struct model *model;
    struct batcher *batcher;
    struct fp16_scales scales;
    struct arenas arenas;
    struct training_rule rule;
};

/* Both sides have the same lengths, so that the labels also suit a model with no decoder. */
static const struct batch *build_batch(struct batcher *batcher) {
    static const int32_t ids[] = {3, 7, 3, 10, 1, 5, 2, 9, 4, 8, 6, 1};
    static const int32_t lengths[ROWS] = {LONGEST, 1, 4};
    struct example rows[ROWS];
    for (int i = 0; i < ROWS; i++)
        rows[i] = (struct example){ids + i, ids + 4 + i, lengths[i], .target_length = lengths[i]};
    return batcher_build(batcher, rows, ROWS);
}

static void open_rig(struct rig *rig, bool recomputes) {
    *rig = (struct rig){.params = create_params()};
    assert_ok(backend_create(&rig->backend,
                             (struct backend_request){BACKEND_REFERENCE, PRECISION_FP64, 1, 0}));
    rig->grid = grid_create_counting(rig->backend, 1, 1); /* One rank needs no MPI. */
    rig->model = model_create(rig->params, rig->grid, rig->backend,
                              (struct model_options){true, recomputes, &rig->scales});
    const struct batch_plan plan = {ROWS, 1, 0, 1, .tokens = {ROWS * LONGEST, ROWS * LONGEST}};
    rig->batcher = batcher_create(&plan, rig->backend);

    struct arenas *arenas = &rig->arenas;
    arenas->persistent.memory = memory_new(ARENA_BYTES, 1);
    arenas->pinned.memory = memory_new(ARENA_BYTES, 1);
    void *work; /* The reference back end fills it with NaN. */
    assert_ok(backend_allocate(rig->backend, &work, ARENA_BYTES, false, "the test"));
    arenas->work.memory = work;
    params_lay_out_values(rig->params, rig->backend, &arenas->persistent);
    params_lay_out_grads(rig->params, &arenas->persistent);
    batcher_lay_out(rig->batcher, &arenas->persistent, &arenas->pinned);
    model_lay_out(rig->model, arenas,
                  (struct workspace_sizes){WORKSPACE_BYTES, WORKSPACE_BYTES, WORKSPACE_BYTES});
    model_prepare(rig->model);
    rig->rule = (struct training_rule){
        .dropout_key = 5,
        .label_smoothing = 0.1,
        .z_loss = 0.01,
        .loss_scale = 1,
        .batch = build_batch(rig->batcher),
        .is_last = true,
        .totals = arena_tensor(&arenas->persistent, DTYPE_F64, 1, TOTAL_COUNT),
    };

    for (int p = 0; p < rig->params->count; p++) {
        const tensor values = rig->params->items[p].master;
        for (int64_t i = 0; i < tensor_count(values); i++)
            ((double *)values.data)[i] = 0.5 * random_normal((uint64_t)p, (uint64_t)i);
    }
}

static void close_rig(struct rig *rig) {
    batcher_destroy(rig->batcher);
    model_destroy(rig->model);
    params_destroy(rig->params);
    grid_destroy(rig->grid);
    free(rig->arenas.persistent.memory);
    free(rig->arenas.pinned.memory);
    backend_release(rig->backend, rig->arenas.work.memory, false);
    backend_destroy(rig->backend);
}

/* Also leaves its gradient in the parameters. */
static double objective(struct rig *rig) {
    const struct training_rule *rule = &rig->rule;
    dp_begin_step(rig->params, rig->grid);
    OP(rig->backend, zero, rule->totals);
    model_train(rig->model, rule->batch->micros, rule);
    dp_end_step(rig->params, rig->grid);
    assert_ok(backend_finish(rig->backend));
    return tensor_get(rule->totals, 0, LOSS_OBJECTIVE) / (double)rule->batch->target_tokens +
           tensor_get(rule->totals, 0, TOTAL_ROUTERS);
}

static double finite_difference(struct rig *rig, double *value) {
    const double step = 1e-6, middle = *value;
    *value = middle + step;
    const double above = objective(rig);
    *value = middle - step;
    const double below = objective(rig);
    *value = middle;
    return (above - below) / (2 * step);
}

/* `probed` is a second model, whose gradient is not read. */
static void check_param(const struct param *param, struct rig *probed, int index) {
    const double *grad = param->grad.data;
    double *values = probed->params->items[index].master.data, largest = 0;
    for (int64_t i = 0; i < tensor_count(param->grad); i++) {
        const double expected = finite_difference(probed, &values[i]);
        const bool agrees = fabs(grad[i] - expected) <= 1e-8 + 1e-6 * fabs(expected);
        if (!agrees) print_error("%s[%d] is %g, not %g\n", param->name, (int)i, grad[i], expected);
        assert_true(agrees);
        largest = fmax(largest, fabs(grad[i]));
    }
    assert_true(largest > 1e-5 || param->expert != NO_EXPERT); /* An expert may get no token. */
}

static void has_the_gradient_of_its_forward(void **state) {
    trial = *(const struct trial *)*state;
    struct rig plain, recomputing;
    open_rig(&plain, false);
    open_rig(&recomputing, true);
    objective(&plain);
    objective(&recomputing);
    int checked = 0;
    for (int p = 0; p < plain.params->count; p++) {
        const tensor grad = plain.params->items[p].grad;
        if (plain.params->items[p].trains)
            assert_memory_equal(grad.data, recomputing.params->items[p].grad.data,
                                tensor_bytes(grad));
    }
    for (int p = 0; p < plain.params->count; p++) {
        if (!plain.params->items[p].trains) continue;
        check_param(&recomputing.params->items[p], &plain, p);
        checked++;
    }
    assert_true(checked >= 2);
    close_rig(&plain);
    close_rig(&recomputing);
}

int main(void) {
    struct CMUnitTest tests[COUNT_OF(trials)];
    for (size_t i = 0; i < COUNT_OF(trials); i++)
        tests[i] = (struct CMUnitTest){trials[i].name, has_the_gradient_of_its_forward,
                                       .initial_state = (void *)&trials[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
