#include "weights/peft/peft.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"
#include "io/tensors/safetensors.h"
#include "model/parameters.h"
#include "weights/hf/folder.h"
#include "weights/transform/fingerprint.h"
#include "weights/transform/naming.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PREFIX "base_model.model."
#define TENSORS_FILE "adapter_model.safetensors"
#define OLD_TENSORS_FILE "adapter_model.bin"
#define DOWN_SUFFIX ".lora_A.weight"
/* Beside an adapter on the head, PEFT saves the head. */
#define HEAD_COPY "lm_head.base_layer.weight"

struct peft {
    struct weight_reader base;
    struct tensor_file *file;
};

/* ---- Reading ---- */

static status find(const struct stored_tensor **out, const struct tensor_file *file,
                   const struct param *param) {
    char name[sizeof PREFIX + sizeof param->name];
    snprintf(name, sizeof name, PREFIX "%s", param->name);
    *out = tensor_file_find(file, name);
    if (*out)
        return stored_check(*out, param->rows, param->cols, false, "the model with this rank");
    return fail(STATUS_BAD_INPUT,
                "%s: the tensor %s is missing. Was this adapter made for another model?",
                file->storage.path, name);
}

static status read_peft(struct weight_reader *base, tensor host, const struct param *param,
                        struct block block) {
    const struct stored_tensor *stored;
    TRY(find(&stored, ((struct peft *)base)->file, param));
    return stored_read(host, stored, block);
}

static void close_peft(struct weight_reader *base) {
    tensor_file_close(((struct peft *)base)->file);
    free(base);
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
    return adapter_parse(adapter, text.bytes, text.size, path);
}

const char *peft_tensors_name(const char *folder) {
    const bool is_old =
        folder_holds(folder, OLD_TENSORS_FILE) && !folder_holds(folder, TENSORS_FILE);
    return is_old ? OLD_TENSORS_FILE : TENSORS_FILE;
}

/* Without the prefix, or "" if it has none. */
static const char *own_name(const struct stored_tensor *stored) {
    return string_starts_with(stored->name, PREFIX) ? stored->name + strlen(PREFIX) : "";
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
    peft->base = (struct weight_reader){read_peft, close_peft};
    *out = &peft->base;
    TRY(read_config(adapter, folder));
    AUTO_FREE char *path = path_join(folder, peft_tensors_name(folder));
    TRY(tensor_file_open(&peft->file, path));
    if (!adapter->targets.count) list_modules(&adapter->targets, peft->file);
    if (peft->file->count) return OK;
    return fail(STATUS_BAD_INPUT, "%s: it holds no tensors.", peft->file->storage.path);
}

static status check_head_copy(struct peft *peft, const struct param *head,
                              struct weight_reader *model) {
    const struct param copy = {.name = HEAD_COPY, .rows = head->rows, .cols = head->cols};
    uint64_t theirs = 0, ours = 0;
    TRY(fingerprint_tensor(&theirs, &peft->base, &copy));
    TRY(fingerprint_tensor(&ours, model, head));
    if (theirs == ours) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: its " HEAD_COPY " is not this model's head. Start from the model that the "
                "adapter was made for.",
                peft->file->storage.path);
}

status peft_check(struct weight_reader *opened, const struct params *params,
                  struct weight_reader *model) {
    struct peft *peft = (struct peft *)opened;
    const struct tensor_file *file = peft->file;
    const struct stored_tensor *stored;
    for (const struct param *p = params->items; p < params->items + params->count; p++)
        if (p->usage == USED_AS_ADAPTER) TRY(find(&stored, file, p));
    const struct param *head = naming_find(params, HEAD_NAME);
    for (stored = file->tensors; stored < file->tensors + file->count; stored++) {
        const struct param *param = naming_find(params, own_name(stored));
        if (head && head->lora_b && strcmp(own_name(stored), HEAD_COPY) == 0)
            TRY(check_head_copy(peft, head, model));
        else if (!param || param->usage != USED_AS_ADAPTER)
            return fail(STATUS_BAD_INPUT,
                        "%s: the tensor %s is not an adapter of a targeted linear layer of this "
                        "model, so it would be left out.\nStart from the model that it was made "
                        "for, or merge it with PEFT's merge_and_unload().",
                        file->storage.path, stored->name);
    }
    return OK;
}

/* ---- Writing ---- */

static status write_tensor(int descriptor, const char *path, const struct stored_tensor *stored,
                           struct weight_reader *weights, const struct param *param) {
    AUTO_FREE void *values = memory_new((size_t)stored->size, 1);
    const tensor host = tensor_of(values, DTYPE_F32, param->rows, param->cols);
    TRY(weights->read(weights, host, param, (struct block){{0, host.rows}, {0, host.cols}}));
    return file_write_at(descriptor, values, tensor_bytes(host), stored->offset, path);
}

static status write_tensors(int descriptor, const char *path, struct weight_reader *weights,
                            const struct params *params) {
    const struct param *end = params->items + params->count, *first = params->items;
    while (first < end && first->usage != USED_AS_ADAPTER) first++;
    const size_t count = (size_t)(end - first);
    AUTO_FREE struct stored_tensor *tensors = memory_new(count, sizeof *tensors);
    for (size_t i = 0; i < count; i++)
        tensors[i] = (struct stored_tensor){.name = string_format(PREFIX "%s", first[i].name),
                                            .type = DTYPE_F32,
                                            .dimensions = 2,
                                            .shape = {first[i].rows, first[i].cols}};
    AUTO(buffer_free) struct buffer header = {0};
    safetensors_write_header(&header, tensors, count);
    status result = file_write_at(descriptor, header.bytes, header.size, 0, path);
    for (size_t i = 0; i < count; i++) {
        if (result.code == STATUS_OK)
            result = write_tensor(descriptor, path, &tensors[i], weights, &first[i]);
        free(tensors[i].name);
    }
    TRY(result);
    return fsync(descriptor) == 0 ? OK : fail_errno("%s: cannot write it", path);
}

static status replace_tensors(const char *folder, struct weight_reader *weights,
                              const struct params *params) {
    AUTO_FREE char *path = path_join(folder, TENSORS_FILE);
    AUTO_FREE char *partial = string_format("%s.partial", path);
    const int descriptor = open(partial, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    status result = descriptor < 0 ? fail_errno("%s: cannot write it", path)
                                   : write_tensors(descriptor, path, weights, params);
    if (descriptor >= 0) close(descriptor);
    if (result.code == STATUS_OK) result = file_rename(partial, path);
    if (result.code != STATUS_OK) unlink(partial);
    return result;
}

static status replace_file(const char *folder, const char *name, const struct buffer *contents) {
    AUTO_FREE char *path = path_join(folder, name);
    return file_replace(path, contents->bytes, contents->size);
}

status peft_export(const char *folder, struct weight_reader *weights,
                   const struct architecture *architecture, const struct adapter *adapter,
                   const struct tokenizer *tokenizer) {
    TRY(folder_create(folder));
    size_t count;
    const struct tokenizer_file *files = tokenizer_files(tokenizer, &count);
    for (size_t i = 0; i < count; i++) TRY(replace_file(folder, files[i].name, &files[i].contents));

    AUTO(tuning_free) struct tuning tuning = adapter_tuning(adapter);
    AUTO_PARAMS struct params *params = params_whole(architecture, &tuning);
    AUTO(buffer_free) struct buffer config = {0};
    adapter_write(&config, adapter);
    TRY(replace_tensors(folder, weights, params));
    return replace_file(folder, PEFT_CONFIG_FILE, &config);
}
