#include "model/fp16.h"

#include <math.h>
#include <string.h>

enum { EXPONENT_STEP = 3, MOST_STEPS = 9 }; /* So that one digit records them. */
enum { FIRST_LOSS_SCALE = 1 << 16, MOST_LOSS_SCALE = 1 << 30, UPDATES_BETWEEN_RAISES = 500 };

struct fp16_scales fp16_scales_for(const struct backend *backend) {
    const bool is_on = backend->compute == DTYPE_F16;
    return (struct fp16_scales){is_on, .loss_scale = is_on ? FIRST_LOSS_SCALE : 1};
}

void fp16_store(const struct fp16_scales *scales, const struct architecture *a, double *loss_scale,
                char digits[FP16_MOST_BLOCKS + 1]) {
    if (!scales->is_on) return;
    *loss_scale = scales->loss_scale;
    const size_t blocks = (size_t)a->encoder_layers + (size_t)a->decoder_layers;
    memset(digits, 0, FP16_MOST_BLOCKS + 1);
    for (size_t i = 0; i < blocks; i++) digits[i] = (char)('0' + scales->steps[i]);
    if (strspn(digits, "0") == blocks) memset(digits, 0, blocks);
}

void fp16_restore(struct fp16_scales *scales, double loss_scale, const char *digits) {
    if (!scales->is_on) return;
    if (loss_scale >= 1) scales->loss_scale = loss_scale;
    const size_t count = strspn(digits, "0123456789");
    for (size_t i = 0; i < FP16_MOST_BLOCKS; i++)
        scales->steps[i] = i < count ? (uint8_t)(digits[i] - '0') : 0;
}

bool fp16_lower_loss_scale(struct fp16_scales *scales) {
    if (scales->loss_scale <= 1) return false;
    scales->loss_scale /= 2;
    return true;
}

void fp16_raise_loss_scale(struct fp16_scales *scales, int64_t number) {
    if (scales->is_on && number % UPDATES_BETWEEN_RAISES == 0)
        scales->loss_scale = fmin(2 * scales->loss_scale, MOST_LOSS_SCALE);
}

enum dtype fp16_output_type(const struct backend *backend) {
    return backend->compute == DTYPE_F16 ? backend->accum : backend->compute;
}

static int block_of(const struct pass *pass, const struct layer *layer) {
    const bool follows_encoder = layer->spec->stack == STACK_DECODER;
    return layer->spec->block + (follows_encoder ? pass->params->architecture.encoder_layers : 0);
}

tensor fp16_begin_forward(const struct fp16_scales *scales, struct pass *pass, struct layer *layers,
                          int count) {
    if (!scales->is_on) return (tensor){0};
    const tensor flags = take(pass->saved, pass->backend->accum, 1, count);
    OP(pass->backend, zero, flags);
    for (int i = 0; i < count; i++) {
        layers[i].scale_exponent = EXPONENT_STEP * scales->steps[block_of(pass, &layers[i])];
        layers[i].overflowed = tensor_cols(flags, i, 1);
    }
    return flags;
}

/* The layers after one that overflows see NaN, not infinity, so only the first is scaled down. */
bool fp16_repeats_forward(struct fp16_scales *scales, struct pass *pass, const struct layer *layers,
                          tensor flags) {
    if (!scales->is_on) return false;
    grid_all_reduce(pass->grid, GRID_TP, flags);
    if (pass->training || dp_is_fully_sharded(pass->params))
        grid_all_reduce(pass->grid, GRID_DP, flags);
    const tensor host = take_like(pass->pinned, flags);
    pass->pinned->arena.used = 0;
    OP(pass->backend, download, host.data, flags.data, tensor_bytes(flags));
    if (!grid_synchronize(pass->grid) || pass_is_dry_run(pass)) return false;
    for (int i = 0; i < flags.cols; i++) {
        uint8_t *steps = &scales->steps[block_of(pass, &layers[i])];
        if (tensor_get(host, 0, i) == 0) continue;
        if (*steps == MOST_STEPS) return false;
        ++*steps;
        return true;
    }
    return false;
}
