/* fp16.h: all that keeps a run within fp16's range. In other precisions, these change nothing.
 *
 * A sublayer's output has the accumulation type, since T5's residual passes 65504. A feed-forward
 * stores its hidden vector divided by a power of two, and the loss is multiplied by another. After
 * an overflow, the scale concerned changes and the work is repeated. */
#pragma once
#include "model/layers/layer.h"

enum { FP16_MOST_BLOCKS = 2 * 1024 };

/* Copy it to undo the changes of work that is dropped. */
struct fp16_scales {
    bool is_on;
    double loss_scale;
    uint8_t steps[FP16_MOST_BLOCKS]; /* How often each block has overflowed, encoder first. */
};

struct fp16_scales fp16_scales_for(const struct backend *backend);
/* To and from a checkpoint's attributes: the loss scale, and a digit for each block, or no text
 * when all are 0. A run in another precision leaves the attributes as they are. */
void fp16_store(const struct fp16_scales *scales, const struct architecture *a, double *loss_scale,
                char digits[FP16_MOST_BLOCKS + 1]);
void fp16_restore(struct fp16_scales *scales, double loss_scale, const char *digits);

/* After a gradient that is not finite; true if the batch is worth repeating. */
bool fp16_lower_loss_scale(struct fp16_scales *scales);
/* After update `number`, from 1. */
void fp16_raise_loss_scale(struct fp16_scales *scales, int64_t number);

enum dtype fp16_output_type(const struct backend *backend);
/* Gives each of a stack's sublayers its scale and a cleared flag for an overflow. Returns the
 * flags. */
tensor fp16_begin_forward(const struct fp16_scales *scales, struct pass *pass, struct layer *layers,
                          int count);
/* Waits for the device. True if a sublayer has overflowed, so the pass must be repeated. */
bool fp16_repeats_forward(struct fp16_scales *scales, struct pass *pass, const struct layer *layers,
                          tensor flags);
