/* head_products.h: one matmul for each head, with packed fp32 weights. A head's rows of them are
 * whole panels. As in panels.h, a row of the result depends on no other row. */
#pragma once
#include "backend/cpu/vector/matmul.h"

struct heads_job {
    const struct matmul *op;
    int32_t heads;
    struct panel_job product; /* Of the first head, with transpose_b. */
};

static void multiply_heads_by_rows(const void *context, struct part part) {
    const struct heads_job *job = context;
    struct panel_job product = job->product;
    for (int64_t head = part.first; head < part.end; head++) {
        product.op = matmul_of_head(job->op, job->heads, head);
        *group_held_by(&product, part.thread) = -1;
        multiply_panels(
            &product, (struct part){.end = product.groups * product.panels, .thread = part.thread});
    }
}

/* A panel is the plain transpose of its rows, so each block of it is multiplied as that. */
static void multiply_heads_by_columns(const void *context, struct part part) {
    const struct heads_job *job = context;
    const int64_t blocks = divide_up(job->op->b.cols, BLOCK_WORDS);
    for (int64_t item = part.first; item < part.end; item++) {
        const struct matmul head = matmul_of_head(job->op, job->heads, item / blocks);
        const struct column_block block = column_block(head.b, item % blocks);
        for (int64_t row = 0; row < head.b.rows; row += PANEL_ROWS) {
            const struct matmul p = {tensor_cols(head.c, block.first, block.count),
                                     tensor_cols(head.a, row, PANEL_ROWS),
                                     tensor_of(packed_row(head.b, row) + block.offset, DTYPE_F32,
                                               block.count, PANEL_ROWS),
                                     .accumulate = head.accumulate || row > 0, .alpha = head.alpha};
            multiply_few_rows(&p, (struct part){.end = divide_up(block.count, WEIGHT_ROWS)});
        }
    }
}

static void multiply_heads(struct backend *backend, const struct matmul *p, int32_t heads) {
    if (tensor_is_empty(p->c)) return;
    if (!dtype_is_panels(p->b.type)) {
        reference_multiply_heads(backend, p, heads);
        return;
    }
    const struct matmul first = matmul_of_head(p, heads, 0);
    REQUIRE(p->b.type == DTYPE_F32_PANELS && first.b.rows % PANEL_ROWS == 0);
    struct heads_job job = {p, .heads = heads};
    if (p->transpose_b) {
        job.product = begin_panel_job(backend, &first);
        cpu_split_guided(backend, heads, tensor_count(first.b), multiply_heads_by_rows, &job);
    } else {
        cpu_split_guided(backend, heads * divide_up(p->b.cols, BLOCK_WORDS),
                         first.b.rows * BLOCK_WORDS, multiply_heads_by_columns, &job);
    }
}
