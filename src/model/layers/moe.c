/* moe.c: Switch's mixture of experts. A router sends each token to one expert, which is a
 * feed-forward network, and multiplies its output by that expert's probability.
 *
 * Every TP rank routes all tokens alike and has a shard of each expert's d_ff, so `out`, d_x and
 * the gradients of the gates and of the router are partial. */
#include "base/memory.h"
#include "model/layers/ffn.h"
#include "model/layers/layers.h"
#include "model/layers/moe_slots.h"
#include "model/layers/tensor_parallel.h"

struct moe {
    struct weight *router;
    int experts, layers_in_stack; /* The routers' losses are means over those MoE layers. */
    /* For the backward pass. */
    struct routing routing;
    struct moe_slots slots;
    tensor outputs; /* A row for each slot. */
    struct hidden_layer activation;
    struct ffn_weights weights[]; /* By expert; slots.of_experts follows them. */
};

/* The router starts as in T5X, since transformers' starts with huge logits. */
static void declare(struct param_table *table) {
    table_add(table, (struct param_spec){PART_ROUTER, DIM_EXPERTS, DIM_MODEL,
                                         .init = {INIT_NORMAL, 0.02}});
    for (table->expert = 0; table->expert < table->params->architecture.experts; table->expert++)
        ffn_declare(table);
    table->expert = NO_EXPERT;
}

static void *create(const struct params *params, const struct layer *layer) {
    const size_t experts = (size_t)params->architecture.experts;
    struct moe *self =
        memory_new(1, sizeof *self + experts * (sizeof *self->weights + sizeof(struct range)));
    self->router = unit_weight(layer->unit, PART_ROUTER, NO_EXPERT);
    self->experts = (int)experts;
    self->slots.of_experts = (struct range *)(self->weights + experts);
    for (int e = 0; e < self->experts; e++) self->weights[e] = ffn_weights_of(params, layer, e);
    for (size_t i = 0; i < params->layers.count; i++) {
        const struct layer_spec *other = &params->layers.items[i];
        self->layers_in_stack += other->kind == LAYER_MOE && other->stack == layer->spec->stack;
    }
    return self;
}

/* ---- The router ---- */

/* In training, returns x times the router's noise, in scratch memory. */
static tensor jittered(struct pass *pass, const struct layer *layer, tensor x) {
    const double amplitude = pass->params->architecture.router_jitter;
    if (!pass->training || amplitude == 0) return x;
    const uint64_t site = (uint64_t)layer->spec->site * STACK_COUNT + layer->spec->stack;
    const struct mask mask = {dropout_at_rate(noise_key(pass, NOISE_OF_ROUTERS, site), 0),
                              pass->side->sequences.token_indices, 0};
    const tensor noisy = take_like(pass->scratch, x);
    OP(pass->backend, jitter, noisy, x, mask, amplitude);
    return noisy;
}

/* The routing is always kept, since recomputing it would mean waiting for the device again. */
static void route(struct pass *pass, struct layer *layer, tensor x) {
    struct moe *self = layer->state;
    const tensor choices = take(pass->saved, DTYPE_I32, x.rows, 1);
    self->routing = (struct routing){.choices = choices.data};
    self->routing.probabilities = take(pass->saved, pass->backend->accum, x.rows, self->experts);
    self->routing.lse = take(pass->saved, pass->backend->accum, x.rows, 1);
    linear_forward(pass, linear_of(self->router, jittered(pass, layer, x), pass->side),
                   self->routing.probabilities);
    OP(pass->backend, route, &self->routing);
    moe_slots_assign(pass, &self->slots, choices);
    self->routing.slots = self->slots.of_tokens;
    self->routing.tokens_in_slots = self->slots.tokens;
}

/* Adds the load-balancing loss and the z-loss to the totals, and the router's part to d_x. */
static void route_backward(struct pass *pass, const struct layer *layer, tensor d_x, tensor d_gates,
                           tensor x) {
    const struct moe *self = layer->state;
    const struct architecture *a = &pass->params->architecture;
    const struct batch *batch = pass->training->batch;
    const int64_t tokens =
        layer->spec->stack == STACK_ENCODER ? batch->source_tokens : batch->target_tokens;
    const int64_t parts = (int64_t)self->layers_in_stack * grid_size(pass->grid, GRID_TP);
    struct routing_grads grads = {
        .d_logits = take(pass->scratch, d_x.type, d_x.rows, self->experts),
        .d_gates = d_gates,
        .rows = self->slots.examples,
        .counts = self->slots.counts,
        .balance_weight = a->router_aux_loss / (double)(parts * batch->rows),
        .z_weight = a->router_z_loss / (double)(parts * tokens),
        .loss_scale = pass->training->loss_scale,
    };
    grads.losses = take(pass->scratch, pass->backend->accum, d_x.rows, 1);
    OP(pass->backend, route_backward, &grads, &self->routing);
    OP(pass->backend, sum_columns, tensor_cols(pass->training->totals, TOTAL_ROUTERS, 1),
       grads.losses);

    const struct linear router =
        linear_of(self->router, layer->unit->trains ? jittered(pass, layer, x) : x, pass->side);
    const tensor d_input = take_like(pass->scratch, d_x);
    linear_backward_weight(pass, router, grads.d_logits);
    linear_backward_input(pass, router, d_input, grads.d_logits, false);
    const tensor d_through_noise = jittered(pass, layer, d_input);
    OP(pass->backend, add, d_x, d_through_noise, (struct mask){0});
}

/* ---- The experts ---- */

static tensor rows_of(const struct moe *self, int expert, tensor by_slot) {
    const struct range own = self->slots.of_experts[expert];
    return tensor_rows(by_slot, own.first, own.count);
}

static struct linear expert_linear(const struct moe *self, int expert, struct weight *weight,
                                   tensor by_slot) {
    const int32_t *tokens =
        indices_from(self->slots.token_indices, self->slots.of_experts[expert].first);
    return (struct linear){weight, rows_of(self, expert, by_slot), tokens, .factor = 1};
}

static struct linear in_of(const struct moe *self, int expert, tensor inputs) {
    struct linear in = expert_linear(self, expert, self->weights[expert].in, inputs);
    in.y_exponent = self->activation.scale_exponent;
    return in;
}

static struct linear out_of(const struct moe *self, int expert) {
    struct linear out =
        expert_linear(self, expert, self->weights[expert].out, self->activation.hidden);
    out.x_exponent = self->activation.scale_exponent;
    return out;
}

/* The gates' gradients read the experts' outputs, so those are activations too. Picking rows by
 * index, to the slots and back, is what the op `embed` does. */
static void run_experts(struct pass *pass, struct layer *layer, tensor x) {
    struct moe *self = layer->state;
    const tensor inputs = take(pass->scratch, x.type, self->slots.count, x.cols);
    self->outputs = take(pass->activations, pass->output_type, self->slots.count, x.cols);
    self->activation = ffn_hidden_layer(pass, layer, self->slots.count);
    self->activation.mask.token_indices = self->slots.token_indices;
    OP(pass->backend, embed, inputs, x, self->slots.tokens, 0);
    for (int e = 0; e < self->slots.experts; e++)
        linear_forward(pass, in_of(self, e, inputs), rows_of(self, e, self->activation.input));
    OP(pass->backend, activate, &self->activation);
    for (int e = 0; e < self->slots.experts; e++)
        linear_forward(pass, out_of(self, e), rows_of(self, e, self->outputs));
}

static void forward(struct pass *pass, struct layer *layer, tensor out, tensor x) {
    const struct moe *self = layer->state;
    route(pass, layer, x);
    run_experts(pass, layer, x);
    OP(pass->backend, combine, out, self->outputs, &self->routing);
}

/* It always writes d_x, since the router's gradient and losses are made on the way to it. */
static void backward(struct pass *pass, struct layer *layer, tensor d_x, tensor d_out, tensor x) {
    const struct moe *self = layer->state;
    /* One buffer serves these three in turn. Picking the inputs again is cheaper than keeping them.
     */
    const tensor d_outputs = take(pass->scratch, x.type, self->slots.count, x.cols);
    const tensor d_inputs = d_outputs, inputs = d_outputs;
    const tensor d_gates = take(pass->scratch, pass->backend->accum, self->slots.count, 1);
    const tensor d_hidden = take_like(pass->scratch, self->activation.hidden);
    OP(pass->backend, combine_backward, d_outputs, d_gates, d_out, self->outputs, &self->routing);
    for (int e = 0; e < self->slots.experts; e++) {
        linear_backward_weight(pass, out_of(self, e), rows_of(self, e, d_outputs));
        linear_backward_input(pass, out_of(self, e), rows_of(self, e, d_hidden),
                              rows_of(self, e, d_outputs), false);
    }
    const tensor d_projected = ffn_activation_backward(pass, &self->activation, d_hidden);
    for (int e = 0; e < self->slots.experts; e++)
        linear_backward_input(pass, in_of(self, e, inputs), rows_of(self, e, d_inputs),
                              rows_of(self, e, d_projected), false);
    OP(pass->backend, embed, d_x, d_inputs, self->slots.of_tokens, 0);
    tp_wait_gather(pass);
    route_backward(pass, layer, d_x, d_gates, x);
    tp_start_reduce(pass, d_x);
    if (!layer->unit->trains) return;
    OP(pass->backend, embed, inputs, x, self->slots.tokens, 0);
    for (int e = 0; e < self->slots.experts; e++) /* Last, to overlap the reduction. */
        linear_backward_weight(pass, in_of(self, e, inputs), rows_of(self, e, d_projected));
}

const struct layer_methods moe_layer = {
    .declare = declare,
    .create = create,
    .forward = forward,
    .recompute = run_experts,
    .backward = backward,
    .decode = forward,
};
