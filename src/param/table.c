/* table.c: the one table of parameters, and the slices that follow from its axes. */
#include "param/params.h"

#include "base/memory.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum axis { ONE, EMBED, BUCKETS, EXPERTS, VOCAB, HEADS, HEAD_FEATURES, FFN };
/* Each use of a part is one bucket. The last one, the network, belongs to the feed-forward's. */
enum part { EMBEDDING, HEAD, FINAL, SELF, CROSS, FEED, NETWORK };
enum presence { ALWAYS, IF_BIASED, IF_SPARSE, IF_GATED, IF_UNGATED };
enum init { CONSTANT, UNIT, FAN_IN, FAN_IN_TRUNCATED, QUERY, BIAS, ROUTER };

/* The rows of one role follow each other, and are stacked in this order. */
static const struct param_spec {
    enum role role;
    enum part part;
    enum presence presence;
    enum axis rows, cols;
    enum init init;
    const char *name;
} table[] = {
    // clang-format off
    {ROLE_EMBEDDING,  EMBEDDING, ALWAYS,     VOCAB,         EMBED,         UNIT,             "shared"},
    {ROLE_HEAD,       HEAD,      ALWAYS,     VOCAB,         EMBED,         FAN_IN_TRUNCATED, "lm_head"},
    {ROLE_FINAL_NORM, FINAL,     ALWAYS,     ONE,           EMBED,         CONSTANT,         "final_layer_norm"},
    {ROLE_SELF_NORM,  SELF,      ALWAYS,     ONE,           EMBED,         CONSTANT,         "layer_norm"},
    {ROLE_BIAS,       SELF,      IF_BIASED,  BUCKETS,       HEADS,         BIAS,             "SelfAttention.relative_attention_bias"},
    {ROLE_SELF_QKV,   SELF,      ALWAYS,     HEAD_FEATURES, EMBED,         QUERY,            "SelfAttention.q"},
    {ROLE_SELF_QKV,   SELF,      ALWAYS,     HEAD_FEATURES, EMBED,         FAN_IN,           "SelfAttention.k"},
    {ROLE_SELF_QKV,   SELF,      ALWAYS,     HEAD_FEATURES, EMBED,         FAN_IN,           "SelfAttention.v"},
    {ROLE_SELF_OUT,   SELF,      ALWAYS,     EMBED,         HEAD_FEATURES, FAN_IN,           "SelfAttention.o"},
    {ROLE_CROSS_NORM, CROSS,     ALWAYS,     ONE,           EMBED,         CONSTANT,         "layer_norm"},
    {ROLE_CROSS_Q,    CROSS,     ALWAYS,     HEAD_FEATURES, EMBED,         QUERY,            "EncDecAttention.q"},
    {ROLE_CROSS_KV,   CROSS,     ALWAYS,     HEAD_FEATURES, EMBED,         FAN_IN,           "EncDecAttention.k"},
    {ROLE_CROSS_KV,   CROSS,     ALWAYS,     HEAD_FEATURES, EMBED,         FAN_IN,           "EncDecAttention.v"},
    {ROLE_CROSS_OUT,  CROSS,     ALWAYS,     EMBED,         HEAD_FEATURES, FAN_IN,           "EncDecAttention.o"},
    {ROLE_FFN_NORM,   FEED,      ALWAYS,     ONE,           EMBED,         CONSTANT,         "layer_norm"},
    {ROLE_ROUTER,     FEED,      IF_SPARSE,  EXPERTS,       EMBED,         ROUTER,           "mlp.router.classifier"},
    {ROLE_FFN_IN,     NETWORK,   IF_UNGATED, FFN,           EMBED,         FAN_IN,           "wi"},
    {ROLE_FFN_IN,     NETWORK,   IF_GATED,   FFN,           EMBED,         FAN_IN,           "wi_0"},
    {ROLE_FFN_IN,     NETWORK,   IF_GATED,   FFN,           EMBED,         FAN_IN,           "wi_1"},
    {ROLE_FFN_OUT,    NETWORK,   ALWAYS,     EMBED,         FFN,           FAN_IN,           "wo"},
    // clang-format on
};

struct builder {
    struct params *params;
    const struct tuning *tuning;
    struct bucket *bucket;
    char prefix[64]; /* Of the names in hand. */
    int expert;
};

struct extent {
    int64_t whole;
    struct range slice;
    bool is_split;
};

static struct extent unsplit(int64_t size) { return (struct extent){size, {0, size}, false}; }

static struct extent extent_of(const struct params *params, enum axis axis) {
    const struct architecture *a = &params->architecture;
    const struct range heads = params->heads;
    switch (axis) {
    case ONE: return unsplit(1);
    case EMBED: return unsplit(a->d_model);
    case BUCKETS: return unsplit(a->buckets);
    case EXPERTS: return unsplit(a->experts);
    case VOCAB: return (struct extent){a->vocab_size, params->vocab, true};
    case HEADS: return (struct extent){a->heads, heads, true};
    case FFN: return (struct extent){a->d_ff, params->ffn, true};
    default:
        return (struct extent){
            (int64_t)a->heads * a->d_kv, {heads.first * a->d_kv, heads.count * a->d_kv}, true};
    }
}

static bool is_present(const struct param_spec *spec, const struct architecture *a,
                       const struct bucket *bucket) {
    switch (spec->presence) {
    case IF_BIASED: return bucket->layer == 0 || a->family == FAMILY_UMT5;
    case IF_SPARSE: return architecture_is_sparse(a, bucket->stack, bucket->layer);
    case IF_GATED: return a->gated;
    case IF_UNGATED: return !a->gated;
    default: return true;
    }
}

/* As in transformers, but for the untied head and the router, which are T5X's: unit ones start with
 * huge logits. */
static double spread_of(enum init init, const struct architecture *a, int64_t fan_in) {
    switch (init) {
    case CONSTANT:
    case UNIT: return 1;
    case QUERY: return 1 / sqrt((double)fan_in * a->d_kv);
    case BIAS: return 1 / sqrt(a->d_model);
    case ROUTER: return 0.02;
    default: return 1 / sqrt((double)fan_in);
    }
}

static struct param param_of(struct extent rows, struct extent cols) {
    return (struct param){.rows = rows.whole,
                          .cols = cols.whole,
                          .is_split = rows.is_split || cols.is_split,
                          .splits_rows = rows.is_split,
                          .slice = {rows.slice, cols.slice},
                          .share = {rows.slice, cols.slice}};
}

/* Decided from whole sizes, so that all ranks agree. Fewer rows would be mostly padding. */
static bool can_shard(const struct params *params, const struct param_spec *spec) {
    const struct placement *at = &params->placement;
    const struct extent rows = extent_of(params, spec->rows);
    return at->sharding != SHARDING_NONE && spec->role != ROLE_BIAS &&
           (rows.is_split || extent_of(params, spec->cols).is_split) &&
           rows.whole / (rows.is_split ? at->tp_size : 1) >= at->dp_size;
}

/* A parameter joins the weight before it if that has its role, and is as frozen as it is. */
static struct weight *append(const struct builder *builder, enum role role, struct param param) {
    struct params *params = builder->params;
    struct weight *weight = &params->weights[max_of(params->weight_count - 1, 0)];
    const bool continues =
        role != ROLE_ADAPTER && weight->role == role && weight->bucket == builder->bucket;
    if (!continues || weight->trains != param.trains) {
        weight->is_continued = continues;
        weight = &params->weights[params->weight_count++];
        *weight = (struct weight){.role = role,
                                  .expert = builder->expert,
                                  .params = &params->items[params->count],
                                  .trains = param.trains,
                                  .bucket = builder->bucket,
                                  .is_sharded = param.is_sharded};
        builder->bucket->weight_count += role != ROLE_ADAPTER;
    }
    weight->param_count++;
    params->items[params->count++] = param;
    builder->bucket->trains |= param.trains;
    return weight;
}

static void add_param(const struct builder *builder, const struct param_spec *spec) {
    const struct params *params = builder->params;
    const struct architecture *a = &params->architecture;
    struct param param = param_of(extent_of(params, spec->rows), extent_of(params, spec->cols));
    snprintf(param.name, sizeof param.name, "%s%s.weight", builder->prefix, spec->name);
    param.is_vector = spec->rows == ONE;
    param.decays = spec->init != CONSTANT && spec->init != BIAS;
    param.is_linear = param.decays && spec->role != ROLE_EMBEDDING;
    param.is_saved = builder->tuning->rank == 0;
    param.trains = param.is_saved && !tuning_freezes(builder->tuning, param.name);
    param.is_sharded = can_shard(params, spec);
    param.distribution = spec->init == CONSTANT           ? INIT_CONSTANT
                         : spec->init == FAN_IN_TRUNCATED ? INIT_TRUNCATED_NORMAL
                                                          : INIT_NORMAL;
    param.init_scale = a->initializer_factor * spread_of(spec->init, a, param.cols);
    append(builder, spec->role, param);
}

static void add_part(const struct builder *builder, enum part part) {
    for (const struct param_spec *spec = table; spec < table + COUNT_OF(table); spec++)
        if (spec->part == part && is_present(spec, &builder->params->architecture, builder->bucket))
            add_param(builder, spec);
}

static void add_bucket(struct builder *builder, enum part part, enum stack stack, int layer) {
    struct params *params = builder->params;
    /* Sublayers take turns in the two rooms, starting with the one that the embedding leaves. */
    const int room = part >= SELF ? !builder->bucket->room : 0;
    builder->bucket = &params->buckets[params->bucket_count++];
    *builder->bucket = (struct bucket){.stack = stack,
                                       .layer = layer,
                                       .weights = params->weights + params->weight_count,
                                       .room = room};
    add_part(builder, part);
}

static const char *stack_name(enum stack stack) {
    return stack == STACK_ENCODER ? "encoder" : "decoder";
}

static void add_sublayer(struct builder *builder, enum part part, enum stack stack, int layer,
                         int place) {
    snprintf(builder->prefix, sizeof builder->prefix, "%s.block.%d.layer.%d.", stack_name(stack),
             layer, place);
    add_bucket(builder, part, stack, layer);
}

static void add_networks(struct builder *builder) {
    const struct architecture *a = &builder->params->architecture;
    const size_t used = strlen(builder->prefix), room = sizeof builder->prefix - used;
    char *end = builder->prefix + used;
    if (!architecture_is_sparse(a, builder->bucket->stack, builder->bucket->layer)) {
        snprintf(end, room, a->family == FAMILY_SWITCH ? "mlp." : "DenseReluDense.");
        add_part(builder, NETWORK);
        return;
    }
    for (; builder->expert < a->experts; builder->expert++) {
        snprintf(end, room, "mlp.experts.expert_%d.", builder->expert);
        add_part(builder, NETWORK);
    }
    builder->expert = 0;
}

static void add_stack(struct builder *builder, enum stack stack) {
    snprintf(builder->prefix, sizeof builder->prefix, "%s.", stack_name(stack));
    add_bucket(builder, FINAL, stack, 0);
    const bool decodes = stack == STACK_DECODER;
    for (int layer = 0; layer < architecture_layers(&builder->params->architecture, stack);
         layer++) {
        add_sublayer(builder, SELF, stack, layer, 0);
        if (decodes) add_sublayer(builder, CROSS, stack, layer, 1);
        add_sublayer(builder, FEED, stack, layer, 1 + decodes);
        add_networks(builder);
    }
}

static struct weight *add_adapter_half(const struct builder *builder, const struct param *base,
                                       struct param half, char letter) {
    snprintf(half.name, sizeof half.name, "%.*s.lora_%c.weight",
             (int)(strlen(base->name) - strlen(".weight")), base->name, letter);
    half.is_adapter = half.is_saved = half.decays = true;
    half.trains = !tuning_freezes(builder->tuning, half.name);
    return append(builder, ROLE_ADAPTER, half);
}

/* A has the base's columns and B its rows, split as they are. */
static void add_adapter(const struct builder *builder, struct param *base) {
    const struct extent rank = unsplit(builder->tuning->rank);
    const struct extent rows = {base->rows, base->slice.rows, base->splits_rows};
    const struct extent cols = {base->cols, base->slice.cols, base->is_split && !base->splits_rows};
    struct param down = param_of(rank, cols);
    down.distribution = INIT_UNIFORM;
    down.init_scale = 1 / sqrt((double)base->cols);
    base->down = add_adapter_half(builder, base, down, 'A');
    base->up = add_adapter_half(builder, base, param_of(rows, rank), 'B');
}

static void add_adapters(struct builder *builder) {
    struct params *params = builder->params;
    const struct weight *end = params->weights + params->weight_count;
    for (const struct weight *weight = params->weights; weight < end; weight++) {
        builder->bucket = weight->bucket;
        for (struct param *base = weight->params; base < weight_end(weight); base++)
            if (base->is_linear && tuning_adapts(builder->tuning, base->name))
                add_adapter(builder, base);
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

struct range params_vocab_shard(const struct architecture *architecture, int tp_size, int tp_rank) {
    return aligned_share(architecture->vocab_size, tp_size, tp_rank);
}

/* Lists point into each other, so they are made large enough at once. */
static void allocate_lists(struct params *params) {
    enum { MOST_IN_BUCKET = 6, MOST_IN_NETWORK = 3, WITH_ADAPTER = 3 };
    const struct architecture *a = &params->architecture;
    size_t buckets = 2 + STACK_COUNT, networks = 0; /* The embedding, head and final norms. */
    for (enum stack stack = STACK_ENCODER; stack < STACK_COUNT; stack++)
        for (int layer = 0; layer < architecture_layers(a, stack); layer++) {
            buckets += 3;
            networks += architecture_is_sparse(a, stack, layer) ? (size_t)a->experts : 1;
        }
    const size_t most = (MOST_IN_BUCKET * buckets + MOST_IN_NETWORK * networks) *
                        (params->adapter_rank ? WITH_ADAPTER : 1);
    params->items = memory_new(most, sizeof *params->items);
    params->weights = memory_new(most, sizeof *params->weights);
    params->buckets = memory_new(buckets, sizeof *params->buckets);
}

struct params *params_create(const struct architecture *architecture, const struct tuning *tuning,
                             struct placement placement) {
    static const struct tuning everything = {0};
    if (!tuning) tuning = &everything;
    if (placement.dp_size == 1) placement.sharding = SHARDING_NONE;
    struct params *params = memory_new(1, sizeof *params);
    *params = (struct params){
        .architecture = *architecture,
        .placement = placement,
        .adapter_rank = tuning->rank,
        .adapter_scale = tuning->scale,
        .adapter_dropout = tuning->dropout,
        .heads = range_share(architecture->heads, placement.tp_size, placement.tp_rank),
        .ffn = aligned_share(architecture->d_ff, placement.tp_size, placement.tp_rank),
        .vocab = params_vocab_shard(architecture, placement.tp_size, placement.tp_rank),
    };
    allocate_lists(params);
    struct builder builder = {.params = params, .tuning = tuning};
    add_bucket(&builder, EMBEDDING, STACK_ENCODER, 0);
    if (!architecture->tied) add_bucket(&builder, HEAD, STACK_ENCODER, 0);
    add_stack(&builder, STACK_ENCODER);
    add_stack(&builder, STACK_DECODER);
    add_adapters(&builder);
    return params;
}

struct params *params_whole(const struct architecture *architecture, const struct tuning *tuning) {
    return params_create(architecture, tuning, (struct placement){.tp_size = 1, .dp_size = 1});
}

void params_destroy(struct params *params) {
    if (!params) return;
    free(params->buckets);
    free(params->weights);
    free(params->items);
    free(params);
}

int64_t params_total(const struct params *params) {
    int64_t total = 0;
    for (const struct param *p = params->items; p < params->items + params->count; p++)
        if (!p->is_adapter) total += p->rows * p->cols;
    return total;
}

int64_t params_trainable(const struct params *params) {
    int64_t total = 0;
    for (const struct param *p = params->items; p < params->items + params->count; p++)
        if (p->trains) total += p->rows * p->cols;
    return total;
}

struct weight *params_weight(const struct params *params, enum role role, enum stack stack,
                             int layer) {
    if (role == ROLE_HEAD && params->architecture.tied) role = ROLE_EMBEDDING;
    if (role == ROLE_HEAD || role == ROLE_EMBEDDING) stack = STACK_ENCODER;
    if (role <= ROLE_FINAL_NORM) layer = 0;
    for (const struct bucket *b = params->buckets; b < params->buckets + params->bucket_count; b++)
        for (int i = 0; i < b->weight_count && b->stack == stack && b->layer == layer; i++)
            if (b->weights[i].role == role) return &b->weights[i];
    return NULL;
}
