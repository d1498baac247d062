/* inspect.c: describes a run or one checkpoint as JSON, and verifies the checksums. */
#include "cli/commands.h"

#include "arch/config.h"
#include "base/auto.h"
#include "base/files.h"
#include "checkpoint/directory.h"
#include "cli/inspect_text.h"
#include "cli/json_output.h"
#include "job/state.h"
#include "model/parameters.h"
#include "weights/model_source.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>

static json_t *json_field(const struct train_state *progress,
                          const struct train_state_field *field) {
    const void *member = (const char *)progress + field->offset;
    switch (field->kind) {
    case TRAIN_STATE_INTEGER: return json_integer(*(const int64_t *)member);
    case TRAIN_STATE_REAL:
        return isfinite(*(const double *)member) ? json_real(*(const double *)member) : json_null();
    case TRAIN_STATE_FINGERPRINT: return json_sprintf("%016" PRIx64, *(const uint64_t *)member);
    case TRAIN_STATE_ENDING: return json_string(train_state_ending_name(progress->ending));
    default: return json_text(member);
    }
}

static void describe_header(json_t *out, const struct checkpoint_header *header) {
    for (const struct train_state_field *field = train_state_fields; field->name; field++)
        json_object_set_new(out, field->name, json_field(&header->train_state, field));

    AUTO_PARAMS struct params *params = params_whole(&header->architecture, NULL);
    json_object_set_new(out, "parameters", json_integer(params_total(params)));
    json_object_set_new(out, "tokenizer_size", json_integer(tokenizer_size(header->tokenizer)));

    AUTO(buffer_free) struct buffer config = {0};
    config_write(&config, &header->architecture);
    json_object_set_new(out, "config", json_loads(buffer_text(&config), 0, NULL));
    if (header->adapter.rank) {
        buffer_clear(&config);
        adapter_write(&config, &header->adapter);
        json_object_set_new(out, "adapter", json_loads(config.bytes, 0, NULL));
    }
    json_object_set_new(out, "settings", json_text(header->settings));
}

static status describe_contents(json_t *out, const char *path) {
    int64_t version;
    TRY(checkpoint_read_version(&version, path));
    json_object_set_new(out, "format_version", json_integer(version));
    struct checkpoint_header header;
    TRY(checkpoint_read_header(&header, path));
    describe_header(out, &header);
    checkpoint_header_free(&header);
    return OK;
}

/* Fills `out` on the leader, even when it fails. Collective over all ranks. */
static status describe_checkpoint(json_t *out, const struct grid *grid, const char *path) {
    struct stat info = {0};
    stat(path, &info);
    json_object_set_new(out, "path", json_text(path));
    json_object_set_new(out, "bytes", json_integer(info.st_size));
    status result = checkpoint_verify(grid, path);
    if (result.code == STATUS_OK) result = ON_LEADER(grid, describe_contents(out, path));
    json_object_set_new(out, "whole", json_boolean(result.code == STATUS_OK));
    if (result.code != STATUS_OK) json_object_set_new(out, "error", json_text(result.message));
    return result;
}

static bool has_vanished(const struct grid *grid, const char *path) {
    bool is_gone = !path_exists(path);
    grid_broadcast(grid, &is_gone, sizeof is_gone);
    return is_gone;
}

/* Describes every checkpoint, oldest first, and returns the last failure. */
static status describe_checkpoint_dir(json_t *list, const struct grid *grid, const char *output) {
    struct checkpoint_dir_steps steps;
    status result = checkpoint_dir_list(grid, &steps, output);
    for (size_t i = steps.count; i-- > 0;) {
        AUTO_FREE char *path = checkpoint_dir_path(output, steps.items[i]);
        json_auto_t *checkpoint = json_pack("{sI}", "step", (json_int_t)steps.items[i]);
        const status described = describe_checkpoint(checkpoint, grid, path);
        /* A live run may have deleted it meanwhile. */
        if (described.code == STATUS_OK || !has_vanished(grid, path)) {
            json_array_append(list, checkpoint);
            if (described.code != STATUS_OK) result = described;
        }
    }
    free(steps.items);
    return result;
}

static status describe_run(json_t *out, const struct grid *grid, const char *output) {
    json_t *run_status = grid_is_leader(grid) ? state_read(output) : NULL, *list = json_array();
    const status result = describe_checkpoint_dir(list, grid, output);
    const status found =
        !grid_is_leader(grid) || run_status || json_array_size(list) > 0
            ? OK
            : fail(STATUS_BAD_INPUT,
                   "%s: holds no status.json and no checkpoints/step-N.h5. Give the folder that "
                   "was run.output, or one checkpoint file.",
                   output);
    json_object_set_new(out, "path", json_text(output));
    json_object_update(out, run_status);
    json_object_set_new(out, "whole", json_boolean(result.code == STATUS_OK));
    json_object_set_new(out, "checkpoints", list);
    json_decref(run_status);
    const status agreed = grid_agree(grid, found);
    if (agreed.code != STATUS_OK) json_object_clear(out);
    return result.code != STATUS_OK ? result : agreed;
}

static status verify_base(const struct grid *grid, const char *path) {
    AUTO(model_source_close) struct model_source source = {0};
    TRY(model_source_open_checkpoint(&source, grid, path));
    return model_source_add_base(&source, grid, NULL);
}

/* A run's checkpoints share a base, so only the newest one is read. Collective over all ranks. */
static status describe_base(json_t *description, const struct grid *grid, const char *path) {
    const json_t *list = json_object_get(description, "checkpoints");
    json_t *newest = list ? json_array_get(list, json_array_size(list) - 1) : description;
    AUTO_FREE char *file = NULL;
    if (json_object_get(newest, "adapter"))
        file = list ? checkpoint_dir_path(path, json_integer_value(json_object_get(newest, "step")))
                    : string_copy(path);
    grid_broadcast_string(grid, &file);
    if (!file) return OK;
    const status verified = verify_base(grid, file);
    json_object_set_new(newest, "base_verified", json_boolean(verified.code == STATUS_OK));
    return verified;
}

status command_inspect(const struct invocation *call) {
    const struct grid *grid = call->grid;
    const char *path = call->arguments.words.items[0];
    bool is_run = path_is_folder(path);
    grid_broadcast(grid, &is_run, sizeof is_run);
    json_auto_t *description = json_object();
    status result = (is_run ? describe_run : describe_checkpoint)(description, grid, path);
    if (result.code == STATUS_OK) result = describe_base(description, grid, path);
    if (!grid_is_leader(grid) || json_object_size(description) == 0) return result;
    if (arguments_option(&call->arguments, "--json"))
        json_print_line(description, 0);
    else
        inspect_print_text(description);
    return result;
}
