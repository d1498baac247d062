/* lora.c: y += scale dropout(x) A' B'. The low-rank matmuls are cheap, so the backward pass repeats
 * them and nothing is kept. Under LoRA all fused parameters are frozen, so they are one weight.
 */
#include "model/layers/linear.h"

#include <math.h>

struct lora {
    struct pass *pass;
    struct linear linear;
    double factor;
    tensor low_rank; /* [tokens, rank] */
    tensor dropped;  /* Shaped as x, with room for either element type. */
};

/* The buffers are taken for a layer with no adapter too, so that a dry run through any one expert
 * covers the others. Each call takes them at the same place. Dropout's factor is left to the
 * matmuls, since x may be near the top of fp16's range. */
static struct lora lora_of(struct pass *pass, struct linear linear) {
    const struct params *params = pass->params;
    const double rate = pass->training ? params->adapter_dropout : 0;
    struct lora lora = {pass, linear, .factor = linear.factor * params->adapter_scale / (1 - rate)};
    const size_t used = pass->scratch->arena.used;
    lora.low_rank =
        take(pass->scratch, pass->backend->compute, linear.x.rows, params->adapter_rank);
    if (rate > 0)
        lora.dropped = take(pass->scratch, pass->backend->accum, linear.x.rows, linear.x.cols);
    pass->scratch->arena.used = used;
    return lora;
}

/* Checkpoints rely on the base's place in the table, which numbers its random stream. */
static struct mask mask_of(const struct lora *lora, const struct param *base) {
    const struct pass *pass = lora->pass;
    if (!pass->training) return (struct mask){0};
    const uint64_t key = noise_key(pass, NOISE_OF_ADAPTERS, (uint64_t)(base - pass->params->items));
    struct dropout dropout = dropout_at_rate(key, pass->params->adapter_dropout);
    dropout.scale = 1;
    return (struct mask){dropout, lora->linear.token_indices, (int32_t)base->tp_shard.cols.first};
}

static tensor dropped_input(const struct lora *lora, const struct param *base) {
    const struct mask mask = mask_of(lora, base);
    const tensor x = lora->linear.x,
                 dropped = tensor_of(lora->dropped.data, x.type, x.rows, x.cols);
    if (mask.dropout.threshold == 0) return x;
    OP(lora->pass->backend, convert, dropped, x, mask);
    return dropped;
}

static tensor times_a(const struct lora *lora, const struct param *base, tensor x) {
    matmul(lora->pass, (struct matmul){lora->low_rank, x, base->lora_a->value, .transpose_b = true,
                                       .alpha = 1});
    return lora->low_rank;
}

static tensor back_through_b(const struct lora *lora, const struct param *base, tensor d_y) {
    matmul(lora->pass,
           (struct matmul){lora->low_rank, d_y, base->lora_b->value, .alpha = lora->factor});
    return lora->low_rank;
}

/* The columns of y that one of the fused parameters makes. */
static tensor columns_of(struct linear linear, const struct param *base, tensor y) {
    const int64_t width = base->tp_shard.rows.count;
    return tensor_cols(y, (base - linear.weight->params) * width, width);
}

void lora_forward(struct pass *pass, struct linear linear, tensor y) {
    const struct lora lora = lora_of(pass, linear);
    const double alpha = ldexp(lora.factor, linear.x_exponent - linear.y_exponent);
    for (const struct param *p = linear.weight->params; p < weight_end(linear.weight); p++)
        if (p->lora_a)
            matmul(pass,
                   (struct matmul){columns_of(linear, p, y),
                                   times_a(&lora, p, dropped_input(&lora, p)), p->lora_b->value,
                                   .transpose_b = true, .accumulate = true, .alpha = alpha});
}

void lora_forward_rows(struct pass *pass, struct linear linear, tensor y, const int32_t *ids,
                       int32_t first_id) {
    const struct param *base = linear.weight->params;
    if (!base->lora_a) return;
    const tensor b = take(pass->scratch, linear.x.type, y.cols, pass->params->adapter_rank);
    OP(pass->backend, embed, b, tensor_rows(base->lora_b->value, 0, base->tp_shard.rows.count), ids,
       first_id);
    const struct lora lora = lora_of(pass, linear);
    matmul(pass, (struct matmul){y, times_a(&lora, base, linear.x), b, .transpose_b = true,
                                 .accumulate = true, .alpha = lora.factor});
}

void lora_backward_input(struct pass *pass, struct linear linear, tensor d_x, tensor d_y) {
    const struct lora lora = lora_of(pass, linear);
    for (const struct param *p = linear.weight->params; p < weight_end(linear.weight); p++) {
        if (!p->lora_a) continue;
        const struct mask mask = mask_of(&lora, p);
        const bool drops = mask.dropout.threshold != 0;
        const tensor part =
            drops ? tensor_of(lora.dropped.data, d_x.type, d_x.rows, d_x.cols) : d_x;
        matmul(pass, (struct matmul){part, back_through_b(&lora, p, columns_of(linear, p, d_y)),
                                     p->lora_a->value, .accumulate = !drops, .alpha = 1});
        if (drops) OP(pass->backend, add, d_x, part, mask);
    }
}

void lora_backward_weight(struct pass *pass, struct linear linear, tensor d_y) {
    const struct lora lora = lora_of(pass, linear);
    const double growth = ldexp(1, linear.x_exponent);
    for (const struct param *p = linear.weight->params; p < weight_end(linear.weight); p++) {
        if (!p->lora_a) continue;
        const tensor x = dropped_input(&lora, p), d_part = columns_of(linear, p, d_y);
        if (p->lora_b->trains)
            add_to_grad(pass, p->lora_b, d_part, times_a(&lora, p, x), growth * lora.factor);
        if (p->lora_a->trains)
            add_to_grad(pass, p->lora_a, back_through_b(&lora, p, d_part), x, growth);
    }
}
