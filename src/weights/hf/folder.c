/* folder.c: reads a Hugging Face folder. export.c writes one. */
#include "weights/hf/folder.h"

#include "arch/config.h"
#include "arch/sparse_layers.h"
#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "io/tensors/shard_index.h"
#include "io/tensors/tensor_file.h"
#include "model/parameters.h"

#include <stdlib.h>
#include <string.h>

enum { COMPARED_AT_ONCE = 1 << 20 };

static const char head_name[] = HEAD_NAME;
/* A file may hold the embedding under any of these. */
static const char *const embedding_names[] = {EMBEDDING_NAME, "encoder.embed_tokens.weight",
                                              "decoder.embed_tokens.weight", head_name};
/* Early versions of transformers saved this, and never used it. */
static const char stray_bias_name[] =
    "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight";

struct entry {
    const char *name;
    const struct stored_tensor *stored;
    bool is_used;
};

struct folder {
    struct weight_reader base;
    char *path;
    struct tensor_file **files;
    size_t file_count;
    struct entry *entries; /* The tensors of all files, by name. */
    size_t entry_count;
    const struct stored_tensor *embedding;
};

static status read_config(struct architecture *architecture, const struct folder *folder) {
    if (!folder_holds(folder->path, "config.json"))
        return fail(STATUS_BAD_INPUT,
                    "%s: there is no config.json here, so it is not a Hugging Face model folder.",
                    folder->path);
    AUTO_FREE char *path = path_join(folder->path, "config.json");
    AUTO(buffer_free) struct buffer text = {0};
    TRY(file_read(&text, path, CONFIG_LIMIT));
    return config_parse(architecture, text.bytes, text.size, path);
}

static status list_files(struct string_list *names, const struct folder *folder) {
    for (int i = 0; i < WEIGHTS_NAME_COUNT; i++)
        if (folder_holds(folder->path, weights_names[i]))
            return shard_index_expand(names, folder->path, weights_names[i]);
    return fail(STATUS_BAD_INPUT,
                "%s: there is no model.safetensors or pytorch_model.bin, nor an index of shards.",
                folder->path);
}

static status open_files(struct folder *folder, const struct string_list *names) {
    folder->files = memory_new(names->count, sizeof(struct tensor_file *));
    for (size_t i = 0; i < names->count; i++) {
        if (!folder_holds(folder->path, names->items[i]))
            return fail(STATUS_BAD_INPUT,
                        "%s: the shard %s, which the index names, is missing. Copy or download it "
                        "again.",
                        folder->path, names->items[i]);
        AUTO_FREE char *path = path_join(folder->path, names->items[i]);
        TRY(tensor_file_open(&folder->files[folder->file_count++], path));
    }
    return OK;
}

static int compare_names(const void *left, const void *right) {
    return strcmp(((const struct entry *)left)->name, ((const struct entry *)right)->name);
}

static status index_tensors(struct folder *folder) {
    size_t total = 0;
    for (size_t i = 0; i < folder->file_count; i++) total += folder->files[i]->count;
    struct entry *entries = folder->entries = memory_new(total, sizeof *entries);
    for (size_t i = 0; i < folder->file_count; i++) {
        const struct stored_tensor *tensors = folder->files[i]->tensors;
        for (size_t j = 0; j < folder->files[i]->count; j++)
            entries[folder->entry_count++] = (struct entry){tensors[j].name, &tensors[j], false};
    }
    qsort(entries, total, sizeof *entries, compare_names);
    for (size_t i = 1; i < total; i++)
        if (compare_names(&entries[i - 1], &entries[i]) == 0)
            return fail(STATUS_BAD_INPUT, "%s: the tensor %s is also in %s.",
                        entries[i].stored->storage->path, entries[i].name,
                        path_name(entries[i - 1].stored->storage->path));
    return OK;
}

/* Returns the tensor called `name`, or NULL, and notes that the model accounts for it. */
static const struct stored_tensor *claim(struct folder *folder, const char *name) {
    struct entry *entry = bsearch(&(struct entry){.name = name}, folder->entries,
                                  folder->entry_count, sizeof *entry, compare_names);
    if (entry) entry->is_used = true;
    return entry ? entry->stored : NULL;
}

static status locate(const struct stored_tensor **out, struct folder *folder,
                     const struct param *param) {
    const bool is_embedding = strcmp(param->name, embedding_names[0]) == 0;
    *out = is_embedding ? folder->embedding : claim(folder, param->name);
    /* A model that was tied may be loaded untied, with both starting as the same values. */
    if (!*out && strcmp(param->name, head_name) == 0) *out = folder->embedding;
    if (*out) return stored_check(*out, param->rows, param->cols, param->is_vector, "config.json");
    return fail(STATUS_BAD_INPUT,
                "%s: the tensor %s is missing, though config.json calls for it. Was the folder "
                "saved from a whole T5ForConditionalGeneration?",
                folder->path, param->name);
}

static void find_embedding(struct folder *folder, bool config_ties) {
    for (size_t i = 0; i < COUNT_OF(embedding_names); i++) {
        const struct stored_tensor *stored = claim(folder, embedding_names[i]);
        if (!folder->embedding && (config_ties || embedding_names[i] != head_name))
            folder->embedding = stored;
    }
}

static bool has_experts(void *folder, const struct layer_spec *moe) {
    return claim(folder, layer_param_name(moe, PART_ROUTER, NO_EXPERT).text) ||
           claim(folder, layer_param_name(moe, PART_OUT, 0).text);
}

static status check_all_tensors(struct folder *folder, struct architecture architecture) {
    architecture.tied = false; /* So that a head, if there is one, is checked too. */
    AUTO_PARAMS struct params *params = params_whole(&architecture, NULL);
    const struct stored_tensor *stored;
    for (int i = 0; i < params->count; i++) TRY(locate(&stored, folder, &params->items[i]));
    return OK;
}

static status compare_tensors(bool *are_equal, const struct stored_tensor *a,
                              const struct stored_tensor *b) {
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
static status decide_tying(struct architecture *architecture, struct folder *folder) {
    const struct stored_tensor *head = claim(folder, head_name);
    if (head && head != folder->embedding)
        return compare_tensors(&architecture->tied, folder->embedding, head);
    if (!architecture->tied)
        log_warning("%s: config.json describes a separate output head, but there is no %s. The "
                    "embedding takes its place.",
                    folder->path, head_name);
    architecture->tied = true;
    return OK;
}

/* transformers 5 gives each stack of an untied Switch model an embedding that trains apart. */
static status refuse_split_embedding(struct folder *folder, const struct architecture *config) {
    if (!config->family->copies_embedding || config->tied) return OK;
    for (size_t i = 0; embedding_names[i] != head_name; i++) {
        const struct stored_tensor *copy = claim(folder, embedding_names[i]);
        if (!copy || copy == folder->embedding) continue;
        bool is_equal;
        TRY(stored_check(copy, config->vocab_size, config->d_model, false, "config.json"));
        TRY(compare_tensors(&is_equal, folder->embedding, copy));
        if (!is_equal)
            return fail(STATUS_BAD_INPUT,
                        "%s: %s differs from %s, and the stacks must share one embedding.",
                        folder->path, copy->name, folder->embedding->name);
    }
    return OK;
}

/* Whatever their configurations say, which is not to be trusted after transformers 5 saved them. */
static bool never_scales(const struct architecture *a) {
    const enum logit_scaling rule = a->family->logit_scaling;
    return rule == SCALING_NEVER || (rule == SCALING_ONLY_IF_TIED && !a->tied);
}

static void warn_of_unused(struct folder *folder) {
    claim(folder, stray_bias_name);
    const char *example = NULL;
    size_t count = 0;
    for (size_t i = 0; i < folder->entry_count; i++)
        if (!folder->entries[i].is_used && count++ == 0) example = folder->entries[i].name;
    if (example)
        log_warning("%s: config.json has no place for %zu of the tensors, such as %s. They are "
                    "left out.",
                    folder->path, count, example);
}

static status read_block(struct weight_reader *base, tensor host, const struct param *param,
                         struct block block) {
    const struct stored_tensor *stored;
    TRY(locate(&stored, (struct folder *)base, param));
    return stored_read(host, stored, block);
}

static void close_folder(struct weight_reader *base) {
    struct folder *folder = (struct folder *)base;
    for (size_t i = 0; i < folder->file_count; i++) tensor_file_close(folder->files[i]);
    free(folder->files);
    free(folder->entries);
    free(folder->path);
    free(folder);
}

static status read_folder(struct folder *folder, struct architecture *architecture) {
    TRY(read_config(architecture, folder));
    AUTO(string_list_free) struct string_list names = {0};
    TRY(list_files(&names, folder));
    TRY(open_files(folder, &names));
    TRY(index_tensors(folder));
    find_embedding(folder, architecture->tied);
    TRY(status_within(sparse_layers_fit(architecture, has_experts, folder), "%s", folder->path));
    TRY(check_all_tensors(folder, *architecture));
    TRY(refuse_split_embedding(folder, architecture));
    TRY(decide_tying(architecture, folder));
    if (never_scales(architecture)) architecture->scales_output = false;
    warn_of_unused(folder);
    return OK;
}

status folder_open(struct weight_reader **weights, struct architecture *architecture,
                   const char *path) {
    struct folder *folder = memory_new(1, sizeof *folder);
    folder->base = (struct weight_reader){read_block, close_folder};
    folder->path = string_copy(path);
    const status result = read_folder(folder, architecture);
    *weights = result.code == STATUS_OK ? &folder->base : NULL;
    if (!*weights) close_folder(&folder->base);
    return result;
}
