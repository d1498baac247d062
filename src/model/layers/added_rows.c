/* added_rows.c: under LoRA the embedding and the head are frozen, so the rows of added tokens learn
 * through an addend. Every TP rank has the whole addend, and uses the rows of its own vocabulary.
 */
#include "model/layers/added_rows.h"

/* The added tokens that this rank holds. */
struct share {
    struct weight *addend; /* NULL if there are none. */
    int32_t first_id;
    int64_t count, row, column; /* Where they start in the addend, and in this rank's logits. */
};

static struct share share_of(const struct pass *pass, const struct weight *table) {
    const struct range added = pass->params->added_tokens, vocab = pass->params->vocab;
    const int64_t first = max_of(added.first, vocab.first);
    const int64_t count = min_of(added.first + added.count, vocab.first + vocab.count) - first;
    return (struct share){count > 0 ? table->params->added_rows : NULL, (int32_t)first, count,
                          first - added.first, first - vocab.first};
}

static tensor value_of(struct share share) {
    return tensor_rows(share.addend->value, share.row, share.count);
}

static tensor grad_of(const struct pass *pass, struct share share) {
    return tensor_rows(dp_grad(pass->params, share.addend), share.row, share.count);
}

void added_rows_embed(struct pass *pass, const struct weight *table, tensor out) {
    if (!table->params->added_rows) return;
    const size_t used = pass->scratch->arena.used;
    const tensor rows = take_like(pass->scratch, out); /* On every rank, for the plan's sake. */
    pass->scratch->arena.used = used;
    const struct share share = share_of(pass, table);
    if (!share.addend) return;
    OP(pass->backend, embed, rows, value_of(share), pass->side->ids, share.first_id);
    OP(pass->backend, add, out, rows, (struct mask){0});
}

void added_rows_embed_backward(struct pass *pass, const struct weight *table, tensor d_out) {
    const struct share share = share_of(pass, table);
    if (!share.addend || !share.addend->trains) return;
    OP(pass->backend, embed_backward, grad_of(pass, share), d_out, pass->side->ids,
       pass->side->order, share.first_id);
}

void added_rows_logits(struct pass *pass, struct linear head, tensor logits) {
    const struct share share = share_of(pass, head.weight);
    if (!share.addend) return;
    matmul(pass,
           (struct matmul){tensor_cols(logits, share.column, share.count), head.x, value_of(share),
                           .transpose_b = true, .accumulate = true, .alpha = head.factor});
}

void added_rows_logits_backward(struct pass *pass, struct linear head, tensor d_x,
                                tensor d_logits) {
    const struct share share = share_of(pass, head.weight);
    if (!share.addend) return;
    const tensor d_own = tensor_cols(d_logits, share.column, share.count);
    if (!tensor_is_empty(d_x))
        matmul(pass, (struct matmul){d_x, d_own, value_of(share), .accumulate = true,
                                     .alpha = head.factor});
    if (share.addend->trains)
        matmul(pass, (struct matmul){grad_of(pass, share), d_own, head.x, .transpose_a = true,
                                     .accumulate = true, .alpha = head.factor});
}
