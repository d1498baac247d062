#include "weights/hf/export_note.h"

#include "arch/embedder.h"
#include "base/model_json.h"
#include "base/stop.h"
#include "io/tensors/module_list.h"
#include "io/tensors/shard_index.h"
#include "tokenizer/tokenizer.h"

#include <inttypes.h>

enum { NOTE_LIMIT = 1 << 20 };

/* In each folder that an export may give a dense module. */
static void list_in_dense(struct string_list *names, const char *file) {
    struct embedder all_dense = {0};
    for (int i = 0; i < MOST_VECTOR_MODULES; i++) {
        all_dense.modules[i].width = 1;
        AUTO_FREE char *name = path_join(embedder_module_folder(&all_dense, i).text, file);
        string_list_add(names, name);
    }
}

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
    list_in_dense(names, WEIGHTS_FILE);
}

void export_note_list_replaced(struct string_list *names, const char *folder) {
    /* It goes first and comes back last: nothing loads in between. */
    string_list_add(names, "config.json");
    string_list_add(names, "generation_config.json");
    for (int i = 0; i < TOKENIZER_FILE_NAME_COUNT; i++)
        string_list_add(names, tokenizer_file_names[i]);
    list_weights(names, folder);
    string_list_add(names, MODULES_FILE);
    string_list_add(names, SENTENCE_TEXT_FILE);
    string_list_add(names, SENTENCE_PROMPTS_FILE);
    string_list_add(names, POOLING_FOLDER "/config.json");
    list_in_dense(names, "config.json");
}

static json_t *hexadecimal(uint64_t value) { return json_sprintf("%016" PRIx64, value); }

/* With an adapter beside them, the weights are another model's. */
static status hash_weights(json_t *hashes, const char *folder) {
    AUTO(string_list_free) struct string_list names = {0};
    list_weights(&names, folder);
    string_list_add(&names, "adapter_config.json");
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = path_join(folder, names.items[i]);
        if (!path_exists(path)) continue;
        uint64_t hash;
        TRY(file_hash(&hash, path));
        json_object_set_new(hashes, names.items[i], hexadecimal(hash));
    }
    return OK;
}

static status read_note(struct export_note *out, json_t **root, const char *folder) {
    AUTO_FREE char *path = path_join(folder, EXPORT_NOTE_FILE);
    TRY(model_json_read(root, path, NOTE_LIMIT));
    *out = (struct export_note){strtoull(model_json_text(*root, "origin"), NULL, 16),
                                .step = model_json_whole(json_object_get(*root, "step"), INT32_MAX),
                                .branch = strtoull(model_json_text(*root, "branch"), NULL, 16)};
    return OK;
}

static status refuse(struct export_note note, const char *folder, const char *name,
                     const char *whose) {
    return fail(STATUS_BAD_INPUT, "%s: it holds %s, %s, and an export would replace that.\n%s.",
                folder, name, whose,
                note.is_runs_own ? "Move that folder away, and give the same command"
                                 : "Export to a new folder, or remove this one first");
}

/* The origin alone decides the weights of step 0. */
static status check_branch(struct export_note note, const json_t *hashes, const char *folder) {
    json_auto_t *root = NULL;
    struct export_note found;
    if (note.is_runs_own || !export_note_finds_model(folder) ||
        read_note(&found, &root, folder).code != STATUS_OK)
        return OK;
    const bool is_same = (note.branch && found.branch == note.branch) ||
                         (!note.step && !found.step) ||
                         json_equal(hashes, json_object_get(root, "files"));
    return is_same ? OK : refuse(note, folder, "other weights", "of another run or a copy of this");
}

status export_note_write(struct buffer *text, struct export_note note, const char *staged,
                         const char *folder) {
    json_auto_t *hashes = json_object();
    TRY(hash_weights(hashes, staged));
    TRY(check_branch(note, hashes, folder));
    model_json_write(text, json_pack("{so so sI sO}", "origin", hexadecimal(note.origin), "branch",
                                     hexadecimal(note.is_runs_own ? 0 : note.branch), "step",
                                     (json_int_t)note.step, "files", hashes));
    return OK;
}

bool export_note_read(struct export_note *out, const char *folder) {
    json_auto_t *root = NULL, *found = json_object();
    struct export_note note;
    if (read_note(&note, &root, folder).code != STATUS_OK ||
        hash_weights(found, folder).code != STATUS_OK)
        return false;
    const char *name;
    json_t *hash;
    json_object_foreach(found, name, hash) {
        if (!json_equal(hash, json_object_get(json_object_get(root, "files"), name))) return false;
    }
    *out = note;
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
    TRY(stop_check()); /* A stop cuts the reading short. */
    if (!name || (is_intact && found.origin == note.origin) || (note.may_find_no_note && !has_note))
        return OK;
    return refuse(note, folder, name,
                  is_intact  ? "of another run or model"
                  : has_note ? "with weights that have changed since they were exported"
                             : "which is not from an earlier export of this model");
}
