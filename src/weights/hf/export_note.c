#include "weights/hf/export_note.h"

#include "base/model_json.h"
#include "io/tensors/shard_index.h"
#include "tokenizer/tokenizer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <xxhash.h>

enum { NOTE_LIMIT = 1 << 20, SAMPLES = 1024, SAMPLE_BYTES = 4096 };

static void list_weights(struct string_list *names, const char *folder) {
    for (int i = 0; i < WEIGHTS_NAME_COUNT; i++) {
        AUTO(string_list_free) struct string_list files = {0};
        shard_index_expand(&files, folder, weights_names[i]);
        for (size_t j = 0; j < files.count; j++)
            if (string_ends_with(files.items[j], ".safetensors") ||
                string_ends_with(files.items[j], ".bin"))
                string_list_add(names, files.items[j]);
        if (!string_list_has(names, weights_names[i])) string_list_add(names, weights_names[i]);
    }
}

void export_note_list_replaced(struct string_list *names, const char *folder) {
    /* It goes first and comes back last: nothing loads in between. */
    string_list_add(names, "config.json");
    string_list_add(names, "generation_config.json");
    for (int i = 0; i < TOKENIZER_FILE_NAME_COUNT; i++)
        string_list_add(names, tokenizer_file_names[i]);
    list_weights(names, folder);
}

/* Of the size and of pages all through the file: training changes most of a model's bytes, and a
 * whole pass would double the time of an export. */
static status hash_sample(json_t *hashes, const char *folder, const char *name) {
    AUTO_FREE char *path = path_join(folder, name);
    AUTO_CLOSE const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    const int64_t size = descriptor < 0 ? -1 : lseek(descriptor, 0, SEEK_END);
    if (size < 0) return fail_errno("%s: cannot read it", path);
    const int64_t stride = size / SAMPLES > SAMPLE_BYTES ? size / SAMPLES : SAMPLE_BYTES;
    uint64_t hash = (uint64_t)size;
    for (int64_t at = 0; at < size; at += stride) {
        char page[SAMPLE_BYTES];
        const size_t count = (size_t)(size - at < SAMPLE_BYTES ? size - at : SAMPLE_BYTES);
        TRY(file_read_at(descriptor, page, count, at, path));
        hash = XXH64(page, count, hash);
    }
    json_object_set_new(hashes, name, json_sprintf("%016" PRIx64, hash));
    return OK;
}

static status hash_weights(json_t *hashes, const char *folder) {
    AUTO(string_list_free) struct string_list names = {0};
    list_weights(&names, folder);
    for (size_t i = 0; i < names.count; i++)
        if (folder_holds(folder, names.items[i])) TRY(hash_sample(hashes, folder, names.items[i]));
    return OK;
}

status export_note_write(struct buffer *text, struct export_note note, const char *folder) {
    json_auto_t *hashes = json_object();
    TRY(hash_weights(hashes, folder));
    model_json_write(text,
                     json_pack("{so sI sO}", "origin", json_sprintf("%016" PRIx64, note.origin),
                               "step", (json_int_t)note.step, "files", hashes));
    return OK;
}

bool export_note_read(struct export_note *out, const char *folder) {
    AUTO_FREE char *path = path_join(folder, EXPORT_NOTE_FILE);
    json_auto_t *root = NULL, *found = json_object();
    if (model_json_read(&root, path, NOTE_LIMIT).code != STATUS_OK ||
        hash_weights(found, folder).code != STATUS_OK)
        return false;
    const char *name;
    json_t *hash;
    json_object_foreach(found, name, hash) {
        if (!json_equal(hash, json_object_get(json_object_get(root, "files"), name))) return false;
    }
    *out = (struct export_note){strtoull(model_json_text(root, "origin"), NULL, 16),
                                .step = model_json_whole(json_object_get(root, "step"), INT32_MAX)};
    return out->step >= 0;
}

/* The name of one of a model's files that the folder holds, as a new string; or NULL. */
static char *first_model_file(const char *folder) {
    AUTO(string_list_free) struct string_list names = {0};
    export_note_list_replaced(&names, folder);
    string_list_add(&names, "adapter_config.json");
    for (size_t i = 0; i < names.count; i++)
        if (folder_holds(folder, names.items[i])) return string_copy(names.items[i]);
    return NULL;
}

bool export_note_finds_model(const char *folder) {
    AUTO_FREE char *name = first_model_file(folder);
    return name != NULL;
}

status export_note_check(struct export_note note, const char *folder) {
    AUTO_FREE char *name = first_model_file(folder);
    const bool has_note = folder_holds(folder, EXPORT_NOTE_FILE);
    struct export_note found;
    const bool is_intact = has_note && export_note_read(&found, folder);
    if (!name || (is_intact && found.origin == note.origin) || (note.is_runs_own && !has_note))
        return OK;
    return fail(STATUS_BAD_INPUT, "%s: it holds %s, %s, and an export would replace that.\n%s.",
                folder, name,
                is_intact  ? "of another run or model"
                : has_note ? "with weights that have changed since they were exported"
                           : "which is not from an earlier export of this model",
                note.is_runs_own ? "Move that folder away, and give the same command"
                                 : "Export to a new folder, or remove this one first");
}
