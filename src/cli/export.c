/* export.c: writes any model as a Hugging Face folder. */
#include "cli/commands.h"

#include "base/auto.h"
#include "base/files.h"
#include "base/log.h"
#include "base/stop.h"
#include "checkpoint/directory.h"
#include "train/model_card.h"
#include "weights/average.h"
#include "weights/hf/folder.h"
#include "weights/hf/manifest_file.h"
#include "weights/model_source.h"
#include "weights/transform/fingerprint.h"

#include <string.h>
#include <xxhash.h>

/* The path counts, since a copy of a run can train on differently. `inner` is in its folder. */
static uint64_t branch_of(const struct train_state *state, const char *inner) {
    AUTO_FREE char *output = path_parent(inner);
    return XXH64(output, strlen(output), state->random_id);
}

/* The branch of the run whose model/ this folder is, if that run has this origin; else 0. */
static uint64_t branch_of_owner(const struct grid *grid, const char *folder, uint64_t origin) {
    AUTO_FREE char *whole = path_absolute(folder), *output = path_parent(whole);
    struct checkpoint_dir_steps steps;
    checkpoint_dir_list(grid, &steps, output);
    struct train_state state = {0};
    if (grid_is_leader(grid) && steps.count && strcmp(path_name(whole), "model") == 0) {
        AUTO_FREE char *newest = checkpoint_dir_path(output, steps.items[0]);
        checkpoint_read_train_state(&state, newest);
    }
    free(steps.items);
    uint64_t branch = state.run_id == origin ? branch_of(&state, whole) : 0;
    grid_broadcast(grid, &branch, sizeof branch);
    return branch;
}

/* The export of an export is of the same run. */
static status find_origin(struct export_note *out, const struct grid *grid,
                          const struct model_source *source) {
    const struct train_state *state = &source->train_state;
    *out = (struct export_note){state->run_id, .step = state->step};
    AUTO_FREE char *whole = path_absolute(source->description), *checkpoints = path_parent(whole);
    if (out->origin) out->branch = branch_of(state, checkpoints);
    if (grid_is_leader(grid) && !out->origin) export_note_read(out, source->description);
    TRY(grid_agree_patiently(grid, stop_check()));
    grid_broadcast(grid, out, sizeof *out);
    if (!out->origin)
        return fingerprint_model(&out->origin, grid, source->weights, &source->architecture, NULL);
    if (!out->branch) out->branch = branch_of_owner(grid, source->description, out->origin);
    return OK;
}

static status refuse_own_folder(const char *model, const char *folder) {
    AUTO_FREE char *from = path_absolute(model), *to = path_absolute(folder);
    if (!folder_holds(folder, "config.json") || strcmp(from, to) != 0) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: the export would replace the model that it is made from. Export to a new "
                "folder.",
                folder);
}

static status list_models(struct string_list *models, const struct invocation *call) {
    const struct string_list *words = &call->arguments.words;
    int last = 0;
    TRY(arguments_count(&last, &call->arguments, "--last"));
    for (size_t i = 0; i + 1 < words->count; i++) {
        TRY(ON_LEADER(call->grid,
                      refuse_own_folder(words->items[i], words->items[words->count - 1])));
        if (last)
            TRY(average_list_last(models, call->grid, words->items[i], last));
        else
            string_list_add(models, words->items[i]);
    }
    for (size_t i = 0; models->count > 1 && i < models->count; i++)
        log_info("Averaging %s.", models->items[i]);
    return OK;
}

/* No model's scores or settings hold for a mean. */
static status write_card(struct buffer *card, const struct model_source *source, size_t models) {
    if (models == 1) return model_card_write_for_export(card, source);
    return model_card_write(card, &(struct model_card){.architecture = &source->architecture,
                                                       .state = &source->train_state,
                                                       .averaged = models});
}

status command_export(const struct invocation *call) {
    const struct grid *grid = call->grid;
    const char *folder = call->arguments.words.items[call->arguments.words.count - 1];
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
    AUTO(string_list_free) struct string_list models = {0};
    TRY(list_models(&models, call));
    AUTO(model_source_close) struct model_source source = {0};
    TRY(models.count == 1 ? model_source_open(&source, grid, models.items[0])
                          : average_open(&source, grid, &models));
    if (models.count > 1) manifest_file_carry(&source.extras, NULL); /* It told of only one. */
    struct export_note note;
    TRY(find_origin(&note, grid, &source));
    note.is_runs_own = note.branch && branch_of_owner(grid, folder, note.origin) == note.branch;
    AUTO(buffer_free) struct buffer card = {0};
    TRY(grid_agree_patiently(grid,
                             grid_is_leader(grid) ? write_card(&card, &source, models.count) : OK));
    TRY(folder_export(grid, folder, source.weights, &source.architecture, source.tokenizer,
                      source.extras, &card, type, shard.bytes, note));
    log_info("Wrote %s to %s, in %s.", source.description, folder, type_name);
    return OK;
}
