#include "param/table.h"

#include "base/memory.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Cuts at multiples of the alignment, unless that would leave a rank with nothing. */
static struct range aligned_shard(int64_t total, int ranks, int rank) {
    const int64_t units = divide_up(total, PARAMS_WIDTH_MULTIPLE);
    if (units < ranks) return range_share(total, ranks, rank);
    const struct range shard = range_share(units, ranks, rank);
    const int64_t first = shard.first * PARAMS_WIDTH_MULTIPLE;
    return (struct range){first, min_of(shard.count * PARAMS_WIDTH_MULTIPLE, total - first)};
}

struct range params_vocab_shard(const struct architecture *architecture, int tp_size, int tp_rank) {
    return aligned_shard(architecture->vocab_size, tp_size, tp_rank);
}

/* A rank has whole groups of heads, a group being those that read one key head. With more ranks
 * than groups, each is shared among some of the ranks, and the first among the fewest: rank 0 must
 * have the most heads, since a dry run stands for it. */
static struct stack_shard shard_stack(struct stack_widths whole, int ranks, int rank) {
    struct stack_shard shard = {whole, .ffn = aligned_shard(whole.d_ff, ranks, rank),
                                .key_heads = range_share(whole.key_heads, ranks, rank)};
    const int64_t group = whole.heads / whole.key_heads;
    shard.heads = (struct range){shard.key_heads.first * group, shard.key_heads.count * group};
    shard.has_whole_keys = ranks > whole.key_heads && group > 1;
    for (int64_t key_head = 0; shard.has_whole_keys && rank >= 0; key_head++) {
        const int64_t sharers =
            range_share(ranks, whole.key_heads, whole.key_heads - 1 - key_head).count;
        shard.key_heads = (struct range){key_head, 1};
        shard.heads = range_share(group, sharers, min_of(rank, sharers - 1));
        shard.heads.first += key_head * group;
        rank -= (int)sharers;
    }
    return shard;
}

struct param_table table_begin(const struct architecture *architecture, const struct tuning *tuning,
                               struct grid_position position) {
    static const struct tuning everything = {0};
    if (!tuning) tuning = &everything;
    if (position.dp_size == 1) position.sharding = SHARDING_NONE;
    if (position.tp_size == 1) position.is_sequence_parallel = false;
    struct params *params = memory_new(1, sizeof *params);
    *params = (struct params){
        .architecture = *architecture,
        .layers = architecture_list_layers(architecture),
        .position = position,
        .adapter_rank = tuning->rank,
        .adapter_scale = tuning->scale,
        .adapter_dropout = tuning->dropout,
        .added_tokens = tuning->added_tokens,
        .vocab_multiple = PARAMS_WIDTH_MULTIPLE,
        .vocab = params_vocab_shard(architecture, position.tp_size, position.tp_rank),
    };
    for (enum stack stack = 0; stack < STACK_COUNT; stack++)
        params->stacks[stack] = shard_stack(architecture_widths(architecture, stack),
                                            position.tp_size, position.tp_rank);
    return (struct param_table){params, tuning, .expert = NO_EXPERT};
}

/* ---- Parameters ---- */

struct extent {
    int64_t whole;
    struct range tp_shard;
    bool is_sharded;
};

static struct extent uncut(int64_t size) { return (struct extent){size, {0, size}, false}; }

static struct extent features_of(int64_t heads, struct range own, int64_t size) {
    return (struct extent){heads * size, {own.first * size, own.count * size}, true};
}

static struct extent extent_of(const struct param_table *table, enum dim dim) {
    const struct params *params = table->params;
    const struct architecture *a = &params->architecture;
    const struct stack_shard *own = table_stack(table);
    const struct stack_widths whole = own->whole;
    switch (dim) {
    case DIM_ONE: return uncut(1);
    case DIM_MODEL: return uncut(whole.d_model);
    case DIM_SOURCE: return uncut(params->stacks[STACK_ENCODER].whole.d_model);
    case DIM_HEAD_SIZE: return uncut(whole.d_kv);
    case DIM_BUCKETS: return uncut(a->buckets);
    case DIM_EXPERTS: return uncut(a->experts);
    case DIM_DENSE_IN: return uncut(embedder_width(&a->embedder, a->d_model, table->layer->block));
    case DIM_DENSE_OUT: return uncut(a->embedder.modules[table->layer->block].width);
    case DIM_VOCAB: return (struct extent){a->vocab_size, params->vocab, true};
    case DIM_HEADS: return features_of(whole.heads, own->heads, 1);
    case DIM_FFN: return (struct extent){whole.d_ff, own->ffn, true};
    case DIM_KEY_FEATURES:
        return own->has_whole_keys ? uncut((int64_t)whole.key_heads * whole.d_kv)
                                   : features_of(whole.key_heads, own->key_heads, whole.d_kv);
    default: return features_of(whole.heads, own->heads, whole.d_kv);
    }
}

/* A whole matrix among TP shards gets a part of its gradient from each, as the scale of the
 * heads' norm does, and any other norm's under sequence parallelism. ZeRO leaves a matrix with
 * fewer rows than DP ranks whole; that is decided from whole sizes, so that all ranks agree. */
static void append(struct param_table *table, struct param param, struct extent rows,
                   struct extent cols) {
    struct params *params = table->params;
    const struct grid_position *at = &params->position;
    param.rows = rows.whole;
    param.cols = cols.whole;
    param.shard = param.tp_shard = (struct block){rows.tp_shard, cols.tp_shard};
    const bool is_of_heads =
        param.part == PART_Q_NORM || param.part == PART_K_NORM || param.part == PART_GLOBAL_NORM;
    const bool is_repeated = param.usage == USED_AS_SCALARS && !at->is_sequence_parallel &&
                             !is_of_heads && param.layer->kind != LAYER_DENSE;
    param.placement[GRID_TP] = rows.is_sharded   ? SHARDED_BY_ROWS
                               : cols.is_sharded ? SHARDED_BY_COLUMNS
                               : is_repeated     ? REPLICATED
                                                 : PARTIAL;
    const bool is_large = (param.usage == USED_AS_LINEAR || param.usage == USED_AS_LOOKUP) &&
                          param_is_sharded(&param, GRID_TP) &&
                          rows.whole / (rows.is_sharded ? at->tp_size : 1) >= at->dp_size;
    param.placement[GRID_DP] =
        at->sharding != SHARDING_NONE && is_large ? SHARDED_BY_ROWS : PARTIAL;
    param.is_in_adapter =
        param.usage == USED_AS_ADAPTER || string_list_has(&table->tuning->whole, param.name);
    param.is_saved = table->tuning->rank == 0 || param.is_in_adapter;
    param.trains = param.is_saved && !tuning_freezes(table->tuning, param.name);
    params->items =
        memory_reserve(params->items, &table->capacity, (size_t)params->count + 1, sizeof param);
    params->items[params->count++] = param;
}

void table_add(struct param_table *table, struct param_spec spec) {
    const struct params *params = table->params;
    const struct extent rows = extent_of(table, spec.rows), cols = extent_of(table, spec.cols);
    if (spec.init.scale == 0 && (spec.usage == USED_AS_LINEAR || spec.usage == USED_ON_VECTORS))
        spec.init = (struct init){INIT_NORMAL, 1 / sqrt((double)cols.whole)};
    spec.init.scale *= params->architecture.initializer_factor;
    struct param param = {.layer = table->layer,
                          .part = spec.part,
                          .expert = table->expert,
                          .is_vector = spec.rows == DIM_ONE,
                          .is_fused = spec.is_fused,
                          .usage = spec.usage,
                          .init = spec.init};
    memcpy(param.name, layer_param_name(table->layer, spec.part, table->expert).text,
           sizeof param.name);
    append(table, param, rows, cols);
}

static bool is_adapted(const struct param_table *table, const struct param *base) {
    return base->usage == USED_AS_LINEAR && tuning_adapts(table->tuning, base->name);
}

static struct param adapter_of(const struct param *base, const char *module, struct init init) {
    struct param half = {.layer = base->layer,
                         .part = base->part,
                         .expert = base->expert,
                         .usage = USED_AS_ADAPTER,
                         .init = init};
    snprintf(half.name, sizeof half.name, "%.*s.%s.weight",
             (int)(strlen(base->name) - strlen(".weight")), base->name, module);
    return half;
}

/* A has the base's columns and B its rows, cut as they are. `base` is a copy: the table moves. */
static void add_adapter(struct param_table *table, struct param base) {
    const struct extent rank = uncut(table->tuning->rank);
    const struct extent rows = {base.rows, base.tp_shard.rows,
                                base.placement[GRID_TP] == SHARDED_BY_ROWS};
    const struct extent cols = {base.cols, base.tp_shard.cols,
                                base.placement[GRID_TP] == SHARDED_BY_COLUMNS};
    const struct init uniform = {INIT_UNIFORM, 1 / sqrt((double)base.cols)};
    append(table, adapter_of(&base, "lora_A", uniform), rank, cols);
    append(table, adapter_of(&base, "lora_B", (struct init){INIT_CONSTANT, 0}), rows, rank);
}

static bool has_added_rows(const struct param_table *table, const struct param *base) {
    return base->part == PART_TABLE && table->tuning->added_tokens.count;
}

static void add_added_rows(struct param_table *table, struct param base) {
    append(table, adapter_of(&base, "added_rows", (struct init){INIT_CONSTANT, 0}),
           uncut(table->tuning->added_tokens.count), uncut(base.cols));
}

/* ---- Weights and units ---- */

/* A fused parameter joins the weight before it, if it is as frozen as that is. */
static void add_to_weights(struct params *params, struct param *param) {
    struct unit *unit = params_unit(params, param->layer);
    struct weight *weight = &params->weights[max_of(params->weight_count - 1, 0)];
    if (!param->is_fused || weight->trains != param->trains) {
        weight->is_continued = param->is_fused;
        weight = &params->weights[params->weight_count++];
        *weight = (struct weight){.params = param,
                                  .trains = param->trains,
                                  .is_dp_sharded = param_is_sharded(param, GRID_DP)};
        if (!unit->weights) unit->weights = weight;
        unit->weight_count += param->usage != USED_AS_ADAPTER;
    }
    weight->param_count++;
    unit->trains |= param->trains;
}

struct params *table_finish(struct param_table *table) {
    struct params *params = table->params;
    const int bases = params->count;
    for (int i = 0; i < bases; i++)
        if (is_adapted(table, &params->items[i])) add_adapter(table, params->items[i]);
    for (int i = 0; i < bases; i++)
        if (has_added_rows(table, &params->items[i])) add_added_rows(table, params->items[i]);

    params->weights = memory_new((size_t)params->count, sizeof *params->weights);
    params->units = memory_new(params->layers.count, sizeof *params->units);
    for (int i = 0; i < params->count; i++) add_to_weights(params, &params->items[i]);
    struct weight *adapter = params->weights + params->weight_count - (params->count - bases);
    for (struct param *base = params->items; base < params->items + bases; base++) {
        if (!is_adapted(table, base)) continue;
        base->lora_a = adapter++;
        base->lora_b = adapter++;
    }
    for (struct param *base = params->items; base < params->items + bases; base++)
        if (has_added_rows(table, base)) base->added_rows = adapter++;
    /* Sublayers take turns in the two buffers, starting with the one that the embedding leaves. */
    for (size_t i = 1; i < params->layers.count; i++)
        if (layer_is_sublayer(&params->layers.items[i]))
            params->units[i].buffer = !params->units[i - 1].buffer;
    return params;
}

void params_destroy(struct params *params) {
    if (!params) return;
    free(params->layers.items);
    free(params->units);
    free(params->weights);
    free(params->items);
    free(params);
}

int64_t params_total(const struct params *params) {
    int64_t total = 0;
    for (const struct param *p = params->items; p < params->items + params->count; p++)
        if (p->usage != USED_AS_ADAPTER) total += p->rows * p->cols;
    return total;
}

int64_t params_trainable(const struct params *params) {
    int64_t total = 0;
    for (const struct param *p = params->items; p < params->items + params->count; p++)
        if (p->trains) total += p->rows * p->cols;
    return total;
}

struct unit *params_unit(const struct params *params, const struct layer_spec *layer) {
    return &params->units[layer->is_tied ? layer->tied_to : layer - params->layers.items];
}

/* A unit's weights are in the order of their experts, of which there may be thousands. */
struct weight *unit_weight(const struct unit *unit, enum part part, int expert) {
    int first = 0;
    for (int end = unit->weight_count; first < end;) {
        const int middle = (first + end) / 2;
        if (unit->weights[middle].params->expert < expert)
            first = middle + 1;
        else
            end = middle;
    }
    for (int i = first; i < unit->weight_count && unit->weights[i].params->expert == expert; i++)
        if (unit->weights[i].params->part == part) return &unit->weights[i];
    return NULL;
}
