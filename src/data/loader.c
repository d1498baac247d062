#include "data/loader.h"

static void deal_next(struct loader *loader) {
    const int64_t count = order_pick_batch(loader->order, &loader->after_dealt);
    loader->own = batcher_deal(loader->batcher, loader->order->rows, count);
    order_read_ahead(loader->order, loader->own);
}

struct loader loader_start(struct order *order, struct batcher *batcher, struct cursor cursor) {
    struct loader loader = {order, batcher, cursor, .after_dealt = cursor};
    deal_next(&loader);
    return loader;
}

const struct batch *loader_next(struct loader *loader) {
    order_make_rows(loader->order, loader->own);
    const struct batch *batch = batcher_pack(loader->batcher, loader->order->rows);
    loader->cursor = loader->after_dealt;
    deal_next(loader);
    return batch;
}
