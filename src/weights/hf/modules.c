#include "weights/hf/modules.h"

#include "base/memory.h"
#include "base/model_json.h"
#include "model/parameters.h"
#include "weights/hf/extras.h"
#include "weights/hf/folder.h"
#include "weights/hf/state_dict.h"

struct dense_weights {
    struct weight_reader base;
    struct state_dict tensors[MOST_VECTOR_MODULES];
};

static const struct stored_tensor *locate(struct dense_weights *dense, const struct param *param) {
    return state_dict_claim(&dense->tensors[param->layer->block],
                            param->name + strlen(param->layer->prefix));
}

static status read_block(struct weight_reader *base, tensor host, const struct param *param,
                         struct block block) {
    return stored_read(host, locate((struct dense_weights *)base, param), block);
}

static void close_dense(struct weight_reader *base) {
    struct dense_weights *dense = (struct dense_weights *)base;
    for (int i = 0; i < MOST_VECTOR_MODULES; i++) state_dict_close(&dense->tensors[i]);
    free(dense);
}

static status open_dense(struct dense_weights *dense, struct string_list *names,
                         const struct architecture *a, const char *folder) {
    const int module = a->embedder.module_count - 1;
    TRY(state_dict_open(&dense->tensors[module], folder));
    AUTO_PARAMS struct params *params = params_whole(a, NULL);
    for (const struct param *p = params->items; p < params->items + params->count; p++) {
        if (p->layer->kind != LAYER_DENSE || p->layer->block != module) continue;
        const struct stored_tensor *stored = locate(dense, p);
        if (!stored)
            return fail(STATUS_BAD_INPUT,
                        "%s: the tensor %s is missing, which config.json calls for. " STORED_REMEDY,
                        folder, p->name + strlen(p->layer->prefix));
        TRY(stored_check(stored, p->rows, p->cols, p->is_vector, "config.json"));
        string_list_add(names, p->name);
    }
    AUTO(string_list_free) struct string_list others = {0};
    state_dict_list_unclaimed(&others, &dense->tensors[module]);
    if (!others.count) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: the module has no place for the tensor %.120s. Check that config.json belongs "
                "to these weights.",
                folder, others.items[0]);
}

static status open_module(struct dense_weights *dense, struct string_list *names,
                          struct architecture *a, const char *class_name, const char *folder) {
    AUTO_FREE char *path = path_join(folder, "config.json");
    const bool is_dense = strcmp(class_name, "Dense") == 0;
    json_auto_t *config = NULL;
    if ((is_dense || strcmp(class_name, "Pooling") == 0) && !path_exists(path))
        return fail(STATUS_BAD_INPUT,
                    "%s is missing, though " MODULES_FILE " lists that module. Copy or download "
                    "the model again, with its subfolders.",
                    path);
    if (path_exists(path)) TRY(model_json_read(&config, path, CONFIG_LIMIT));
    TRY(status_within(embedder_add_module(&a->embedder, a->d_model, class_name, config), "%s",
                      config ? path : folder));
    return is_dense ? open_dense(dense, names, a, folder) : OK;
}

status modules_open(struct weight_reader **out, struct string_list *names,
                    struct architecture *architecture, const char *folder) {
    struct dense_weights *dense = memory_new(1, sizeof *dense);
    dense->base = (struct weight_reader){read_block, close_dense, .is_thread_safe = true};
    *out = &dense->base;
    architecture->is_encoder = true;
    architecture->embedder = (struct embedder){0};
    AUTO(module_list_free) struct module_list list = {0};
    TRY(module_list_read(&list, folder));
    for (size_t i = 0; i < list.paths.count; i++) {
        AUTO_FREE char *inner = path_join(folder, list.paths.items[i]);
        TRY(open_module(dense, names, architecture, list.classes.items[i], inner));
    }
    return OK;
}

static void add_if_present(struct string_list *paths, const char *folder, const char *name) {
    AUTO_FREE char *path = path_join(folder, name);
    if (path_exists(path)) string_list_add(paths, path);
}

void modules_list_files(struct string_list *paths, const char *folder) {
    AUTO(module_list_free) struct module_list list = {0};
    if (module_list_read(&list, folder).code != STATUS_OK) return;
    add_if_present(paths, folder, MODULES_FILE);
    add_if_present(paths, folder, SENTENCE_TEXT_FILE);
    add_if_present(paths, folder, SENTENCE_PROMPTS_FILE);
    for (size_t i = 0; i < list.paths.count; i++) {
        AUTO_FREE char *inner = path_join(folder, list.paths.items[i]);
        add_if_present(paths, inner, "config.json");
        if (strcmp(list.classes.items[i], "Dense") == 0) state_dict_list_files(paths, inner);
    }
}

/* ---- Writing, with the class names that every release reads ---- */

/* Takes over `document`. */
static status stage(struct staging *staging, const char *name, json_t *document) {
    AUTO(buffer_free) struct buffer text = {0};
    model_json_write(&text, document);
    return staging_add(staging, name, &text);
}

static void list_module(json_t *list, const char *path, const char *class_name) {
    const int index = (int)json_array_size(list);
    json_array_append_new(list, json_pack("{si so ss ss+}", "idx", index, "name",
                                          json_sprintf("%d", index), "path", path, "type",
                                          "sentence_transformers.models.", class_name));
}

status modules_stage(struct staging *staging, const struct architecture *a, const char *extras) {
    json_auto_t *modules = embedder_describe(&a->embedder, a->d_model), *list = json_array();
    list_module(list, "", "Transformer");
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const json_t *module = json_array_get(modules, i);
        json_t *config = json_object_get(module, "config");
        const struct short_text folder = i ? embedder_module_folder(&a->embedder, (int)i - 1)
                                           : (struct short_text){POOLING_FOLDER};
        list_module(list, folder.text, model_json_text(module, "type"));
        AUTO_FREE char *name = path_join(folder.text, "config.json");
        if (json_object_size(config)) TRY(stage(staging, name, json_incref(config)));
    }
    TRY(stage(staging, SENTENCE_TEXT_FILE, extras_part(extras, SENTENCE_TEXT_FILE)));
    TRY(stage(staging, SENTENCE_PROMPTS_FILE, extras_part(extras, SENTENCE_PROMPTS_FILE)));
    return stage(staging, MODULES_FILE, json_incref(list));
}
