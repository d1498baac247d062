/* folder.c: reads a Hugging Face folder. export.c writes one. */
#include "weights/hf/folder.h"

#include "arch/config.h"
#include "arch/sparse_layers.h"
#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"
#include "model/parameters.h"
#include "weights/hf/state_dict.h"

#include <stdlib.h>
#include <string.h>

enum { COMPARED_AT_ONCE = 1 << 20 };

/* Early versions of transformers saved this, and never used it. */
static const char stray_bias_name[] =
    "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight";

struct folder {
    struct weight_reader base;
    char *path;
    struct state_dict tensors;
    const struct table_names *tables;
    struct renaming in_memory;
    const struct stored_tensor *embedding, *decoder_embedding, *head; /* Each may be NULL. */
};

char *folder_of_model(const char *path) {
    return path_is_folder(path) ? string_copy(path) : path_parent(path);
}

static status read_config(struct architecture *architecture, const char *model) {
    AUTO_FREE char *folder = folder_of_model(model), *path = path_join(folder, "config.json");
    if (!path_exists(path) && path_is_folder(model))
        return fail(STATUS_BAD_INPUT,
                    "%s: there is no config.json here, so it is not a Hugging Face model folder.",
                    model);
    if (!path_exists(path))
        return fail(STATUS_BAD_INPUT,
                    "%s: there is no config.json beside this file.\nCopy config.json and the "
                    "tokenizer's files there, from the model that it was trained from.",
                    model);
    AUTO(buffer_free) struct buffer text = {0};
    TRY(file_read(&text, path, CONFIG_LIMIT));
    return config_parse(architecture, text.bytes, text.size, path);
}

/* A class with no head, such as T5GemmaEncoderModel, has no "model." before its names. */
static const struct stored_tensor *claim(struct folder *folder, const char *name) {
    const struct renaming ways[] = {{0}, folder->in_memory, {"model.", ""}};
    const struct stored_tensor *stored = NULL;
    for (size_t i = 0; i < COUNT_OF(ways) && !stored; i++) {
        AUTO_FREE char *renamed = renaming_apply(ways[i], name);
        stored = state_dict_claim(&folder->tensors, renamed);
    }
    return stored;
}

static const struct stored_tensor *locate(struct folder *folder, const char *name) {
    if (strcmp(name, folder->tables->embedding) == 0) return folder->embedding;
    if (strcmp(name, folder->tables->decoder) == 0) return folder->decoder_embedding;
    return strcmp(name, folder->tables->head) == 0 ? folder->head : claim(folder, name);
}

static bool always_has_two_embeddings(const struct architecture *a) {
    return a->family->defaults.has_decoder_embedding;
}

/* As in transformers, a table that the files have stands, and one that they lack is the shared
 * one. That may itself be stored only under the name of a table that is tied to it. */
static void find_tables(struct folder *folder, const struct architecture *a, bool prefers_shared) {
    const struct table_names *names = folder->tables;
    const struct stored_tensor *shared = claim(folder, names->embedding),
                               *encoder = claim(folder, names->encoder),
                               *decoder = claim(folder, names->decoder),
                               *head = claim(folder, names->head), *tied = a->tied ? head : NULL;
    if (always_has_two_embeddings(a)) {
        folder->embedding = encoder;
        folder->decoder_embedding = decoder ? decoder : tied;
        folder->head = head ? head : decoder;
        return;
    }
    if (!shared) shared = encoder ? encoder : decoder ? decoder : tied;
    folder->embedding = encoder && !prefers_shared ? encoder : shared;
    folder->decoder_embedding = decoder && !prefers_shared ? decoder : shared;
    folder->head = head ? head : shared;
}

static bool has_experts(void *folder, const struct layer_spec *moe) {
    return locate(folder, layer_param_name(moe, PART_ROUTER, NO_EXPERT).text) ||
           locate(folder, layer_param_name(moe, PART_OUT, 0).text);
}

/* They decide whether it is an encoder, since config.json is often the whole model's. */
static status check_tensors(struct string_list *missing, struct folder *folder,
                            struct architecture *found) {
    struct architecture architecture = *found;
    architecture.is_encoder = false;
    found->is_encoder = true;
    const bool needs_head = !architecture.tied;
    /* So that every table is checked. */
    architecture.tied = false;
    architecture.has_decoder_embedding =
        always_has_two_embeddings(found) || folder->decoder_embedding != folder->embedding;
    AUTO_PARAMS struct params *params = params_whole(&architecture, NULL);
    for (const struct param *p = params->items; p < params->items + params->count; p++) {
        const struct stored_tensor *stored = locate(folder, p->name);
        if (stored) TRY(stored_check(stored, p->rows, p->cols, p->is_vector, "config.json"));
        const bool is_missing =
            p->layer->kind == LAYER_LM_HEAD ? needs_head && !claim(folder, p->name) : !stored;
        if (stored && p->layer->stack == STACK_DECODER && p->part != PART_TABLE)
            found->is_encoder = false;
        if (is_missing) string_list_add(missing, p->name);
    }
    return OK;
}

static status compare_tensors(bool *are_equal, const struct stored_tensor *a,
                              const struct stored_tensor *b) {
    *are_equal = a == b || (a && b && a->storage == b->storage && a->offset == b->offset &&
                            memcmp(a->strides, b->strides, sizeof a->strides) == 0);
    if (*are_equal || !a || !b) return OK;
    const enum dtype type = a->type == b->type ? a->type : DTYPE_F64;
    const int64_t rows = a->shape[0], cols = a->shape[1];
    const int64_t row_bytes = cols * (int64_t)dtype_size(type);
    const int64_t rows_at_once = divide_up(COMPARED_AT_ONCE, row_bytes);
    AUTO_FREE char *left = memory_new(2, (size_t)(rows_at_once * row_bytes));
    char *right = left + rows_at_once * row_bytes;
    *are_equal = true;
    for (int64_t row = 0; row < rows && *are_equal; row += rows_at_once) {
        const struct block block = {{row, min_of(rows_at_once, rows - row)}, {0, cols}};
        TRY(stored_read(tensor_of(left, type, block.rows.count, cols), a, block));
        TRY(stored_read(tensor_of(right, type, block.rows.count, cols), b, block));
        *are_equal = memcmp(left, right, (size_t)(block.rows.count * row_bytes)) == 0;
    }
    return OK;
}

/* The tensors decide, because transformers 5 saves every configuration as tied. */
static status decide_tying(struct architecture *architecture, const struct folder *folder) {
    if (always_has_two_embeddings(architecture))
        return compare_tensors(&architecture->tied, folder->decoder_embedding, folder->head);
    bool stacks_agree;
    TRY(compare_tensors(&stacks_agree, folder->embedding, folder->decoder_embedding));
    architecture->has_decoder_embedding = !stacks_agree;
    architecture->tied = false;
    return stacks_agree ? compare_tensors(&architecture->tied, folder->embedding, folder->head)
                        : OK;
}

/* Whatever their configurations say, which is not to be trusted after transformers 5 saved them. */
static bool never_scales(const struct architecture *a) {
    const enum logit_scaling rule = a->family->logit_scaling;
    return rule == SCALING_NEVER || (rule == SCALING_ONLY_IF_TIED && !a->tied);
}

static status read_block(struct weight_reader *base, tensor host, const struct param *param,
                         struct block block) {
    struct folder *folder = (struct folder *)base;
    const struct stored_tensor *stored = locate(folder, param->name);
    if (!stored)
        return fail(STATUS_BAD_INPUT, "%s: the tensor %s is missing.", folder->path, param->name);
    TRY(stored_check(stored, param->rows, param->cols, param->is_vector, "config.json"));
    return stored_read(host, stored, block);
}

static void close_folder(struct weight_reader *base) {
    struct folder *folder = (struct folder *)base;
    state_dict_close(&folder->tensors);
    free(folder->path);
    free(folder);
}

static status read_folder(struct folder *folder, struct architecture *architecture,
                          struct string_list *missing, struct string_list *unexpected,
                          bool prefers_shared) {
    TRY(read_config(architecture, folder->path));
    architecture->embedder = (struct embedder){0}; /* Only modules.json gives a folder one. */
    TRY(state_dict_open(&folder->tensors, folder->path));
    folder->tables = architecture_tables(architecture);
    folder->in_memory = architecture->family->in_memory;
    find_tables(folder, architecture, prefers_shared);
    TRY(status_within(sparse_layers_fit(architecture, has_experts, folder), "%s", folder->path));
    TRY(check_tensors(missing, folder, architecture));
    TRY(decide_tying(architecture, folder));
    if (never_scales(architecture)) architecture->scales_output = false;
    state_dict_claim(&folder->tensors, stray_bias_name);
    state_dict_list_unclaimed(unexpected, &folder->tensors);
    return OK;
}

status folder_open(struct weight_reader **weights, struct architecture *architecture,
                   struct string_list *missing, struct string_list *unexpected, const char *path,
                   bool prefers_shared) {
    struct folder *folder = memory_new(1, sizeof *folder);
    folder->base = (struct weight_reader){read_block, close_folder, .is_thread_safe = true};
    folder->path = string_copy(path);
    const status result = read_folder(folder, architecture, missing, unexpected, prefers_shared);
    *weights = result.code == STATUS_OK ? &folder->base : NULL;
    if (!*weights) close_folder(&folder->base);
    return result;
}
