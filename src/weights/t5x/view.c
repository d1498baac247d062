/* view.c: finds a parameter among a T5X checkpoint's arrays. */
#include "weights/t5x/parts.h"

#include "base/memory.h"

#include <stdio.h>
#include <string.h>

static const struct {
    const char *module, *norm;
} sublayers[STACK_COUNT][3] = {
    {{"attention", "pre_attention_layer_norm"}, {"mlp", "pre_mlp_layer_norm"}},
    {{"self_attention", "pre_self_attention_layer_norm"},
     {"encoder_decoder_attention", "pre_cross_attention_layer_norm"},
     {"mlp", "pre_mlp_layer_norm"}},
};

/* The modules that T5X calls otherwise. */
static const char *const renamed[][2] = {{"q", "query"},
                                         {"k", "key"},
                                         {"v", "value"},
                                         {"o", "out"},
                                         {"classifier", "router/router_weights/w"}};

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
        snprintf(name, sizeof name, "%s/%s/%s", t5x_stack_name(stack), t5x_stack_name(stack), leaf);
    else
        snprintf(name, sizeof name, "%s/layers_%d/%s", t5x_stack_name(stack), layer, leaf);
    struct view view = t5x_array(t5x, name);
    if (t5x->is_scanned) choose(&view, 1, layer);
    merge_heads(&view);
    return view;
}

struct view t5x_bias(struct t5x *t5x, enum stack stack, int layer) {
    if (t5x->biases_layers) return t5x_in_layer(t5x, stack, layer, T5X_BIAS);
    char name[T5X_NAME_BYTES];
    snprintf(name, sizeof name, "%s/%s", t5x_stack_name(stack), T5X_BIAS);
    return t5x_array(t5x, name);
}

/* `suffix` is the end of a parameter's name, such as "SelfAttention.q.weight". */
static struct view sublayer_view(struct t5x *t5x, enum stack stack, int layer, int place,
                                 const char *suffix) {
    char leaf[T5X_NAME_BYTES / 2], module[24] = "";
    if (strcmp(suffix, "layer_norm.weight") == 0) {
        snprintf(leaf, sizeof leaf, "%s/scale", sublayers[stack][place].norm);
        return t5x_in_layer(t5x, stack, layer, leaf);
    }
    if (strstr(suffix, "relative_attention_bias")) return t5x_bias(t5x, stack, layer);
    int expert = -1;
    sscanf(suffix, "mlp.experts.expert_%d", &expert);
    sscanf(memrchr(suffix, '.', strlen(suffix) - strlen(".weight")), ".%23[^.]", module);
    const char *theirs = module;
    for (size_t i = 0; i < COUNT_OF(renamed); i++)
        if (strcmp(module, renamed[i][0]) == 0) theirs = renamed[i][1];
    snprintf(leaf, sizeof leaf, "%s/%s%s/kernel", sublayers[stack][place].module,
             expert < 0 ? "" : "expert/", theirs);
    struct view view = t5x_in_layer(t5x, stack, layer, leaf);
    if (expert >= 0) choose(&view, 0, expert);
    return view;
}

struct view t5x_param(struct t5x *t5x, const char *name) {
    if (strcmp(name, "lm_head.weight") == 0 && tensor_file_find(t5x->file.arrays, T5X_HEAD))
        return t5x_array(t5x, T5X_HEAD);
    const enum stack stack = string_starts_with(name, "decoder.") ? STACK_DECODER : STACK_ENCODER;
    int layer, place, length;
    if (sscanf(name, "%*[a-z].block.%d.layer.%d.%n", &layer, &place, &length) == 2)
        return sublayer_view(t5x, stack, layer, place, name + length);
    if (!strstr(name, "final_layer_norm")) return t5x_array(t5x, T5X_EMBEDDING);
    return t5x_array(t5x, stack == STACK_ENCODER ? "encoder/encoder_norm/scale"
                                                 : "decoder/decoder_norm/scale");
}

status t5x_require(const struct t5x *t5x, const struct view *view) {
    if (view->is_present) return OK;
    return fail(STATUS_BAD_INPUT, "%s: the array %s is missing or too small. Is this a whole T5?",
                t5x->path, view->name);
}
