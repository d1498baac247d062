#include "model/layers/fp8.h"

#include "base/memory.h"

enum { SIDE_MULTIPLE = 16 }; /* Of elements and of bytes, for cuBLASLt. */

/* Fused weights of which only some train have a matmul each, and stay in bf16. */
static bool find_scale(struct cast *out, const struct pass *pass, const struct weight *weight,
                       enum fp8_operand operand) {
    if (!pass->training || !pass->training->fp8 || !weight || weight->is_continued ||
        weight->params->is_fused)
        return false;
    const tensor w = weight->value;
    /* A dry run finds the memory for all TP ranks, and another's shard may suit where its own does
     * not. */
    const bool suits =
        ((uintptr_t)w.data | (uintptr_t)w.rows | (uintptr_t)w.cols) % SIDE_MULTIPLE == 0 ||
        (pass_is_dry_run(pass) && pass->params->position.tp_size > 1);
    return suits && !tensor_is_empty(w) &&
           fp8_find_scale(out, pass->training->fp8, weight, operand);
}

static tensor take_values(struct pass *pass, enum fp8_operand operand, int64_t rows, int64_t cols) {
    return take(pass->scratch, operand == FP8_GRADIENT ? DTYPE_E5M2 : DTYPE_E4M3, rows, cols);
}

static struct cast offer(struct pass *pass, const struct weight *weight, enum fp8_operand operand,
                         struct cast cast) {
    pass->fp8.offers[operand] = (struct fp8_offer){weight, cast.values};
    return cast;
}

struct cast fp8_offer(struct pass *pass, const struct weight *weight, enum fp8_operand operand,
                      tensor x) {
    struct cast cast;
    if (!find_scale(&cast, pass, weight, operand)) return (struct cast){0};
    cast.values = take_values(pass, operand, x.rows, x.cols);
    return offer(pass, weight, operand, cast);
}

/* The first of these that the layer has, or NULL. Under sequence parallelism, a norm sees only some
 * of the rows that the projection reads. */
static const struct weight *beside_norm(const struct pass *pass, const struct layer *layer,
                                        const enum part *parts, int count) {
    const struct weight *weight = NULL;
    for (int i = 0; i < count && !weight && !pass->is_sequence_parallel; i++)
        weight = unit_weight(layer->unit, parts[i], NO_EXPERT);
    return weight;
}

struct cast fp8_offer_input(struct pass *pass, const struct layer *layer, tensor x) {
    static const enum part parts[] = {PART_Q, PART_GATE, PART_IN};
    return fp8_offer(pass, beside_norm(pass, layer, parts, COUNT_OF(parts)), FP8_INPUT, x);
}

void fp8_begin_backward(struct pass *pass, tensor d) {
    if (pass->training->fp8 && !pass->is_sequence_parallel)
        pass->fp8.d_out = take_values(pass, FP8_GRADIENT, d.rows, d.cols);
}

struct cast fp8_offer_gradient(struct pass *pass, const struct layer *layer) {
    static const enum part parts[] = {PART_O, PART_OUT};
    if (layer->spec->names[PART_POST_NORM]) return (struct cast){0}; /* That lies between. */
    const struct weight *weight = beside_norm(pass, layer, parts, COUNT_OF(parts));
    struct cast cast = {.values = pass->fp8.d_out};
    return find_scale(&cast, pass, weight, FP8_GRADIENT) ? offer(pass, weight, FP8_GRADIENT, cast)
                                                         : (struct cast){0};
}

/* A weight is cast for each use, so that its copy takes no lasting memory and needs no gathering.
 * The library wants the inner side of both operands in rows, so the backward casts its transpose.
 */
void fp8_matmul(struct pass *pass, const struct weight *weight, struct matmul operands) {
    const bool is_backward = !operands.transpose_b;
    const enum fp8_operand operand = is_backward ? FP8_GRADIENT : FP8_INPUT;
    const size_t scratch_used = pass->scratch->arena.used;
    struct cast a, b;
    if (find_scale(&a, pass, weight, operand) && find_scale(&b, pass, weight, FP8_WEIGHT)) {
        struct fp8_offer *offered = &pass->fp8.offers[operand];
        if (offered->weight == weight) {
            a.values = offered->values;
            offered->weight = NULL;
        } else {
            a.values = take_values(pass, operand, operands.a.rows, operands.a.cols);
            OP(pass->backend, cast, &a, operands.a, false);
        }
        b.values = take_values(pass, FP8_WEIGHT, operands.c.cols, operands.a.cols);
        OP(pass->backend, cast, &b, operands.b, is_backward);
        /* With no scale yet, the casts have served only to find the maxima. */
        if (a.scale > 0 && b.scale > 0)
            operands = (struct matmul){operands.c,
                                       a.values,
                                       b.values,
                                       .transpose_b = true,
                                       .accumulate = operands.accumulate,
                                       .alpha = operands.alpha / a.scale / b.scale};
    }
    OP(pass->backend, multiply, &operands);
    pass->scratch->arena.used = scratch_used;
}
