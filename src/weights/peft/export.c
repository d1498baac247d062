/* export.c: writes a PEFT folder. */
#include "weights/peft/peft.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/memory.h"
#include "io/tensors/safetensors.h"
#include "model/parameters.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

enum { VALUES_AT_ONCE = 1 << 20 };

/* PEFT's own form for added tokens gives an untied head the embedding's rows. So a table with
 * added rows is written whole, as PEFT writes one that was resized. */
static bool is_written(const struct param *param) {
    return param->added_rows ||
           (param->is_in_adapter && (param->usage != USED_AS_ADAPTER ||
                                     !string_ends_with(param->name, ".added_rows.weight")));
}

/* In PEFT only a stack's name for the embedding makes it learn. */
static struct param_name module_of(const struct params *params, const struct param *param) {
    const struct table_names *tables = architecture_tables(&params->architecture);
    const bool is_encoders = param->trains && strcmp(param->name, tables->embedding) == 0;
    AUTO_FREE char *name = renaming_apply(params->architecture.family->in_memory,
                                          is_encoders ? tables->encoder : param->name);
    struct param_name module;
    snprintf(module.text, sizeof module.text, "%.*s", (int)(strlen(name) - strlen(".weight")),
             name);
    return module;
}

static status add_added_rows(tensor host, int64_t first_row, struct weight_reader *weights,
                             const struct param *addend, struct range tokens) {
    AUTO_FREE double *values = memory_new((size_t)host.cols, sizeof *values);
    const int64_t end = min_of(first_row + host.rows, tokens.first + tokens.count);
    for (int64_t id = max_of(first_row, tokens.first); id < end; id++) {
        TRY(weights->read(weights, tensor_of(values, DTYPE_F64, 1, host.cols), addend,
                          (struct block){{id - tokens.first, 1}, {0, host.cols}}));
        for (int64_t col = 0; col < host.cols; col++)
            tensor_set(host, id - first_row, col,
                       tensor_get(host, id - first_row, col) + values[col]);
    }
    return OK;
}

static status write_tensor(int descriptor, const char *path, int64_t offset,
                           struct weight_reader *weights, const struct param *param,
                           struct range added_tokens) {
    const int64_t rows_at_once = min_of(divide_up(VALUES_AT_ONCE, param->cols), param->rows);
    AUTO_FREE float *values = memory_new((size_t)(rows_at_once * param->cols), sizeof *values);
    for (int64_t row = 0; row < param->rows; row += rows_at_once) {
        const tensor host =
            tensor_of(values, DTYPE_F32, min_of(rows_at_once, param->rows - row), param->cols);
        TRY(weights->read(weights, host, param, (struct block){{row, host.rows}, {0, host.cols}}));
        if (param->added_rows)
            TRY(add_added_rows(host, row, weights, param->added_rows->params, added_tokens));
        TRY(file_write_at(descriptor, values, tensor_bytes(host), offset, path));
        offset += (int64_t)tensor_bytes(host);
    }
    return OK;
}

static status write_tensors(int descriptor, const char *path, struct weight_reader *weights,
                            const struct params *params) {
    const struct param *end = params->items + params->count;
    AUTO_FREE struct stored_tensor *tensors = memory_new((size_t)params->count, sizeof *tensors);
    AUTO(string_list_free) struct string_list names = {0};
    for (const struct param *p = params->items; p < end; p++) {
        if (!is_written(p)) continue;
        AUTO_FREE char *name = string_format(PEFT_PREFIX "%s%s.weight", module_of(params, p).text,
                                             p->lora_a ? ".base_layer" : "");
        string_list_add(&names, name);
        tensors[names.count - 1] =
            (struct stored_tensor){.name = names.items[names.count - 1],
                                   .type = DTYPE_F32,
                                   .dimensions = p->is_vector ? 1 : 2,
                                   .shape = {p->is_vector ? p->cols : p->rows, p->cols}};
    }
    AUTO(buffer_free) struct buffer header = {0};
    safetensors_write_header(&header, tensors, names.count);
    TRY(file_write_at(descriptor, header.bytes, header.size, 0, path));
    const struct stored_tensor *stored = tensors;
    for (const struct param *p = params->items; p < end; p++)
        if (is_written(p))
            TRY(write_tensor(descriptor, path, stored++->offset, weights, p, params->added_tokens));
    return fsync(descriptor) == 0 ? OK : fail_errno("%s: cannot write it", path);
}

/* As PEFT reads it: its modules_to_save are those that learn. */
static void write_config(struct buffer *text, struct adapter adapter, const struct params *params) {
    AUTO(string_list_free) struct string_list learning = {0};
    for (const struct param *p = params->items; p < params->items + params->count; p++)
        if (p->trains && p->usage != USED_AS_ADAPTER)
            string_list_add(&learning, module_of(params, p).text);
    AUTO(string_list_free) struct string_list targets = {0};
    for (size_t i = 0; i < adapter.targets.count; i++) {
        AUTO_FREE char *target =
            renaming_apply(params->architecture.family->in_memory, adapter.targets.items[i]);
        string_list_add(&targets, target);
    }
    adapter.targets = targets;
    adapter.is_for_encoder = params->architecture.is_encoder;
    adapter.whole = learning;
    adapter.frozen = (struct string_list){0};
    adapter.added_tokens = (struct range){0};
    adapter_write(text, &adapter);
}

static status replace_tensors(const char *folder, struct weight_reader *weights,
                              const struct params *params) {
    AUTO_FREE char *path = path_join(folder, PEFT_TENSORS_FILE);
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
    write_config(&config, *adapter, params);
    TRY(replace_tensors(folder, weights, params));
    return replace_file(folder, PEFT_CONFIG_FILE, &config);
}
