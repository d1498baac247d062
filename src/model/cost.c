/* cost.c: the arithmetic of a row. A linear layer has up to three products of one size: for its
 * output, for its input's gradient and for its own. */
#include "model/layers.h"

/* For one token, in all the weights of a role and their adapters. */
static double linear_flops(const struct model *model, const struct weight *weight,
                           bool passes_back) {
    const struct params *params = model->params;
    const bool trains = model->plan.trains;
    const struct param *first = weight->params;
    while (weight->is_continued) weight++;
    double flops = 0;
    for (const struct param *p = first; p < weight_end(weight); p++) {
        flops += 2 * (double)(p->rows * p->cols) * (1 + passes_back + (trains && p->trains));
        if (p->down)
            flops += 2 * (double)(params->adapter_rank * (p->rows + p->cols)) * (trains ? 3 : 1);
    }
    return flops;
}

/* A token visits one expert, so the first stands for all. */
static void add_sublayer(struct row_cost *cost, const struct model *model,
                         const struct layer_stack *stack, int index) {
    const struct architecture *a = &model->params->architecture;
    const struct sublayer *sublayer = &stack->sublayers[index];
    const bool encodes = stack->which == STACK_ENCODER, passes_back = index >= stack->lowest;
    double *of_token = encodes ? &cost->s : &cost->t;
    *of_token += linear_flops(model, sublayer->paths->in, passes_back) +
                 linear_flops(model, sublayer->paths->out, passes_back);
    if (sublayer->sparse) *of_token += linear_flops(model, sublayer->sparse->router, passes_back);

    const double of_pair = 4.0 * a->heads * a->d_kv * (passes_back ? 3 : 1);
    if (sublayer->kind == SELF_ATTENTION) *(encodes ? &cost->s_s : &cost->t_t) += of_pair;
    if (sublayer->kind != CROSS_ATTENTION) return;
    cost->s_t += of_pair;
    cost->s +=
        linear_flops(model, sublayer->memory_in, stack_has_backward(&model->stacks[STACK_ENCODER]));
}

struct row_cost model_row_cost(const struct model *model) {
    struct row_cost cost = {
        .t = linear_flops(model, model->head, stack_has_backward(&model->stacks[STACK_DECODER]))};
    for (const struct layer_stack *s = model->stacks; s < model->stacks + STACK_COUNT; s++)
        for (int i = 0; i < s->count; i++) add_sublayer(&cost, model, s, i);
    return cost;
}
