#include "backend/cards.h"

#include <strings.h>

/* From NCCL's own model, in its src/graph/tuning.cc. */
#define NVLINK                                                                        \
    {                                                                                 \
        {3.6e-6, 0.85e-6, 2.7e-6}, {10e-6, 1.9e-6, 4e-6}, {8.4e-6, 3.4e-6, 9.6e-6}, { \
            4.4e-6, 1.2e-6, 8.5e-6                                                    \
        }                                                                             \
    }
#define PCIE                                                                             \
    {                                                                                    \
        [RING_LL] = {3.6e-6, 1.8e-6, 2.7e-6}, [RING_SIMPLE] = { 8.4e-6, 5.7e-6, 9.6e-6 } \
    }
#define MIB(count) (INT64_C(count) << 20)

enum { H100, A100, A100_80GB, L4, T4, CARD_COUNT };

/* Only the H100's rates were measured, and those on one card. */
// clang-format off
static const struct card cards[CARD_COUNT] = {
    /*                             memory      bf16   fp8      16-bit  tf32    fp32   attention memory  host   peer */
    {"h100",      "H100",          MIB(80896), true,  1180e12, 735e12, 368e12, 50e12, 298e12, 3020e9, 44e9,  370e9, NVLINK},
    {"a100",      "A100 of 40 GB", MIB(39936), true,  0,       232e12, 116e12, 15e12, 150e12, 1400e9, 22e9,  235e9, NVLINK},
    {"a100-80gb", "A100 of 80 GB", MIB(80896), true,  0,       232e12, 116e12, 15e12, 150e12, 1835e9, 22e9,  235e9, NVLINK},
    {"l4",        "L4",            MIB(22016), true,  72e12,   45e12,  22e12,  15e12, 19e12,  225e9,  22e9,  14e9,  PCIE},
    {"t4",        "T4",            MIB(14848), false, 0,       24e12,  0,      4e12,  10e12,  240e9,  11e9,  7e9,   PCIE},
};
// clang-format on

const struct card *card_named(const char *name) {
    for (const struct card *card = cards; card < cards + CARD_COUNT; card++)
        if (strcasecmp(card->name, name) == 0) return card;
    return NULL;
}

void cards_list(struct buffer *text) {
    for (int i = 0; i < CARD_COUNT; i++) buffer_printf(text, "%s%s", i ? ", " : "", cards[i].name);
}

/* Cards of capability 86 to 89, and from 110 on, have no NVLink. */
const struct card *card_like(int capability, int64_t memory) {
    if (capability < 80) return &cards[T4];
    if (capability == 80) return &cards[memory < cards[A100_80GB].memory ? A100 : A100_80GB];
    return &cards[capability >= 90 && capability < 110 ? H100 : L4];
}
