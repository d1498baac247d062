/* view.c: finds a parameter among a T5X checkpoint's arrays. */
#include "weights/t5x/parts.h"

#include <stdio.h>
#include <string.h>

/* T5X's names for a sublayer's module and norm. The encoder's attention has shorter ones. */
static const struct sublayer_names {
    const char *module, *norm;
} encoder_attention = {"attention", "pre_attention_layer_norm"},
  sublayers[] = {
      [LAYER_SELF_ATTENTION] = {"self_attention", "pre_self_attention_layer_norm"},
      [LAYER_CROSS_ATTENTION] = {"encoder_decoder_attention", "pre_cross_attention_layer_norm"},
      [LAYER_FFN] = {"mlp", "pre_mlp_layer_norm"},
      [LAYER_MOE] = {"mlp", "pre_mlp_layer_norm"},
};

static const char *const kernels[PART_COUNT] = {
    [PART_Q] = "query", [PART_K] = "key",  [PART_V] = "value",
    [PART_O] = "out",   [PART_IN] = "wi",  [PART_GATE] = "wi_0",
    [PART_UP] = "wi_1", [PART_OUT] = "wo", [PART_ROUTER] = "router/router_weights/w"};

struct view t5x_array(struct t5x *t5x, const char *name) {
    struct view view = {0};
    snprintf(view.name, sizeof view.name, "%s", name);
    const struct stored_tensor *stored = tensor_file_find(t5x->file.arrays, name);
    if (!stored) return view;
    t5x->is_used[stored - t5x->file.arrays->tensors] = view.is_present = true;
    view.stored = *stored;
    return view;
}

static void remove_axis(struct stored_tensor *stored, int axis) {
    stored->dimensions--;
    for (int i = axis; i < stored->dimensions; i++) {
        stored->shape[i] = stored->shape[i + 1];
        stored->strides[i] = stored->strides[i + 1];
    }
}

static void choose(struct view *view, int axis, int64_t index) {
    struct stored_tensor *stored = &view->stored;
    view->is_present &= axis < stored->dimensions && index < stored->shape[axis];
    if (!view->is_present) return;
    stored->offset += index * stored->strides[axis] * (int64_t)dtype_size(stored->type);
    remove_axis(stored, axis);
}

/* Some models give attention's kernels an axis for the heads: [d, heads, k] and [heads, k, d]. */
static void merge_heads(struct view *view) {
    struct stored_tensor *stored = &view->stored;
    if (stored->dimensions != 3 || !strstr(view->name, "attention/")) return;
    const int axis = string_ends_with(view->name, "/out/kernel") ? 0 : 1;
    if (axis == 0) {
        view->group_rows = stored->shape[1];
        view->gap = (stored->strides[0] - stored->shape[1] * stored->strides[1]) *
                    (int64_t)dtype_size(stored->type);
    }
    stored->shape[axis + 1] *= stored->shape[axis];
    remove_axis(stored, axis);
}

struct view t5x_in_layer(struct t5x *t5x, enum stack stack, int layer, const char *leaf) {
    char name[T5X_NAME_BYTES];
    if (t5x->is_scanned)
        snprintf(name, sizeof name, "%s/%s/%s", stack_name(stack), stack_name(stack), leaf);
    else
        snprintf(name, sizeof name, "%s/layers_%d/%s", stack_name(stack), layer, leaf);
    struct view view = t5x_array(t5x, name);
    if (t5x->is_scanned) choose(&view, 1, layer);
    merge_heads(&view);
    return view;
}

struct view t5x_bias(struct t5x *t5x, enum stack stack, int layer) {
    if (t5x->biases_layers) return t5x_in_layer(t5x, stack, layer, T5X_BIAS);
    char name[T5X_NAME_BYTES];
    snprintf(name, sizeof name, "%s/%s", stack_name(stack), T5X_BIAS);
    return t5x_array(t5x, name);
}

static struct view sublayer_view(struct t5x *t5x, const struct param *param) {
    const struct layer_spec *layer = param->layer;
    if (param->part == PART_POSITION_BIAS) return t5x_bias(t5x, layer->stack, layer->block);
    if (param->part == PART_GLOBAL_BIAS) return t5x_array(t5x, T5X_GLOBAL_BIAS);
    if (param->part == PART_GLOBAL_NORM)
        return t5x_in_layer(t5x, layer->stack, layer->block, "attention/T5LayerNorm_0/scale");
    const bool is_short = layer->kind == LAYER_SELF_ATTENTION && layer->stack == STACK_ENCODER;
    const struct sublayer_names names = is_short ? encoder_attention : sublayers[layer->kind];
    char leaf[T5X_NAME_BYTES / 2];
    if (param->part == PART_NORM)
        snprintf(leaf, sizeof leaf, "%s/scale", names.norm);
    else
        snprintf(leaf, sizeof leaf, "%s/%s%s/kernel", names.module,
                 param->expert == NO_EXPERT ? "" : "expert/", kernels[param->part]);
    struct view view = t5x_in_layer(t5x, layer->stack, layer->block, leaf);
    if (param->expert != NO_EXPERT) choose(&view, 0, param->expert);
    return view;
}

struct view t5x_param(struct t5x *t5x, const struct param *param) {
    const struct layer_spec *layer = param->layer;
    if (layer_is_sublayer(layer)) return sublayer_view(t5x, param);
    if (layer->kind == LAYER_FINAL_NORM)
        return t5x_array(t5x, layer->stack == STACK_ENCODER ? "encoder/encoder_norm/scale"
                                                            : "decoder/decoder_norm/scale");
    const bool is_head =
        layer->kind == LAYER_LM_HEAD && tensor_file_find(t5x->file.arrays, T5X_HEAD);
    return t5x_array(t5x, is_head ? T5X_HEAD : T5X_EMBEDDING);
}

status t5x_require(const struct t5x *t5x, const struct view *view) {
    if (view->is_present) return OK;
    return fail(STATUS_BAD_INPUT, "%s: the array %s is missing or too small. Is this a whole T5?",
                t5x->path, view->name);
}
