/* branch.c: a sublayer's branch, out(mix(in(normed))), along each of its paths. */
#include "model/layers.h"

/* A path in one pass: its two products, and its rows of the sublayer's activations. */
struct way {
    struct linear in, out;
    struct range rows;
};

static tensor rows_of(const struct way *way, tensor t) {
    return tensor_rows(t, way->rows.first, way->rows.count);
}

static struct way way_along(const struct pass *pass, const struct sublayer *sublayer, int number) {
    const struct path *path = &sublayer->paths[number];
    const struct sparse *sparse = sublayer->sparse;
    const struct sequences *tokens = &pass->side->sequences;
    const tensor input = sparse ? sparse->inputs : sublayer->norm.normed;
    const int32_t *token_indices =
        sparse ? sparse->slot_places + path->slots.first : tokens->token_indices;
    struct way way = {.rows = sparse ? path->slots : (struct range){0, tokens->tokens}};
    way.in = linear_of(pass->model, path->in, rows_of(&way, input), token_indices);
    way.out = linear_of(pass->model, path->out, rows_of(&way, sublayer->mixed), token_indices);
    way.in.y_shrink = way.out.x_shrink = sublayer->scale_exponent;
    return way;
}

static void go_out(const struct pass *pass, const struct sublayer *sublayer, tensor outputs) {
    for (int i = 0; i < sublayer->path_count; i++) {
        const struct way way = way_along(pass, sublayer, i);
        linear_forward(way.out, rows_of(&way, outputs));
    }
}

/* The gates' gradients read the experts' outputs, but nothing reads a dense branch. */
void branch_interior(const struct pass *pass, int index) {
    const struct sublayer *sublayer = &pass->stack->sublayers[index];
    if (sublayer->sparse) experts_dispatch(pass, index);
    for (int i = 0; i < sublayer->path_count; i++) {
        const struct way way = way_along(pass, sublayer, i);
        linear_forward(way.in, rows_of(&way, sublayer->projected));
    }
    mix_forward(pass, index);
    if (sublayer->sparse) go_out(pass, sublayer, sublayer->sparse->outputs);
}

void branch_forward(const struct pass *pass, int index, tensor sublayer_out) {
    const struct sublayer *sublayer = &pass->stack->sublayers[index];
    if (sublayer->sparse) experts_route(pass, index);
    branch_interior(pass, index);
    if (sublayer->sparse)
        experts_combine(pass, index, sublayer_out);
    else
        go_out(pass, sublayer, sublayer_out);
}

void branch_backward(const struct pass *pass, int index, tensor d_sublayer_out) {
    const struct model *model = pass->model;
    const struct sublayer *sublayer = &pass->stack->sublayers[index];
    /* The gradient of the paths' outputs, and then that of their inputs. */
    const tensor d_ends =
        sublayer->sparse ? experts_combine_backward(pass, index, d_sublayer_out) : d_sublayer_out;
    const tensor d_mixed =
        shaped_like(model->d_mixed, tensor_rows(sublayer->mixed, 0, d_ends.rows));
    for (int i = 0; i < sublayer->path_count; i++) {
        const struct way way = way_along(pass, sublayer, i);
        linear_backward_weight(way.out, rows_of(&way, d_ends));
        linear_backward_input(way.out, rows_of(&way, d_mixed), rows_of(&way, d_ends), false);
    }
    const tensor d_projected = mix_backward(pass, index, d_mixed);
    if (sublayer->needs_normed_grad) {
        for (int i = 0; i < sublayer->path_count; i++) {
            const struct way way = way_along(pass, sublayer, i);
            linear_backward_input(way.in, rows_of(&way, d_ends), rows_of(&way, d_projected), false);
        }
        if (sublayer->sparse) experts_dispatch_backward(pass, index, d_sublayer_out, d_ends);
        grid_start_all_reduce(model->grid, GRID_TP, d_sublayer_out);
    }
    for (int i = 0; i < sublayer->path_count; i++) { /* Last, to overlap the sum. */
        const struct way way = way_along(pass, sublayer, i);
        linear_backward_weight(way.in, rows_of(&way, d_projected));
    }
}
