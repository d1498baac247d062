#include "data/batch/vectors.h"

int64_t vector_lists_size(const struct batch_plan *plan) {
    if (plan->is_contrastive) return plan->rows * (3 * (2 + (int64_t)plan->further_targets) + 1);
    return plan->pools ? 2 * plan->rows : 0;
}

/* Returns where the next sequence's range goes. */
static int32_t *add_range(int32_t *range, const struct side *side, int32_t sequence, int32_t first,
                          int32_t last) {
    const int32_t *offsets = side->sequences.host_offsets + sequence;
    *range++ = first;
    *range++ = (int32_t)max_of(0, offsets[1] - offsets[0] - first - last);
    return range;
}

static void list_pooled(struct index_lists *lists, struct micro_batch *micro,
                        const struct example *rows) {
    int32_t *range = index_lists_add(lists, &micro->source.pooled, 2 * (int64_t)micro->row_count);
    for (int32_t i = 0; i < micro->row_count; i++) {
        const struct example row = rows[micro->batch_rows[i]];
        range = add_range(range, &micro->source, i, row.unpooled.first, row.unpooled.last);
    }
}

/* A side that has `each` texts for every row, whose vectors start at `first_place`. */
static void list_texts(struct index_lists *lists, struct side *side,
                       const struct micro_batch *micro, int32_t each, int32_t first_place,
                       int32_t prompt) {
    const int32_t count = micro->row_count * each;
    int32_t *range = index_lists_add(lists, &side->pooled, 2 * (int64_t)count);
    int32_t *places = index_lists_add(lists, &side->places, count);
    for (int32_t i = 0; i < count; i++) {
        range = add_range(range, side, i, prompt, 0);
        places[i] = first_place + micro->batch_rows[i / each] * each + i % each;
    }
}

void vector_lists_add(struct index_lists *lists, struct batch *batch, const struct batch_plan *plan,
                      const struct example *rows) {
    struct micro_batch *end = batch->micros + batch->micro_count;
    if (!plan->is_contrastive) {
        for (struct micro_batch *m = batch->micros; m < end; m++) list_pooled(lists, m, rows);
        return;
    }
    const int32_t documents = 1 + plan->further_targets;
    for (struct micro_batch *m = batch->micros; m < end; m++) {
        list_texts(lists, &m->source, m, 1, 0, plan->unpooled.source);
        list_texts(lists, &m->target, m, documents, (int32_t)batch->rows, plan->unpooled.target);
    }
    int32_t *own = index_lists_add(lists, &batch->own_documents, batch->rows);
    for (int32_t row = 0; row < batch->rows; row++) own[row] = row * documents;
}
