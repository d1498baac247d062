#include "io/tensors/module_list.h"

#include "base/model_json.h"

enum { LIST_LIMIT = 1 << 16 };

static status add_module(struct module_list *list, const json_t *module, size_t index) {
    const char *path = model_json_text(module, "path"), *type = model_json_text(module, "type");
    const char *class_name = strrchr(type, '.') ? strrchr(type, '.') + 1 : type;
    if (!string_starts_with(type, "sentence_transformers."))
        return fail(STATUS_BAD_INPUT,
                    "module %zu has the \"type\" \"%.100s\", and only sentence_transformers' own "
                    "are supported.",
                    index, type);
    if (index == 0)
        return strcmp(class_name, "Transformer") == 0 && !path[0]
                   ? OK
                   : fail(STATUS_BAD_INPUT,
                          "the first module must be a Transformer whose \"path\" is \"\".");
    if (!path[0] || path[0] == '.' || strchr(path, '/'))
        return fail(STATUS_BAD_INPUT,
                    "module %zu has the \"path\" \"%.100s\", which must be a subfolder's name.",
                    index, path);
    string_list_add(&list->paths, path);
    string_list_add(&list->classes, class_name);
    return OK;
}

status module_list_read(struct module_list *out, const char *folder) {
    *out = (struct module_list){0};
    AUTO_FREE char *path = path_join(folder, MODULES_FILE);
    AUTO(buffer_free) struct buffer text = {0};
    TRY(file_read(&text, path, LIST_LIMIT));
    json_error_t error;
    json_auto_t *root = json_loadb(buffer_text(&text), text.size, 0, &error);
    if (!root)
        return fail(STATUS_BAD_INPUT, "%s:%d: not valid JSON: %s.", path, error.line, error.text);
    if (!json_array_size(root))
        return fail(STATUS_BAD_INPUT, "%s: expected a list of modules, in brackets.", path);
    for (size_t i = 0; i < json_array_size(root); i++)
        TRY(status_within(add_module(out, json_array_get(root, i), i), "%s", path));
    return OK;
}

void module_list_free(struct module_list *list) {
    string_list_free(&list->paths);
    string_list_free(&list->classes);
}
