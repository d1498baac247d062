/* experts.c: in a Switch layer, a router sends each token to one expert, and gates its output.
 *
 * The host sorts the tokens into slots by expert, so that each expert is two plain products. An
 * expert serves only the first tokens that choose it in each row of text, so neither the grid nor
 * the batch changes which are dropped. Every model rank routes alike, and has a slice of each
 * expert; so the gates' gradients, and the router's, are partial. */
#include "model/layers.h"

#include <string.h>

enum { MOST_SLOT_MULTIPLE = 32 };

/* Each expert's slots are filled up to this, to keep products' shapes few. */
static int64_t slot_multiple(const struct model *model) {
    return min_of(model->backend->token_multiple, MOST_SLOT_MULTIPLE);
}

int64_t experts_slot_room(const struct model *model, int64_t tokens) {
    return tokens +
           min_of(model->params->architecture.experts, tokens) * (slot_multiple(model) - 1);
}

/* Two lists by token, two by slot, and the counts; see fill_slots. */
int64_t experts_list_room(const struct model *model, int64_t tokens) {
    return 2 * tokens + 2 * experts_slot_room(model, tokens) +
           model->plan.rows * model->params->architecture.experts;
}

static struct sparse *sparse_at(const struct pass *pass, int index) {
    return pass->stack->sublayers[index].sparse;
}

/* ---- Slots, on the host ---- */

static int32_t *filled_list(struct lists *lists, const int32_t **on_device, int64_t count,
                            int32_t filling) {
    int32_t *list = lists_add(lists, on_device, count);
    for (int64_t i = 0; i < count; i++) list[i] = filling;
    return list;
}

static int32_t next_slot(struct path *expert) { return (int32_t)expert->slots.count++; }

/* Numbers each served token among its expert's. In decoding, every token is a row of its own. */
static void admit_tokens(const struct pass *pass, int index, struct lists *lists, int32_t *slots,
                         const int32_t *choices) {
    struct sparse *sparse = sparse_at(pass, index);
    struct path *experts = pass->stack->sublayers[index].paths;
    const struct architecture *a = &pass->model->params->architecture;
    const struct sequences *sequences = &pass->side->sequences;
    int32_t *rows = filled_list(lists, &sparse->rows, sequences->tokens, -1);
    int32_t *counts = filled_list(lists, &sparse->counts, (int64_t)pass->rows * a->experts, 0);
    for (int32_t e = 0; e < a->experts; e++) experts[e].slots.count = 0;
    sparse->dropped = 0;
    for (int32_t t = 0; pass->cache && t < sequences->tokens; t++)
        slots[t] = next_slot(&experts[choices[t]]);
    for (int32_t row = 0; row < pass->rows; row++, counts += a->experts) {
        for (int32_t t = sequences->host_offsets[row]; t < sequences->host_offsets[row + 1]; t++) {
            rows[t] = row;
            if (counts[choices[t]]++ < a->expert_capacity)
                slots[t] = next_slot(&experts[choices[t]]);
            else
                sparse->dropped++;
        }
    }
}

static void fill_slots(const struct pass *pass, int index, const int32_t *choices) {
    const struct model *model = pass->model;
    struct sparse *sparse = sparse_at(pass, index);
    struct path *experts = pass->stack->sublayers[index].paths;
    const int32_t tokens = pass->side->sequences.tokens;
    struct lists lists = {.room = {sparse->lists, model->host_lists}};
    int32_t *slots = filled_list(&lists, &sparse->routing.slots, tokens, -1);
    admit_tokens(pass, index, &lists, slots, choices);

    sparse->slot_count = 0;
    for (int32_t e = 0; e < model->params->architecture.experts; e++) {
        struct range *own = &experts[e].slots;
        *own = (struct range){sparse->slot_count, round_up(own->count, slot_multiple(model))};
        sparse->slot_count += own->count;
    }
    int32_t *in_slots =
        filled_list(&lists, &sparse->routing.tokens_in_slots, sparse->slot_count, -1);
    int32_t *token_indices = filled_list(&lists, &sparse->slot_places, sparse->slot_count, 0);
    for (int32_t t = 0; t < tokens; t++) {
        if (slots[t] < 0) continue;
        slots[t] += (int32_t)experts[choices[t]].slots.first;
        in_slots[slots[t]] = t;
        if (model->rule) token_indices[slots[t]] = pass->side->host_token_indices[t];
    }
    lists_upload(&lists, model->backend);
}

/* ---- The router ---- */

/* In training, returns x times the router's noise, in `room`. With no noise, returns x itself. */
static tensor jittered(const struct pass *pass, int index, tensor room, tensor x) {
    const struct model *model = pass->model;
    const double amplitude = model->params->architecture.router_jitter;
    if (!model->rule || amplitude == 0) return x;
    const uint64_t key =
        noise_key(model, NOISE_OF_ROUTERS, (uint64_t)index * STACK_COUNT + pass->stack->which);
    const struct mask mask = {dropout_at_rate(key, 0), pass->side->sequences.token_indices, 0};
    OP(model->backend, jitter, in_use(pass, room), x, mask, amplitude);
    return in_use(pass, room);
}

/* Its input may be in model->by_slot. */
static struct linear router_of(const struct pass *pass, int index) {
    const tensor normed = in_use(pass, pass->stack->sublayers[index].norm.normed);
    return linear_of(pass->model, sparse_at(pass, index)->router,
                     jittered(pass, index, pass->model->by_slot, normed),
                     pass->side->sequences.token_indices);
}

void experts_route(const struct pass *pass, int index) {
    const struct model *model = pass->model;
    struct sparse *sparse = sparse_at(pass, index);
    const tensor choices = in_use(pass, sparse->choices);
    sparse->routing = (struct routing){.probabilities = in_use(pass, sparse->probabilities),
                                       .lse = in_use(pass, sparse->lse),
                                       .choices = choices.data};
    linear_forward(router_of(pass, index), sparse->routing.probabilities);
    OP(model->backend, route, &sparse->routing);
    OP(model->backend, download, model->host_choices.data, choices.data, tensor_bytes(choices));
    if (!grid_synchronize(model->grid)) memset(model->host_choices.data, 0, tensor_bytes(choices));
    fill_slots(pass, index, model->host_choices.data);
}

/* Each loss is a mean over the stack's sparse layers, and over the batch's rows or tokens. */
static struct routing_grads routing_grads_of(const struct pass *pass, const struct sparse *sparse) {
    const struct model *model = pass->model;
    const struct architecture *a = &model->params->architecture;
    const struct batch *batch = model->rule->batch;
    const int64_t tokens =
        pass->stack->which == STACK_ENCODER ? batch->source_tokens : batch->target_tokens;
    int64_t layers = 0;
    for (int i = 0; i < pass->stack->count; i++) layers += sparse_at(pass, i) != NULL;
    const int64_t parts = layers * grid_size(model->grid, GRID_TP);
    return (struct routing_grads){
        .d_logits = in_use(pass, model->d_routes),
        .losses = in_use(pass, model->router_losses),
        .d_gates = tensor_rows(model->d_gates, 0, sparse->slot_count),
        .rows = sparse->rows,
        .counts = sparse->counts,
        .balance_weight = a->router_aux_loss / (double)(parts * batch->rows),
        .z_weight = a->router_z_loss / (double)(parts * tokens),
        .loss_scale = model->rule->loss_scale,
    };
}

static void route_backward(const struct pass *pass, int index, tensor d_normed) {
    const struct model *model = pass->model;
    const struct sparse *sparse = sparse_at(pass, index);
    const struct routing_grads grads = routing_grads_of(pass, sparse);
    OP(model->backend, route_backward, &grads, &sparse->routing);
    OP(model->backend, sum_columns, tensor_cols(model->rule->totals, TOTAL_ROUTERS, 1),
       grads.losses);
    const struct linear router = router_of(pass, index);
    const tensor d_input = in_use(pass, model->by_slot);
    linear_backward_weight(router, grads.d_logits);
    linear_backward_input(router, d_input, grads.d_logits, false);
    OP(model->backend, add, d_normed, jittered(pass, index, d_input, d_input), (struct mask){0});
}

/* ---- To the slots and back. Picking rows by index is what `embed` does. ---- */

static tensor slots_in_use(const struct sparse *sparse, tensor t) {
    return tensor_rows(t, 0, sparse->slot_count);
}

void experts_dispatch(const struct pass *pass, int index) {
    const struct sparse *sparse = sparse_at(pass, index);
    OP(pass->model->backend, embed, slots_in_use(sparse, sparse->inputs),
       in_use(pass, pass->stack->sublayers[index].norm.normed), sparse->routing.tokens_in_slots, 0);
}

void experts_dispatch_backward(const struct pass *pass, int index, tensor d_normed,
                               tensor d_inputs) {
    OP(pass->model->backend, embed, d_normed, d_inputs, sparse_at(pass, index)->routing.slots, 0);
    route_backward(pass, index, d_normed);
}

void experts_combine(const struct pass *pass, int index, tensor sublayer_out) {
    const struct sparse *sparse = sparse_at(pass, index);
    OP(pass->model->backend, combine, sublayer_out, slots_in_use(sparse, sparse->outputs),
       &sparse->routing);
}

tensor experts_combine_backward(const struct pass *pass, int index, tensor d_sublayer_out) {
    const struct model *model = pass->model;
    const struct sparse *sparse = sparse_at(pass, index);
    const tensor d_outputs = slots_in_use(sparse, model->by_slot);
    OP(model->backend, combine_backward, d_outputs, slots_in_use(sparse, model->d_gates),
       d_sublayer_out, slots_in_use(sparse, sparse->outputs), &sparse->routing);
    return d_outputs;
}
