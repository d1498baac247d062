/* export.c: writes any model as a Hugging Face folder. */
#include "cli/commands.h"

#include "base/log.h"
#include "cli/arguments.h"
#include "store/folder.h"
#include "store/source.h"

#include <string.h>

static status export_model(const struct grid *grid, const char *model, const char *folder,
                           const char *type_name) {
    const enum dtype type = strcmp(type_name, "bf16") == 0 ? DTYPE_BF16 : DTYPE_F32;
    if (strcmp(type_name, dtype_name(type)) != 0)
        return fail(STATUS_BAD_INPUT, "--dtype is fp32 or bf16, not \"%s\".", type_name);
    struct source source;
    status result = source_open(&source, grid, model);
    if (result.code == STATUS_OK)
        result = folder_export(grid, folder, source.weights, &source.architecture, source.tokenizer,
                               type);
    if (result.code == STATUS_OK)
        log_info("Wrote %s to %s, in %s.", source.description, folder, type_name);
    source_close(&source);
    return result;
}

status command_export(struct grid *grid, int argc, char **argv) {
    const char *type_name = "fp32";
    const struct syntax syntax = {
        "export MODEL DIR [--dtype fp32|bf16]", 2, 2, false, {{"dtype", &type_name, false}}};
    struct arguments arguments;
    status result = arguments_parse(&arguments, &syntax, argc, argv);
    if (result.code == STATUS_OK)
        result = export_model(grid, arguments.words.items[0], arguments.words.items[1], type_name);
    arguments_free(&arguments);
    return result;
}
