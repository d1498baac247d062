/* Finds each parameter among a T5X checkpoint's arrays, and the architecture from their shapes. */
#include "store/t5x.h"

#include "base/log.h"
#include "base/memory.h"
#include "format/flax_file.h"
#include "param/config.h"
#include "store/sparse_layers.h"
#include "store/t5x_find.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_BYTES = 128, UL2_HEAD_SIZE = 256 };

static const char *const stack_names[STACK_COUNT] = {"encoder", "decoder"};
static const char embedding_name[] = "token_embedder/embedding";
static const char head_name[] = "decoder/logits_dense/kernel";
static const char bias_name[] = "relpos_bias/rel_embedding";
static const char router_name[] = "mlp/router/router_weights/w/kernel";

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

struct t5x {
    struct weights base;
    char *path;
    struct flax_file file;
    bool *is_used;      /* For each array. */
    bool is_scanned;    /* One array holds a parameter of all of a stack's layers, along axis 1. */
    bool biases_layers; /* Each has a position bias of its own. */
    bool may_lack_last_norm;
};

/* ---- Views ---- */

/* Part of an array, as T5X shapes it: a kernel is [inputs, outputs]. */
struct view {
    char name[NAME_BYTES];
    bool is_present;
    struct stored_tensor stored;
    /* Unless this is 0, the rows come in groups of so many, with a gap of bytes after each. */
    int64_t group_rows, gap;
};

static struct view view_of(struct t5x *t5x, const char *name) {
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

static struct view layer_view(struct t5x *t5x, enum stack stack, int layer, const char *leaf) {
    char name[NAME_BYTES];
    if (t5x->is_scanned)
        snprintf(name, sizeof name, "%s/%s/%s", stack_names[stack], stack_names[stack], leaf);
    else
        snprintf(name, sizeof name, "%s/layers_%d/%s", stack_names[stack], layer, leaf);
    struct view view = view_of(t5x, name);
    if (t5x->is_scanned) choose(&view, 1, layer);
    merge_heads(&view);
    return view;
}

static struct view bias_view(struct t5x *t5x, enum stack stack, int layer) {
    if (t5x->biases_layers) return layer_view(t5x, stack, layer, bias_name);
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%s/%s", stack_names[stack], bias_name);
    return view_of(t5x, name);
}

/* `path` is the end of a parameter's name, such as "SelfAttention.q.weight". */
static struct view sublayer_view(struct t5x *t5x, enum stack stack, int layer, int place,
                                 const char *path) {
    char leaf[NAME_BYTES / 2], module[24] = "";
    if (strcmp(path, "layer_norm.weight") == 0) {
        snprintf(leaf, sizeof leaf, "%s/scale", sublayers[stack][place].norm);
        return layer_view(t5x, stack, layer, leaf);
    }
    if (strstr(path, "relative_attention_bias")) return bias_view(t5x, stack, layer);
    int expert = -1;
    sscanf(path, "mlp.experts.expert_%d", &expert);
    sscanf(memrchr(path, '.', strlen(path) - strlen(".weight")), ".%23[^.]", module);
    const char *theirs = module;
    for (size_t i = 0; i < COUNT_OF(renamed); i++)
        if (strcmp(module, renamed[i][0]) == 0) theirs = renamed[i][1];
    snprintf(leaf, sizeof leaf, "%s/%s%s/kernel", sublayers[stack][place].module,
             expert < 0 ? "" : "expert/", theirs);
    struct view view = layer_view(t5x, stack, layer, leaf);
    if (expert >= 0) choose(&view, 0, expert);
    return view;
}

static struct view param_view(struct t5x *t5x, const char *name) {
    if (strcmp(name, "lm_head.weight") == 0 && tensor_file_find(t5x->file.arrays, head_name))
        return view_of(t5x, head_name);
    const enum stack stack = string_starts_with(name, "decoder.") ? STACK_DECODER : STACK_ENCODER;
    int layer, place, length;
    if (sscanf(name, "%*[a-z].block.%d.layer.%d.%n", &layer, &place, &length) == 2)
        return sublayer_view(t5x, stack, layer, place, name + length);
    if (!strstr(name, "final_layer_norm")) return view_of(t5x, embedding_name);
    return view_of(t5x, stack == STACK_ENCODER ? "encoder/encoder_norm/scale"
                                               : "decoder/decoder_norm/scale");
}

static status require(const struct t5x *t5x, const struct view *view) {
    if (view->is_present) return OK;
    return fail(STATUS_BAD_INPUT, "%s: the array %s is missing or too small. Is this a whole T5?",
                t5x->path, view->name);
}

/* ---- Reading ---- */

static bool is_transposed(const struct view *view, const struct param *param) {
    return !param->is_vector && strcmp(view->name, embedding_name) != 0;
}

/* Leaves the view absent for a norm whose scales are all 1. */
static status locate(struct view *view, struct t5x *t5x, const struct param *param) {
    *view = param_view(t5x, param->name);
    if (!view->is_present && t5x->may_lack_last_norm && strstr(view->name, "/decoder_norm/"))
        return OK;
    TRY(require(t5x, view));
    const bool flips = is_transposed(view, param);
    return stored_check(&view->stored, flips ? param->cols : param->rows,
                        flips ? param->rows : param->cols, param->is_vector,
                        "the rest of the checkpoint");
}

static status read_transposed(tensor host, const struct view *view, struct block block) {
    struct stored_tensor flipped = view->stored;
    for (int axis = 0; axis < 2; axis++) {
        flipped.shape[axis] = view->stored.shape[1 - axis];
        flipped.strides[axis] = view->stored.strides[1 - axis];
    }
    const int64_t width = view->group_rows ? view->group_rows : flipped.shape[1];
    for (int64_t done = 0, count; done < host.cols; done += count) {
        const int64_t first = block.cols.first + done;
        count = min_of(width - first % width, host.cols - done);
        flipped.offset = view->stored.offset + first / width * view->gap;
        TRY(stored_read(tensor_cols(host, done, count), &flipped,
                        (struct block){block.rows, {first, count}}));
    }
    return OK;
}

static status read_block(struct weights *base, tensor host, const struct param *param,
                         struct block block) {
    struct view view;
    TRY(locate(&view, (struct t5x *)base, param));
    if (is_transposed(&view, param)) return read_transposed(host, &view, block);
    if (view.is_present) return stored_read(host, &view.stored, block);
    for (int64_t i = 0; i < tensor_count(host); i++) tensor_set(host, 0, i, 1);
    return OK;
}

static void close_t5x(struct weights *base) {
    struct t5x *t5x = (struct t5x *)base;
    flax_file_close(&t5x->file);
    free(t5x->is_used);
    free(t5x->path);
    free(t5x);
}

/* ---- The architecture ---- */

/* Gives the last two sides. */
static status measure(int32_t *rows, int32_t *cols, const struct t5x *t5x, struct view view) {
    const int dimensions = view.stored.dimensions;
    view.is_present &= dimensions >= 2;
    TRY(require(t5x, &view));
    *rows = (int32_t)min_of(view.stored.shape[dimensions - 2], INT32_MAX);
    *cols = (int32_t)min_of(view.stored.shape[dimensions - 1], INT32_MAX);
    return OK;
}

/* By the last layer of which there is a trace, so that one that is missing is refused. */
static int32_t count_layers(const struct t5x *t5x, enum stack stack) {
    const struct tensor_file *arrays = t5x->file.arrays;
    int64_t count = 1;
    for (const struct stored_tensor *s = arrays->tensors; s < arrays->tensors + arrays->count;
         s++) {
        if (!string_starts_with(s->name, stack_names[stack])) continue;
        const char *rest = s->name + strlen(stack_names[stack]);
        int layer;
        if (sscanf(rest, "/layers_%6d/", &layer) == 1) count = max_of(count, layer + 1);
        if (t5x->is_scanned && strstr(rest, "layer_norm/")) count = max_of(count, s->shape[1]);
    }
    return (int32_t)min_of(count, INT32_MAX);
}

/* A config.json has limits on every size. */
static status check_limits(const struct architecture *architecture, const struct t5x *t5x) {
    struct buffer text = {0};
    config_write(&text, architecture);
    const status result =
        config_parse(&(struct architecture){0}, text.bytes, text.size, "by its shapes");
    buffer_free(&text);
    return status_within(result, "%s", t5x->path);
}

static bool has_experts(void *t5x, enum stack stack, int layer) {
    return !((struct t5x *)t5x)->is_scanned &&
           layer_view(t5x, stack, layer, router_name).is_present;
}

static status measure_feed_forward(struct architecture *a, struct t5x *t5x) {
    int32_t ignored;
    const bool starts_sparse = has_experts(t5x, STACK_ENCODER, 0);
    const char *gate = starts_sparse ? "mlp/expert/wi_0/kernel" : "mlp/wi_0/kernel";
    const char *output = starts_sparse ? "mlp/expert/wo/kernel" : "mlp/wo/kernel";
    a->gated = layer_view(t5x, STACK_ENCODER, 0, gate).is_present;
    for (enum stack stack = STACK_ENCODER; stack < STACK_COUNT; stack++)
        for (int layer = 0; layer < architecture_layers(a, stack) && !a->experts; layer++)
            if (has_experts(t5x, stack, layer))
                TRY(measure(&ignored, &a->experts, t5x,
                            layer_view(t5x, stack, layer, router_name)));
    return measure(&a->d_ff, &ignored, t5x, layer_view(t5x, STACK_ENCODER, 0, output));
}

static status measure_model(struct architecture *a, struct t5x *t5x) {
    int32_t ignored, head_features = 0;
    t5x->is_scanned = view_of(t5x, "encoder/encoder/attention/query/kernel").is_present;
    t5x->biases_layers = layer_view(t5x, STACK_ENCODER, 0, bias_name).is_present;
    TRY(measure(&a->vocab_size, &a->d_model, t5x, view_of(t5x, embedding_name)));
    TRY(measure(&a->heads, &a->buckets, t5x, bias_view(t5x, STACK_ENCODER, 0)));
    TRY(measure(&ignored, &head_features, t5x,
                layer_view(t5x, STACK_ENCODER, 0, "attention/query/kernel")));
    a->d_kv = a->heads ? head_features / a->heads : 0;
    a->encoder_layers = count_layers(t5x, STACK_ENCODER);
    a->decoder_layers = count_layers(t5x, STACK_DECODER);
    a->tied = a->scales_output = !view_of(t5x, head_name).is_present;
    TRY(check_limits(a, t5x)); /* Before a walk over the layers. */
    return measure_feed_forward(a, t5x);
}

/* The preset with the same vocabulary, unless that is T5's own; else NULL. */
static const char *preset_by_vocabulary(const struct architecture *a) {
    static const char *const names[] = {"mt5-small", "umt5-small", "byt5-small"};
    struct architecture preset;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (architecture_preset(&preset, names[i]) && preset.vocab_size == a->vocab_size)
            return names[i];
    return NULL;
}

const char *t5x_tokenizer(const struct architecture *architecture) {
    const char *name = preset_by_vocabulary(architecture);
    return architecture_preset(&(struct architecture){0}, name ? name : "t5-small");
}

/* The sizes of a lineage differ in nothing that shapes do not show, so its smallest will do. */
static const char *nearest_preset(const struct architecture *a, const struct t5x *t5x) {
    if (a->experts) return "switch-base-8";
    if (t5x->biases_layers) return "umt5-small";
    if (!a->gated) return "t5-small";
    if (a->d_kv == UL2_HEAD_SIZE) return "ul2";
    const char *name = preset_by_vocabulary(a);
    if (name && strcmp(name, "umt5-small") == 0) return "mt5-small";
    return name ? name : "t5-v1_1-small";
}

static void follow_preset(struct architecture *a, const char *name) {
    struct architecture preset;
    architecture_preset(&preset, name);
    a->family = preset.family;
    a->activation = a->gated == preset.gated ? preset.activation
                    : a->gated               ? ACTIVATION_GELU_TANH
                                             : ACTIVATION_RELU;
    a->expert_capacity = preset.expert_capacity;
    a->router_jitter = preset.router_jitter;
    a->router_aux_loss = preset.router_aux_loss;
    a->router_z_loss = preset.router_z_loss;
}

static status describe_model(struct architecture *a, struct t5x *t5x) {
    architecture_preset(a, "t5-small"); /* For what all presets share. */
    TRY(measure_model(a, t5x));
    const char *preset = nearest_preset(a, t5x);
    follow_preset(a, preset);
    t5x->may_lack_last_norm = strcmp(preset, "ul2") == 0;
    TRY(check_limits(a, t5x));
    TRY(status_within(sparse_layers_fit(a, has_experts, t5x), "%s", t5x->path));
    const char *activation = a->activation == ACTIVATION_SILU ? "SiLU" : a->gated ? "GELU" : "ReLU";
    log_info("%s: T5X stores only shapes. These are like those of %s, so it is assumed to have "
             "%s%s and relative distances up to %d.",
             t5x->path, preset, a->gated ? "gated " : "", activation, a->max_distance);
    return OK;
}

static status check_arrays(struct t5x *t5x, const struct architecture *architecture) {
    const struct tensor_file *arrays = t5x->file.arrays;
    memset(t5x->is_used, 0, arrays->count * sizeof *t5x->is_used);
    struct params *params = params_whole(architecture, NULL);
    status result = OK;
    struct view view;
    for (int i = 0; i < params->count && result.code == STATUS_OK; i++)
        result = locate(&view, t5x, &params->items[i]);
    params_destroy(params);
    TRY(result);
    const char *example = NULL;
    size_t count = 0;
    for (size_t i = 0; i < arrays->count; i++)
        if (!t5x->is_used[i] && count++ == 0) example = arrays->tensors[i].name;
    if (example)
        log_warning(
            "%s: the model has no place for %zu of the arrays, such as %s. They are left out.",
            t5x->path, count, example);
    return OK;
}

static status read_checkpoint(struct t5x *t5x, struct architecture *architecture,
                              const char *path) {
    TRY(t5x_find(&t5x->path, path));
    TRY(flax_file_open(&t5x->file, t5x->path));
    t5x->is_used = memory_new(t5x->file.arrays->count, sizeof *t5x->is_used);
    TRY(describe_model(architecture, t5x));
    return check_arrays(t5x, architecture);
}

status t5x_open(struct weights **weights, struct architecture *architecture, const char *path) {
    struct t5x *t5x = memory_new(1, sizeof *t5x);
    t5x->base = (struct weights){.read = read_block, .close = close_t5x};
    const status result = read_checkpoint(t5x, architecture, path);
    *weights = result.code == STATUS_OK ? &t5x->base : NULL;
    if (!*weights) close_t5x(&t5x->base);
    return result;
}
