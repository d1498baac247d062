/* export.c: writes any model as a Hugging Face folder. */
#include "cli/commands.h"

#include "base/log.h"
#include "cli/arguments.h"
#include "store/folder.h"
#include "store/source.h"

#include <string.h>

static status export_model(const struct grid *grid, const char *model, const char *folder,
                           const char *type_name, const char *shard_size) {
    const enum dtype type = strcmp(type_name, "bf16") == 0 ? DTYPE_BF16 : DTYPE_F32;
    if (strcmp(type_name, dtype_name(type)) != 0)
        return fail(STATUS_BAD_INPUT, "--dtype is fp32 or bf16, not \"%s\".", type_name);
    struct byte_size shard = {FOLDER_SHARD_BYTES};
    if (shard_size && (!byte_size_read(&shard, shard_size) || shard.bytes < 1))
        return fail(STATUS_BAD_INPUT,
                    "--shard-size is a size with its unit, such as 2GB, not \"%s\".", shard_size);
    struct source source;
    status result = source_open(&source, grid, model);
    if (result.code == STATUS_OK)
        result = folder_export_sharded(grid, folder, source.weights, &source.architecture,
                                       source.tokenizer, type, shard.bytes);
    if (result.code == STATUS_OK)
        log_info("Wrote %s to %s, in %s.", source.description, folder, type_name);
    source_close(&source);
    return result;
}

status command_export(struct grid *grid, int argc, char **argv) {
    const char *type_name = "fp32", *shard_size = NULL;
    const struct syntax syntax = {
        .usage = "export MODEL DIR [--dtype fp32|bf16] [--shard-size SIZE]",
        .least_words = 2,
        .most_words = 2,
        .options = {{"dtype", &type_name, false}, {"shard-size", &shard_size, false}}};
    struct arguments arguments;
    status result = arguments_parse(&arguments, &syntax, argc, argv);
    if (result.code == STATUS_OK)
        result = export_model(grid, arguments.words.items[0], arguments.words.items[1], type_name,
                              shard_size);
    arguments_free(&arguments);
    return result;
}
