/* A Feistel network permutes the next power of four; values past `count` are sent through again.
 * Checkpoints rely on this exact function. */
#include "base/permutation.h"

#include "base/random.h"

#include <stddef.h>

/* Each round needs the one before, so several items go through side by side. */
enum { ROUNDS = 8, LANES = 8 };

struct lane {
    struct permuted *item; /* NULL when the lane is free. */
    uint64_t key, left, right, half_mask;
    unsigned half_bits;
};

static struct lane lane_for(struct permuted *item) {
    unsigned half_bits = 2;
    while ((INT64_C(1) << (2 * half_bits)) < item->count) half_bits++;
    const uint64_t half_mask = (UINT64_C(1) << half_bits) - 1, value = (uint64_t)item->index;
    return (struct lane){item,      item->key, value >> half_bits, value & half_mask,
                         half_mask, half_bits};
}

static void run_network(struct lane *lanes) {
    for (uint64_t round = 0; round < ROUNDS; round++)
        for (struct lane *lane = lanes; lane < lanes + LANES; lane++) {
            const uint64_t mixed = random_bits(lane->key, lane->right * ROUNDS + round);
            const uint64_t next = (lane->left + mixed) & lane->half_mask;
            lane->left = lane->right;
            lane->right = next;
        }
}

void permute_all(struct permuted *items, int64_t item_count) {
    struct lane lanes[LANES] = {0};
    for (int64_t begun = 0, done = 0; done < item_count;) {
        for (struct lane *lane = lanes; lane < lanes + LANES; lane++)
            if (!lane->item && begun < item_count) *lane = lane_for(&items[begun++]);
        run_network(lanes);
        for (struct lane *lane = lanes; lane < lanes + LANES; lane++) {
            const int64_t value = (int64_t)(lane->left << lane->half_bits | lane->right);
            if (!lane->item || value >= lane->item->count) continue;
            lane->item->index = value;
            lane->item = NULL;
            done++;
        }
    }
}
