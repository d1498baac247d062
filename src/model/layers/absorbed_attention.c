#include "model/layers/absorbed_attention.h"

#include "backend/cuda_decoding.h"

/* Calculated for an H100. Slower memory only favours absorbing. */
enum {
    BUSY_ROWS = 64,             /* With a block for each, fewer rows take no less time. */
    MATMULS_ELEMENTS = 12000000 /* What could be read in the time of the two matmuls. */
};

enum { WIDEST_ON_CPU = 1024 };

/* Keys and values must be one plain product of the encoder's output, and each head have its own. */
static bool is_absorbable(const struct layer *layer) {
    if (layer->spec->kind != LAYER_CROSS_ATTENTION) return false;
    const struct weight *q = unit_weight(layer->unit, PART_Q, NO_EXPERT);
    const struct weight *kv = unit_weight(layer->unit, PART_K, NO_EXPERT);
    for (const struct param *p = kv->params; p < weight_end(kv); p++)
        if (p->lora_a || p->rows != q->params->rows) return false;
    return !kv->is_continued && !unit_weight(layer->unit, PART_K_NORM, NO_EXPERT);
}

/* A CPU's outputs do not depend on the batch, so neither may this. In fp32 and up to this width, a
 * position of e takes no longer than reading its key and value would, and prefill makes neither. In
 * narrower types that saving is spent within some 20 tokens. */
static bool pays_on_cpu(const struct params *params, const struct backend *backend,
                        const struct stack_shard *shard) {
    return params->is_for_inference && backend->packed == DTYPE_F32_PANELS &&
           shard->whole.d_kv % PANEL_ROWS == 0 &&
           params->stacks[STACK_ENCODER].whole.d_model <= WIDEST_ON_CPU;
}

int32_t absorbed_attention_pays_from(const struct params *params, const struct backend *backend,
                                     const struct layer *layer, int32_t rows) {
    if (!is_absorbable(layer)) return 0;
    if (backend->request.kind != BACKEND_CUDA) return pays_on_cpu(params, backend, layer->shard);
    const struct param *k = unit_weight(layer->unit, PART_K, NO_EXPERT)->params;
    const int64_t heads = layer->shard->heads.count, width = k->cols;
    /* The plan is rank 0's, so a rank with fewer heads must not absorb where that one cannot. */
    if (!cuda_can_absorb(backend->compute, heads, width) || layer->shard->whole.heads % heads)
        return 0;
    /* In elements: for each position of the sources; and for the wide queries and results. */
    const int64_t saved = 2 * k->tp_shard.rows.count * rows - width * max_of(rows, BUSY_ROWS);
    const int64_t added = 4 * heads * width * rows + MATMULS_ELEMENTS;
    return saved > 0 ? (int32_t)divide_up(added, saved) : 0;
}

void absorbed_attend(struct pass *pass, const struct weight *kv,
                     const struct cached_attention *core) {
    const tensor e = pass->encoder_output;
    const tensor k = tensor_rows(kv->value, 0, core->q.cols);
    const tensor v = tensor_rows(kv->value, core->q.cols, core->q.cols);
    struct cached_attention wide = *core;
    wide.q = take(pass->scratch, e.type, core->q.rows, core->heads * e.cols);
    wide.out = take_like(pass->scratch, wide.q);
    wide.source = (struct cached_keys){e, e, core->source.lookup};
    wide.key_heads = 1;
    wide.head_size = (int32_t)e.cols;
    OP(pass->backend, multiply_heads, &(struct matmul){wide.q, core->q, k, .alpha = 1},
       core->heads);
    OP(pass->backend, attend_cached, &wide);
    OP(pass->backend, multiply_heads,
       &(struct matmul){core->out, wide.out, v, .transpose_b = true, .alpha = 1}, core->heads);
}
