#include "model/layers/tensor_parallel.h"

static int64_t owners(const struct pass *pass) {
    return pass->is_sequence_parallel ? grid_size(pass->grid, GRID_TP) : 1;
}

/* The runs ignore where rows end, and the last ones are shorter or empty. */
static struct range own_tokens(const struct pass *pass) {
    const int64_t tokens = pass_tokens(pass), each = divide_up(tokens, owners(pass));
    const int64_t first =
        pass->is_sequence_parallel ? min_of(each * grid_rank(pass->grid, GRID_TP), tokens) : 0;
    return (struct range){first, min_of(each, tokens - first)};
}

static tensor padded(const struct pass *pass, tensor whole) {
    whole.rows = round_up(whole.rows, owners(pass));
    return whole;
}

tensor tp_take(const struct pass *pass, struct workspace *workspace, enum dtype type) {
    const int64_t tokens = pass_tokens(pass);
    return tensor_rows(take(workspace, type, round_up(tokens, owners(pass)), pass->width), 0,
                       tokens);
}

tensor tp_own_rows(const struct pass *pass, tensor whole) {
    const struct range own = own_tokens(pass);
    return tensor_rows(whole, own.first, own.count);
}

struct mask tp_own_mask(const struct pass *pass, const struct layer *layer,
                        enum dropout_site where) {
    struct mask mask = dropout_mask(pass, layer, where);
    mask.token_indices = indices_from(mask.token_indices, own_tokens(pass).first);
    return mask;
}

void tp_start_reduce(const struct pass *pass, tensor whole) {
    if (pass->is_sequence_parallel)
        grid_start_reduce_scatter(pass->grid, GRID_TP, padded(pass, whole));
    else
        grid_start_all_reduce(pass->grid, GRID_TP, whole);
}

void tp_wait_reduce(const struct pass *pass) { grid_wait_collectives(pass->grid, GRID_TP); }

void tp_reduce(const struct pass *pass, tensor whole) {
    tp_start_reduce(pass, whole);
    tp_wait_reduce(pass);
}

void tp_start_gather(const struct pass *pass, tensor whole) {
    if (pass->is_sequence_parallel) grid_start_all_gather(pass->grid, GRID_TP, padded(pass, whole));
}

void tp_wait_gather(const struct pass *pass) {
    if (pass->is_sequence_parallel) grid_wait_collectives(pass->grid, GRID_TP);
}

void tp_gather(const struct pass *pass, tensor whole) {
    tp_start_gather(pass, whole);
    tp_wait_gather(pass);
}
