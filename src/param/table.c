/* table.c: the one table of parameters, and the shares that follow from its axes. */
#include "param/params.h"

#include "base/memory.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum axis { ONE, EMBED, BUCKETS, VOCAB, HEADS, HEAD_FEATURES, FFN };
enum scope { PER_MODEL, PER_STACK, PER_LAYER, PER_DECODER_LAYER };
enum presence { ALWAYS, IF_UNTIED, IF_GATED, IF_UNGATED };
enum init { CONSTANT, UNIT, FAN_IN, FAN_IN_TRUNCATED, QUERY, BIAS };

/* The rows of one role follow each other, and are stacked in this order. A layer's names follow
 * "STACK.block.N.layer.SUBLAYER."; the feed-forward is the last sublayer of either stack. */
enum { LAST_SUBLAYER = -1 };
static const struct param_spec {
    enum role role;
    enum scope scope;
    enum presence presence;
    enum axis rows, cols;
    enum init init;
    int sublayer;
    const char *name;
} table[] = {
    // clang-format off
    {ROLE_EMBEDDING,  PER_MODEL,         ALWAYS,     VOCAB,         EMBED,         UNIT,             0, "shared"},
    {ROLE_HEAD,       PER_MODEL,         IF_UNTIED,  VOCAB,         EMBED,         FAN_IN_TRUNCATED, 0, "lm_head"},
    {ROLE_BIAS,       PER_STACK,         ALWAYS,     BUCKETS,       HEADS,         BIAS,             0, "block.0.layer.0.SelfAttention.relative_attention_bias"},
    {ROLE_FINAL_NORM, PER_STACK,         ALWAYS,     ONE,           EMBED,         CONSTANT,         0, "final_layer_norm"},
    {ROLE_SELF_NORM,  PER_LAYER,         ALWAYS,     ONE,           EMBED,         CONSTANT,         0, "layer_norm"},
    {ROLE_SELF_QKV,   PER_LAYER,         ALWAYS,     HEAD_FEATURES, EMBED,         QUERY,            0, "SelfAttention.q"},
    {ROLE_SELF_QKV,   PER_LAYER,         ALWAYS,     HEAD_FEATURES, EMBED,         FAN_IN,           0, "SelfAttention.k"},
    {ROLE_SELF_QKV,   PER_LAYER,         ALWAYS,     HEAD_FEATURES, EMBED,         FAN_IN,           0, "SelfAttention.v"},
    {ROLE_SELF_OUT,   PER_LAYER,         ALWAYS,     EMBED,         HEAD_FEATURES, FAN_IN,           0, "SelfAttention.o"},
    {ROLE_CROSS_NORM, PER_DECODER_LAYER, ALWAYS,     ONE,           EMBED,         CONSTANT,         1, "layer_norm"},
    {ROLE_CROSS_Q,    PER_DECODER_LAYER, ALWAYS,     HEAD_FEATURES, EMBED,         QUERY,            1, "EncDecAttention.q"},
    {ROLE_CROSS_KV,   PER_DECODER_LAYER, ALWAYS,     HEAD_FEATURES, EMBED,         FAN_IN,           1, "EncDecAttention.k"},
    {ROLE_CROSS_KV,   PER_DECODER_LAYER, ALWAYS,     HEAD_FEATURES, EMBED,         FAN_IN,           1, "EncDecAttention.v"},
    {ROLE_CROSS_OUT,  PER_DECODER_LAYER, ALWAYS,     EMBED,         HEAD_FEATURES, FAN_IN,           1, "EncDecAttention.o"},
    {ROLE_FFN_NORM,   PER_LAYER,         ALWAYS,     ONE,           EMBED,         CONSTANT,         LAST_SUBLAYER, "layer_norm"},
    {ROLE_FFN_IN,     PER_LAYER,         IF_UNGATED, FFN,           EMBED,         FAN_IN,           LAST_SUBLAYER, "DenseReluDense.wi"},
    {ROLE_FFN_IN,     PER_LAYER,         IF_GATED,   FFN,           EMBED,         FAN_IN,           LAST_SUBLAYER, "DenseReluDense.wi_0"},
    {ROLE_FFN_IN,     PER_LAYER,         IF_GATED,   FFN,           EMBED,         FAN_IN,           LAST_SUBLAYER, "DenseReluDense.wi_1"},
    {ROLE_FFN_OUT,    PER_LAYER,         ALWAYS,     EMBED,         FFN,           FAN_IN,           LAST_SUBLAYER, "DenseReluDense.wo"},
    // clang-format on
};

struct extent {
    int64_t whole;
    struct range share;
    bool is_split;
};

static struct extent extent_of(const struct params *params, enum axis axis) {
    const struct architecture *a = &params->architecture;
    const struct range heads = params->heads;
    switch (axis) {
    case ONE: return (struct extent){1, {0, 1}, false};
    case EMBED: return (struct extent){a->d_model, {0, a->d_model}, false};
    case BUCKETS: return (struct extent){a->buckets, {0, a->buckets}, false};
    case VOCAB: return (struct extent){a->vocab_size, params->vocab, true};
    case HEADS: return (struct extent){a->heads, heads, true};
    case FFN: return (struct extent){a->d_ff, params->ffn, true};
    default:
        return (struct extent){
            (int64_t)a->heads * a->d_kv, {heads.first * a->d_kv, heads.count * a->d_kv}, true};
    }
}

static bool is_present(const struct param_spec *spec, const struct architecture *a) {
    switch (spec->presence) {
    case IF_UNTIED: return !a->tied;
    case IF_GATED: return a->gated;
    case IF_UNGATED: return !a->gated;
    default: return true;
    }
}

/* As in transformers, but for the untied head, which is T5X's: a unit one starts with huge logits.
 */
static double deviation_of(enum init init, const struct architecture *a, int64_t fan_in) {
    switch (init) {
    case CONSTANT: return 0;
    case UNIT: return 1;
    case QUERY: return 1 / sqrt((double)fan_in * a->d_kv);
    case BIAS: return 1 / sqrt(a->d_model);
    default: return 1 / sqrt((double)fan_in);
    }
}

static void write_name(struct param *param, const struct param_spec *spec, enum stack stack,
                       int layer) {
    const char *stack_name = stack == STACK_ENCODER ? "encoder" : "decoder";
    const int last = stack == STACK_ENCODER ? 1 : 2;
    if (spec->scope == PER_MODEL)
        snprintf(param->name, sizeof param->name, "%s.weight", spec->name);
    else if (spec->scope == PER_STACK)
        snprintf(param->name, sizeof param->name, "%s.%s.weight", stack_name, spec->name);
    else
        snprintf(param->name, sizeof param->name, "%s.block.%d.layer.%d.%s.weight", stack_name,
                 layer, spec->sublayer == LAST_SUBLAYER ? last : spec->sublayer, spec->name);
}

static void add_param(struct params *params, const struct param_spec *spec, enum stack stack,
                      int layer) {
    const struct extent rows = extent_of(params, spec->rows), cols = extent_of(params, spec->cols);
    const struct architecture *a = &params->architecture;
    struct param *param = &params->items[params->count++];
    *param = (struct param){
        .rows = rows.whole,
        .cols = cols.whole,
        .is_vector = spec->rows == ONE,
        .is_split = rows.is_split || cols.is_split,
        .decays = spec->init != CONSTANT && spec->init != BIAS,
        .deviation = a->initializer_factor * deviation_of(spec->init, a, cols.whole),
        .truncated = spec->init == FAN_IN_TRUNCATED,
        .share = {rows.share, cols.share},
    };
    write_name(param, spec, stack, layer);
}

static void add_scope(struct params *params, enum scope scope, enum stack stack, int layer) {
    struct weight *weight = NULL;
    for (const struct param_spec *spec = table; spec < table + COUNT_OF(table); spec++) {
        if (spec->scope != scope || !is_present(spec, &params->architecture)) continue;
        if (!weight || weight->role != spec->role) {
            weight = &params->weights[params->weight_count++];
            *weight = (struct weight){
                .role = spec->role, .stack = stack, .layer = layer, .first_param = params->count};
        }
        add_param(params, spec, stack, layer);
        weight->param_count++;
    }
}

/* Splits at multiples of the alignment, unless that would leave a rank with nothing. */
static struct range aligned_share(int64_t total, int parts, int part) {
    const int64_t units = divide_up(total, PARAMS_WIDTH_MULTIPLE);
    if (units < parts) return range_share(total, parts, part);
    const struct range share = range_share(units, parts, part);
    const int64_t first = share.first * PARAMS_WIDTH_MULTIPLE;
    return (struct range){first, min_of(share.count * PARAMS_WIDTH_MULTIPLE, total - first)};
}

struct range params_vocab_share(const struct architecture *architecture, int model_size,
                                int model_rank) {
    return aligned_share(architecture->vocab_size, model_size, model_rank);
}

struct params *params_create(const struct architecture *architecture, int model_size,
                             int model_rank) {
    struct params *params = memory_new(1, sizeof *params);
    params->architecture = *architecture;
    params->heads = range_share(architecture->heads, model_size, model_rank);
    params->ffn = aligned_share(architecture->d_ff, model_size, model_rank);
    params->vocab = params_vocab_share(architecture, model_size, model_rank);

    const int layers[] = {architecture->encoder_layers, architecture->decoder_layers};
    const size_t most = COUNT_OF(table) * (size_t)(1 + layers[0] + layers[1]);
    params->items = memory_new(most, sizeof *params->items);
    params->weights = memory_new(most, sizeof *params->weights);
    add_scope(params, PER_MODEL, STACK_ENCODER, 0);
    for (enum stack stack = STACK_ENCODER; stack < STACK_COUNT; stack++) {
        add_scope(params, PER_STACK, stack, 0);
        for (int layer = 0; layer < layers[stack]; layer++) {
            add_scope(params, PER_LAYER, stack, layer);
            if (stack == STACK_DECODER) add_scope(params, PER_DECODER_LAYER, stack, layer);
        }
    }
    return params;
}

void params_destroy(struct params *params) {
    if (!params) return;
    free(params->weights);
    free(params->items);
    free(params);
}

int64_t params_total(const struct params *params) {
    int64_t total = 0;
    for (int i = 0; i < params->count; i++) total += params->items[i].rows * params->items[i].cols;
    return total;
}

struct weight *params_weight(const struct params *params, enum role role, enum stack stack,
                             int layer) {
    if (role == ROLE_HEAD && params->architecture.tied) role = ROLE_EMBEDDING;
    if (role == ROLE_HEAD || role == ROLE_EMBEDDING) stack = STACK_ENCODER;
    if (role <= ROLE_FINAL_NORM) layer = 0;
    struct weight *weight = params->weights;
    while (weight->role != role || weight->stack != stack || weight->layer != layer) {
        weight++;
        REQUIRE(weight < params->weights + params->weight_count);
    }
    return weight;
}
