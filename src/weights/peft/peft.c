/* peft.c: reads a PEFT folder. */
#include "weights/peft/peft.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"
#include "io/tensors/tensor_file.h"
#include "model/parameters.h"
#include "weights/hf/folder.h"
#include "weights/transform/fingerprint.h"

#include <string.h>

#define OLD_TENSORS_FILE "adapter_model.bin"
#define DOWN_SUFFIX ".lora_A.weight"

struct peft {
    struct weight_reader base;
    struct tensor_file *file;
    bool *is_used;                      /* For each tensor. */
    struct string_list modules_to_save; /* Ends of module names. */
    struct architecture unfitted;       /* The base's. */
};

/* ---- Tensors ---- */

static int module_length(const char *name) { return (int)(strlen(name) - strlen(".weight")); }

/* The tensor of the module whose weight has this name, or NULL. Inside its wrappers PEFT may have
 * saved more copies, which count only when they are all that there is. */
static const struct stored_tensor *claim(struct peft *peft, const char *name) {
    static const char *const wrappers[] = {"", ".modules_to_save", ".base_layer",
                                           ".original_module"};
    const struct stored_tensor *first = NULL;
    AUTO_FREE char *theirs = renaming_apply(peft->unfitted.family->in_memory, name);
    for (size_t i = 0; i < 2 * COUNT_OF(wrappers) && string_ends_with(name, ".weight"); i++) {
        const char *spelling = i % 2 ? name : theirs;
        AUTO_FREE char *whole = string_format(PEFT_PREFIX "%.*s%s.weight", module_length(spelling),
                                              spelling, wrappers[i / 2]);
        const struct stored_tensor *stored = tensor_file_find(peft->file, whole);
        if (stored) peft->is_used[stored - peft->file->tensors] = true;
        if (!first) first = stored;
    }
    return first;
}

static const char *stack_name_of(const struct peft *peft, const char *name) {
    const struct table_names *tables = architecture_tables(&peft->unfitted);
    return strcmp(name, tables->embedding) == 0 ? tables->encoder : name;
}

/* The shared embedding stands for each table that the base ties to it. */
static const struct stored_tensor *locate(struct peft *peft, const char *name) {
    const struct architecture *base = &peft->unfitted;
    const struct table_names *tables = architecture_tables(base);
    const struct stored_tensor *own = claim(peft, stack_name_of(peft, name));
    const bool is_decoders =
        strcmp(name, tables->decoder) == 0 || (strcmp(name, tables->head) == 0 && base->tied);
    const struct stored_tensor *shared =
        claim(peft, is_decoders ? architecture_decoder_table(base) : name);
    return own ? own : shared;
}

static status find(const struct stored_tensor **out, struct peft *peft, const struct param *param) {
    *out = locate(peft, param->name);
    if (*out)
        return stored_check(*out, param->rows, param->cols, param->is_vector,
                            param->usage == USED_AS_ADAPTER ? "the model with this rank"
                                                            : "the model");
    return fail(STATUS_BAD_INPUT,
                "%s: the tensor " PEFT_PREFIX "%s is missing. Was this adapter made for another "
                "model?",
                peft->file->storage.path, param->name);
}

static status read_peft(struct weight_reader *base, tensor host, const struct param *param,
                        struct block block) {
    const struct stored_tensor *stored;
    TRY(find(&stored, (struct peft *)base, param));
    return stored_read(host, stored, block);
}

/* ---- Opening ---- */

static void close_peft(struct weight_reader *base) {
    struct peft *peft = (struct peft *)base;
    tensor_file_close(peft->file);
    string_list_free(&peft->modules_to_save);
    free(peft->is_used);
    free(peft);
}

static status read_config(struct adapter *adapter, const char *folder) {
    AUTO_FREE char *path = path_join(folder, PEFT_CONFIG_FILE);
    AUTO(buffer_free) struct buffer text = {0};
    if (!path_exists(path))
        return fail(STATUS_BAD_INPUT,
                    "%s: there is no " PEFT_CONFIG_FILE
                    " here. Name a folder that PEFT saved, or a "
                    "LoRA run's adapter/ folder.",
                    folder);
    TRY(file_read(&text, path, CONFIG_LIMIT));
    TRY(adapter_parse(adapter, text.bytes, text.size, path));
    if (!adapter->added_tokens.count) return OK;
    return status_within(adapter_refuse_variant("trainable_token_indices"), "%s", path);
}

const char *peft_tensors_name(const char *folder) {
    const bool is_old =
        folder_holds(folder, OLD_TENSORS_FILE) && !folder_holds(folder, PEFT_TENSORS_FILE);
    return is_old ? OLD_TENSORS_FILE : PEFT_TENSORS_FILE;
}

/* Without the prefix, or "" if it has none. */
static const char *own_name(const struct stored_tensor *stored) {
    return string_starts_with(stored->name, PEFT_PREFIX) ? stored->name + strlen(PEFT_PREFIX) : "";
}

static void list_modules(struct string_list *modules, const struct tensor_file *file) {
    for (size_t i = 0; i < file->count; i++) {
        const char *name = own_name(&file->tensors[i]);
        if (!string_ends_with(name, DOWN_SUFFIX)) continue;
        AUTO_FREE char *module =
            string_format("%.*s", (int)(strlen(name) - strlen(DOWN_SUFFIX)), name);
        string_list_add(modules, module);
    }
}

status peft_open(struct weight_reader **out, struct adapter *adapter, const char *folder) {
    struct peft *peft = memory_new(1, sizeof *peft);
    peft->base = (struct weight_reader){.read = read_peft, .close = close_peft};
    *out = &peft->base;
    TRY(read_config(adapter, folder));
    peft->modules_to_save = adapter->whole;
    adapter->whole = (struct string_list){0};
    AUTO_FREE char *path = path_join(folder, peft_tensors_name(folder));
    TRY(tensor_file_open(&peft->file, path));
    peft->is_used = memory_new(peft->file->count, sizeof *peft->is_used);
    if (!adapter->targets.count) list_modules(&adapter->targets, peft->file);
    for (size_t i = 0; i < peft->file->count; i++) /* A whole T5Model extracts features too. */
        adapter->is_for_encoder &= !strstr(peft->file->tensors[i].name, "decoder.");
    if (peft->file->count) return OK;
    return fail(STATUS_BAD_INPUT, "%s: it holds no tensors.", peft->file->storage.path);
}

/* ---- Modules that the adapter has whole ---- */

/* Whether modules_to_save has the end of the tensor's module, or of one that holds it. */
static bool learns(const struct peft *peft, const char *name) {
    AUTO_FREE char *dotted = string_format(".%s", stack_name_of(peft, name));
    for (size_t i = 0; i < peft->modules_to_save.count; i++) {
        AUTO_FREE char *end = string_format(".%s.", peft->modules_to_save.items[i]);
        if (strstr(dotted, end)) return true;
    }
    return false;
}

int32_t peft_fit(struct weight_reader *opened, struct architecture *base) {
    struct peft *peft = (struct peft *)opened;
    peft->unfitted = *base;
    const struct table_names *tables = architecture_tables(base);
    /* PEFT trains a copy of an embedding, which is then no longer another module's table too. */
    const bool has_copy =
        architecture_has_shared_module(base)
            ? claim(peft, tables->encoder) || claim(peft, tables->decoder)
            : learns(peft, tables->decoder) || learns(peft, architecture_decoder_table(base));
    /* Beside a resized embedding, PEFT saves a tied head again. */
    const bool has_own_head =
        claim(peft, tables->head) &&
        (learns(peft, tables->head) || !claim(peft, architecture_decoder_table(base)));
    base->has_decoder_embedding |= has_copy;
    base->tied &= !has_own_head && !has_copy;
    const struct stored_tensor *embedding = locate(peft, tables->embedding);
    const bool has_rows = embedding && embedding->dimensions == 2 && embedding->shape[0] > 1;
    return has_rows ? (int32_t)min_of(embedding->shape[0], INT32_MAX) : base->vocab_size;
}

static status differs(bool *out, struct peft *peft, const struct param *param,
                      struct weight_reader *base) {
    uint64_t theirs = 0, ours = 0;
    TRY(fingerprint_tensor(&theirs, &peft->base, param));
    TRY(fingerprint_tensor(&ours, base, param));
    *out = theirs != ours;
    return OK;
}

status peft_list_whole(struct weight_reader *opened, struct adapter *adapter,
                       const struct architecture *architecture, struct weight_reader *base) {
    struct peft *peft = (struct peft *)opened;
    AUTO_PARAMS struct params *params = params_whole(architecture, NULL);
    const struct renaming in_memory = architecture->family->in_memory;
    for (char **target = adapter->targets.items;
         target < adapter->targets.items + adapter->targets.count; target++) {
        AUTO_FREE char *theirs = *target;
        *target = renaming_apply((struct renaming){in_memory.to, in_memory.from}, theirs);
    }
    const bool is_resized = architecture->vocab_size != peft->unfitted.vocab_size;
    for (const struct param *p = params->items; p < params->items + params->count; p++) {
        if (p->part == PART_IMAGE_END) continue; /* It is no module's weight. */
        const bool trains = learns(peft, p->name);
        if (!trains && !(is_resized && p->part == PART_TABLE) && !locate(peft, p->name)) continue;
        bool is_needed = true;
        if (!trains && base) TRY(differs(&is_needed, peft, p, base));
        AUTO_FREE char *module = string_format("%.*s", module_length(p->name), p->name);
        if (is_needed) string_list_add(&adapter->whole, module);
        if (is_needed && !trains) string_list_add(&adapter->frozen, module);
    }
    return OK;
}

status peft_check(struct weight_reader *opened, const struct params *params) {
    struct peft *peft = (struct peft *)opened;
    const struct stored_tensor *stored;
    for (const struct param *p = params->items; p < params->items + params->count; p++)
        if (p->is_in_adapter) TRY(find(&stored, peft, p));
    for (size_t i = 0; i < peft->file->count; i++)
        if (!peft->is_used[i])
            return fail(STATUS_BAD_INPUT,
                        "%s: the tensor %s is not an adapter of a targeted linear layer of this "
                        "model, nor one of its tensors, so it would be left out.\nStart from the "
                        "model that it was made for, or merge it with PEFT's merge_and_unload().",
                        peft->file->storage.path, peft->file->tensors[i].name);
    return OK;
}
