#include "weights/hf/state_dict.h"

#include "base/auto.h"
#include "base/files.h"
#include "io/tensors/shard_index.h"

#include <dirent.h>
#include <string.h>

struct state_entry {
    const char *name;
    const struct stored_tensor *stored;
    bool is_claimed;
};

/* ---- Files ---- */

static int is_lightning_file(const struct dirent *item) {
    return item->d_name[0] != '.' && string_ends_with(item->d_name, ".ckpt");
}

static status list_lightning_file(struct string_list *names, const char *folder) {
    struct dirent **items = NULL;
    const int count = scandir(folder, &items, is_lightning_file, alphasort);
    for (int i = 0; i < count; i++) {
        string_list_add(names, items[i]->d_name);
        free(items[i]);
    }
    free((void *)items);
    if (count == 1) return OK;
    if (count > 1)
        return fail(STATUS_BAD_INPUT,
                    "%s: there are several checkpoints here, such as %s and %s. Name one of them "
                    "in place of the folder.",
                    folder, names->items[0], names->items[1]);
    return fail(STATUS_BAD_INPUT,
                "%s: there is no model.safetensors or pytorch_model.bin, nor an index of shards, "
                "nor a .ckpt file.",
                folder);
}

static status list_names(struct string_list *names, const char *folder) {
    for (int i = 0; i < WEIGHTS_NAME_COUNT; i++)
        if (folder_holds(folder, weights_names[i]))
            return shard_index_expand(names, folder, weights_names[i]);
    return list_lightning_file(names, folder);
}

status state_dict_list_files(struct string_list *paths, const char *path) {
    if (!path_is_folder(path)) {
        string_list_add(paths, path);
        return OK;
    }
    AUTO(string_list_free) struct string_list names = {0};
    TRY(list_names(&names, path));
    for (size_t i = 0; i < names.count; i++) {
        if (!folder_holds(path, names.items[i]))
            return fail(STATUS_BAD_INPUT,
                        "%s: the shard %s, which the index names, is missing. Copy or download it "
                        "again.",
                        path, names.items[i]);
        AUTO_FREE char *file = path_join(path, names.items[i]);
        string_list_add(paths, file);
    }
    return OK;
}

/* ---- Names ---- */

static int compare_names(const void *left, const void *right) {
    return strcmp(((const struct state_entry *)left)->name,
                  ((const struct state_entry *)right)->name);
}

static status index_tensors(struct state_dict *dict) {
    size_t total = 0;
    for (size_t i = 0; i < dict->file_count; i++) total += dict->files[i]->count;
    struct state_entry *entries = dict->entries = memory_new(total, sizeof *entries);
    for (size_t i = 0; i < dict->file_count; i++) {
        const struct stored_tensor *tensors = dict->files[i]->tensors;
        for (size_t j = 0; j < dict->files[i]->count; j++)
            entries[dict->count++] = (struct state_entry){tensors[j].name, &tensors[j], false};
    }
    qsort(entries, total, sizeof *entries, compare_names);
    for (size_t i = 1; i < total; i++)
        if (compare_names(&entries[i - 1], &entries[i]) == 0)
            return fail(STATUS_BAD_INPUT, "%s: the tensor %s is also in %s.",
                        entries[i].stored->storage->path, entries[i].name,
                        path_name(entries[i - 1].stored->storage->path));
    return OK;
}

/* The prefix is what comes before a name that every model has once. */
static status find_prefix(struct state_dict *dict, const char *path) {
    static const char anchor[] = "encoder.block.0.layer.0.layer_norm.weight";
    AUTO(string_list_free) struct string_list found = {0};
    for (size_t i = 0; i < dict->count; i++) {
        const char *name = dict->entries[i].name;
        if (!string_ends_with(name, anchor)) continue;
        AUTO_FREE char *prefix = string_format("%.*s", (int)(strlen(name) - strlen(anchor)), name);
        if (!prefix[0]) return OK;
        if (string_ends_with(prefix, ".")) string_list_add(&found, prefix);
    }
    if (found.count > 1)
        return fail(STATUS_BAD_INPUT,
                    "%s: it holds several models, under prefixes such as \"%.100s\" and "
                    "\"%.100s\". Save the one that you want with its save_pretrained().",
                    path, found.items[0], found.items[1]);
    if (found.count) dict->prefix = string_copy(found.items[0]);
    return OK;
}

status state_dict_open(struct state_dict *out, const char *path) {
    *out = (struct state_dict){0};
    AUTO(string_list_free) struct string_list paths = {0};
    TRY(state_dict_list_files(&paths, path));
    out->files = memory_new(paths.count, sizeof(struct tensor_file *));
    for (size_t i = 0; i < paths.count; i++)
        TRY(tensor_file_open(&out->files[out->file_count++], paths.items[i]));
    TRY(index_tensors(out));
    return find_prefix(out, path);
}

void state_dict_close(struct state_dict *dict) {
    for (size_t i = 0; i < dict->file_count; i++) tensor_file_close(dict->files[i]);
    free(dict->files);
    free(dict->entries);
    free(dict->prefix);
}

const struct stored_tensor *state_dict_claim(struct state_dict *dict, const char *name) {
    AUTO_FREE char *whole = string_format("%s%s", dict->prefix ? dict->prefix : "", name);
    struct state_entry *entry = bsearch(&(struct state_entry){.name = whole}, dict->entries,
                                        dict->count, sizeof *entry, compare_names);
    /* Once all are claimed, threads may look them up at once. */
    if (entry && !entry->is_claimed) entry->is_claimed = true;
    return entry ? entry->stored : NULL;
}

void state_dict_list_unclaimed(struct string_list *names, const struct state_dict *dict) {
    for (const struct state_entry *e = dict->entries; e < dict->entries + dict->count; e++) {
        const bool has_prefix = dict->prefix && string_starts_with(e->name, dict->prefix);
        if (!e->is_claimed)
            string_list_add(names, e->name + (has_prefix ? strlen(dict->prefix) : 0));
    }
}
