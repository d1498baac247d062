/* export.c: writes any model as a Hugging Face folder. */
#include "cli/commands.h"

#include "base/auto.h"
#include "base/log.h"
#include "weights/hf/folder.h"
#include "weights/model_source.h"

#include <string.h>

status command_export(const struct invocation *call) {
    const struct grid *grid = call->grid;
    const char *model = call->arguments.words.items[0], *folder = call->arguments.words.items[1];
    const char *type_name = arguments_option(&call->arguments, "--dtype");
    const char *shard_size = arguments_option(&call->arguments, "--shard-size");
    if (!type_name) type_name = "fp32";
    const enum dtype type = strcmp(type_name, "bf16") == 0 ? DTYPE_BF16 : DTYPE_F32;
    if (strcmp(type_name, dtype_name(type)) != 0)
        return fail(STATUS_BAD_INPUT, "--dtype is fp32 or bf16, not \"%s\".", type_name);
    struct byte_size shard = {FOLDER_SHARD_BYTES};
    if (shard_size && (!byte_size_read(&shard, shard_size) || shard.bytes < 1))
        return fail(STATUS_BAD_INPUT,
                    "--shard-size is a size with its unit, such as 2GB, not \"%s\".", shard_size);
    AUTO(model_source_close) struct model_source source = {0};
    TRY(model_source_open(&source, grid, model));
    TRY(folder_export(grid, folder, source.weights, &source.architecture, source.tokenizer, type,
                      shard.bytes));
    log_info("Wrote %s to %s, in %s.", source.description, folder, type_name);
    return OK;
}
