/* Decides which files a model needs, and whether the cache already has them. */
#include "io/hub/hub.h"

#include "base/auto.h"
#include "base/environment.h"
#include "base/files.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/model_json.h"
#include "io/hub/cache.h"
#include "io/tensors/module_list.h"
#include "io/tensors/shard_index.h"

#include <ctype.h>

enum { LONGEST_NAME_PART = 96, JSON_LIMIT = 16 << 20 };

/* Any may be absent. A repository with none that marks a model is not worth more requests. */
static const struct {
    const char *name;
    bool marks_model;
} small_files[] = {
    {"config.json", true},
    {"tokenizer_config.json", true},
    {"spiece.model", true},
    {"tokenizer.json", true},
    {"added_tokens.json", false},
    {"special_tokens_map.json", false},
    {"generation_config.json", false},
};

static bool is_name_part(const char *part, size_t length) {
    if (length == 0 || length > LONGEST_NAME_PART) return false;
    for (size_t i = 0; i < length; i++) {
        const bool is_inner = i > 0 && i + 1 < length;
        const bool is_single_mark = strchr("-.", part[i]) && is_inner && part[i - 1] != part[i];
        if (!isalnum((unsigned char)part[i]) && part[i] != '_' && !is_single_mark) return false;
    }
    return true;
}

bool hub_is_name(const char *text) {
    const size_t first = strcspn(text, "/");
    return is_name_part(text, first) &&
           (!text[first] || is_name_part(text + first + 1, strlen(text + first + 1)));
}

/* The name of the variable that forbids requests, or NULL. */
static const char *offline_variable(void) {
    const char *name =
        environment_value("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    return environment_is_true(name) ? name : NULL;
}

/* ---- What the cache holds ---- */

/* NULL if the file is absent or invalid, which the file's reader reports later. */
static json_t *cached_json(const struct hub_cache *cache, const char *file) {
    if (!hub_cache_has(cache, file)) return NULL;
    AUTO_FREE char *path = path_join(cache->snapshot, file);
    json_t *root;
    model_json_read(&root, path, JSON_LIMIT);
    return root;
}

static bool has_tokenizer(const struct hub_cache *cache) {
    if (hub_cache_has(cache, "spiece.model") || hub_cache_has(cache, "tokenizer.json")) return true;
    if (hub_cache_has(cache, "tokenizer.model") || hub_cache_has(cache, "vocab.txt")) return true;
    if (hub_cache_has(cache, "vocab.json") && hub_cache_has(cache, "merges.txt")) return true;
    json_auto_t *config = cached_json(cache, "tokenizer_config.json");
    return strcmp(model_json_text(config, "tokenizer_class"), "ByT5Tokenizer") == 0;
}

static bool has_all_of(const struct hub_cache *cache, const char *weights_name) {
    AUTO(string_list_free) struct string_list files = {0};
    bool has_all = shard_index_expand(&files, cache->snapshot, weights_name).code == STATUS_OK;
    for (size_t i = 0; i < files.count; i++) has_all &= hub_cache_has(cache, files.items[i]);
    return has_all;
}

static bool has_weights(const struct hub_cache *cache) {
    if (!hub_cache_has(cache, "config.json")) return false;
    for (int i = 0; i < WEIGHTS_NAME_COUNT; i++)
        if (hub_cache_has(cache, weights_names[i])) return has_all_of(cache, weights_names[i]);
    return false;
}

static bool is_settled(const struct hub_cache *cache, const char *file) {
    return hub_cache_has(cache, file) || hub_cache_knows_absent(cache, file);
}

/* Lists the files of sentence-transformers that an encoder may have, as far as those in the cache
 * tell. A faulty list of modules is reported by its reader. */
static void list_module_files(struct string_list *files, const struct hub_cache *cache) {
    json_auto_t *config = cached_json(cache, "config.json");
    const char *name =
        json_string_value(json_array_get(json_object_get(config, "architectures"), 0));
    if (!name || !strstr(name, "Encoder")) return;
    string_list_add(files, MODULES_FILE);
    AUTO(module_list_free) struct module_list list = {0};
    if (module_list_read(&list, cache->snapshot).code != STATUS_OK) return;
    string_list_add(files, SENTENCE_TEXT_FILE);
    string_list_add(files, SENTENCE_PROMPTS_FILE);
    for (size_t i = 0; i < list.paths.count; i++) {
        const char *folder = list.paths.items[i];
        AUTO_FREE char *own = path_join(folder, "config.json"),
                       *weights = path_join(folder, WEIGHTS_FILE),
                       *pickled = path_join(folder, "pytorch_model.bin");
        if (strcmp(list.classes.items[i], "Normalize") != 0) string_list_add(files, own);
        if (strcmp(list.classes.items[i], "Dense") != 0) continue;
        string_list_add(files, hub_cache_knows_absent(cache, weights) ? pickled : weights);
    }
}

/* The first of those that has not been asked for, as a new string; or NULL. */
static char *next_module_file(const struct hub_cache *cache, const struct string_list *asked) {
    AUTO(string_list_free) struct string_list files = {0};
    list_module_files(&files, cache);
    for (size_t i = 0; i < files.count; i++)
        if (!is_settled(cache, files.items[i]) && !string_list_has(asked, files.items[i]))
            return string_copy(files.items[i]);
    return NULL;
}

/* A model is of use without its tokenizer, since model.tokenizer can name another. */
static bool is_usable(const struct hub_cache *cache, enum hub_need need) {
    return need == HUB_MODEL ? has_weights(cache) : has_tokenizer(cache);
}

static bool is_complete(const struct hub_cache *cache, enum hub_need need) {
    const bool has_none = hub_cache_knows_absent(cache, "spiece.model") &&
                          hub_cache_knows_absent(cache, "tokenizer.json") &&
                          (hub_cache_knows_absent(cache, "vocab.json") ||
                           hub_cache_knows_absent(cache, "merges.txt"));
    AUTO_FREE char *unasked =
        need == HUB_MODEL ? next_module_file(cache, &(struct string_list){0}) : NULL;
    return is_usable(cache, need) && !unasked && (has_none || has_tokenizer(cache));
}

/* ---- Downloading ---- */

static status choose_commit(struct hub_cache *cache, struct hub_client *client) {
    for (size_t i = 0; i < COUNT_OF(small_files); i++) {
        if (!small_files[i].marks_model) continue;
        struct hub_file found;
        TRY(hub_client_describe(client, &found, "main", small_files[i].name));
        if (found.presence != HUB_PRESENT) continue;
        if (hub_cache_choose(cache, found.commit)) return OK;
        return fail(STATUS_IO, "the server's answer names no valid commit. Is HF_ENDPOINT a hub, "
                               "and does a proxy stand in the way?");
    }
    return fail(STATUS_BAD_INPUT,
                "there is no such folder, and the hub has no model of this name. Check the name.");
}

/* A file that the repository lacks is no failure. */
static status fetch_file(const struct hub_cache *cache, struct hub_client *client,
                         const char *file) {
    if (is_settled(cache, file)) return OK;
    struct hub_file found;
    TRY(hub_client_describe(client, &found, cache->commit, file));
    if (found.presence == HUB_ABSENT) hub_cache_note_absent(cache, file);
    return found.presence == HUB_PRESENT ? hub_cache_add(cache, client, file, &found) : OK;
}

static status fetch_shards(const struct hub_cache *cache, struct hub_client *client,
                           const char *weights_name) {
    AUTO(string_list_free) struct string_list shards = {0};
    TRY(shard_index_expand(&shards, cache->snapshot, weights_name));
    for (size_t i = 0; i < shards.count; i++) {
        TRY(fetch_file(cache, client, shards.items[i]));
        if (!hub_cache_has(cache, shards.items[i]))
            return fail(STATUS_BAD_INPUT, "the hub lacks the shard %s, which its index names.",
                        shards.items[i]);
    }
    return OK;
}

static bool is_gemma(const struct hub_cache *cache) {
    json_auto_t *config = cached_json(cache, "config.json");
    return string_starts_with(model_json_text(config, "model_type"), "t5gemma");
}

/* Spares gigabytes of a model that could never load. T5's other kin have a "d_kv". */
static status refuse_strangers(const struct hub_cache *cache) {
    json_auto_t *config = cached_json(cache, "config.json");
    if (!config) return fail(STATUS_BAD_INPUT, "this repository has no valid config.json.");
    const char *type = model_json_text(config, "model_type");
    if (json_object_get(config, "d_kv") || strcmp(type, "t5") == 0 || is_gemma(cache)) return OK;
    return fail(STATUS_BAD_INPUT, "this is not a T5: its \"model_type\" is \"%s\".", type);
}

/* An adapter beside a model decides what the repository means. */
static status fetch_adapter(const struct hub_cache *cache, struct hub_client *client) {
    TRY(fetch_file(cache, client, "adapter_config.json"));
    if (!hub_cache_has(cache, "adapter_config.json")) return OK;
    TRY(fetch_file(cache, client, "adapter_model.safetensors"));
    if (hub_cache_has(cache, "adapter_model.safetensors")) return OK;
    return fetch_file(cache, client, "adapter_model.bin");
}

static status fetch_modules(const struct hub_cache *cache, struct hub_client *client) {
    AUTO(string_list_free) struct string_list asked = {0};
    for (;;) {
        AUTO_FREE char *file = next_module_file(cache, &asked);
        if (!file) return OK;
        string_list_add(&asked, file);
        TRY(fetch_file(cache, client, file));
    }
}

static status fetch_weights(const struct hub_cache *cache, struct hub_client *client) {
    if (has_weights(cache)) return OK; /* Perhaps in a form that comes later in the list. */
    for (int i = 0; i < WEIGHTS_NAME_COUNT; i++) {
        TRY(fetch_file(cache, client, weights_names[i]));
        if (hub_cache_has(cache, weights_names[i]))
            return fetch_shards(cache, client, weights_names[i]);
    }
    return fail(
        STATUS_BAD_INPUT,
        "this repository has no model.safetensors or pytorch_model.bin, whole or in shards.");
}

/* The branch moves to the new commit last, so a fetch that fails leaves the old one in use. */
static status fetch_all(struct hub_cache *cache, struct hub_client *client, enum hub_need need) {
    if (!cache->is_pinned) TRY(choose_commit(cache, client));
    for (size_t i = 0; i < COUNT_OF(small_files); i++)
        TRY(fetch_file(cache, client, small_files[i].name));
    if (!has_tokenizer(cache)) {
        TRY(fetch_file(cache, client, "vocab.json"));
        TRY(fetch_file(cache, client, "merges.txt"));
    }
    if (!has_tokenizer(cache)) TRY(fetch_file(cache, client, "tokenizer.model"));
    if (!has_tokenizer(cache)) TRY(fetch_file(cache, client, "vocab.txt"));
    if (is_gemma(cache)) TRY(fetch_file(cache, client, "chat_template.jinja"));
    if (need == HUB_MODEL) {
        TRY(refuse_strangers(cache));
        TRY(fetch_modules(cache, client));
        TRY(fetch_weights(cache, client));
        TRY(fetch_adapter(cache, client));
    }
    if (!is_usable(cache, need))
        return fail(STATUS_BAD_INPUT,
                    "this repository has no spiece.model, tokenizer.json or vocab.json.");
    return hub_cache_publish(cache);
}

/* An adapter's repository lacks a model's files, which would be a misleading cause to give. */
static status blame_adapter(status refusal, struct hub_client *client) {
    struct hub_file found;
    const status asked = hub_client_describe(client, &found, "main", "adapter_config.json");
    if (asked.code == STATUS_STOPPED) return asked;
    if (asked.code != STATUS_OK || found.presence != HUB_PRESENT) return refusal;
    return fail(STATUS_BAD_INPUT,
                "this is a PEFT adapter, which is read only from a folder.\nRun `hf download %s "
                "--local-dir adapter`, and name that folder instead.",
                hub_client_name(client));
}

static status download(char **folder, bool *is_cut_off, const char *name, const char *commit,
                       enum hub_need need) {
    AUTO(hub_cache_close) struct hub_cache cache = {0};
    hub_cache_open(&cache, name, commit);
    AUTO_FREE char *token = hub_cache_token();
    struct hub_client *client = hub_client_create(name, token);
    status result = fetch_all(&cache, client, need);
    if (result.code == STATUS_BAD_INPUT) result = blame_adapter(result, client);
    *is_cut_off = result.code == STATUS_IO && !hub_client_was_answered(client);
    if (result.code == STATUS_OK) *folder = string_copy(cache.snapshot);
    hub_client_destroy(client);
    return result;
}

/* Leaves `folder` NULL if the cached copy is the one to use. */
static status update(char **folder, const struct hub_cache *cache, const char *name,
                     enum hub_need need) {
    const char *offline = offline_variable();
    bool is_cut_off = true;
    const status result = offline ? fail(STATUS_IO, "%s forbids a download.", offline)
                                  : download(folder, &is_cut_off, name,
                                             cache->is_pinned ? cache->commit : NULL, need);
    if (result.code == STATUS_OK || result.code == STATUS_STOPPED) return result;
    if (is_usable(cache, need)) {
        if (!offline) log_warning("%s: the cached copy is used, since %s", name, result.message);
        return OK;
    }
    if (!is_cut_off) return result;
    return fail(STATUS_BAD_INPUT,
                "there is no such folder, no complete copy in %s, and %s\nRun `t5mpi check INPUT` "
                "on the login node, or wherever there is a network, to fetch it.",
                cache->folder, result.message);
}

status hub_fetch(char **folder, const char *name, const char *commit, enum hub_need need,
                 bool refresh) {
    *folder = NULL;
    if (!hub_is_name(name))
        return fail(STATUS_BAD_INPUT, "%s: not a hub name, such as google-t5/t5-small.", name);
    AUTO(hub_cache_close) struct hub_cache cache = {0};
    hub_cache_open(&cache, name, commit);
    const status result = (refresh && !commit) || !is_complete(&cache, need)
                              ? update(folder, &cache, name, need)
                              : OK;
    if (result.code == STATUS_OK && !*folder) *folder = string_copy(cache.snapshot);
    return result.code == STATUS_STOPPED ? result : status_within(result, "%s", name);
}
