#include "arch/config.h"

#include "arch/config_values.h"
#include "base/auto.h"
#include "base/memory.h"
#include "base/model_json.h"

/* Only in checkpoints. A folder has a file for each module. */
#define MODULES_KEY "sentence_transformers_modules"
#define ENCODER_CLASS "EncoderModel"

static const char *const own_keys[] = {"model_type", "architectures", "is_encoder_decoder",
                                       MODULES_KEY};

static status read_family(struct architecture *out, const json_t *root) {
    /* The first T5 folders name no type. */
    const char *type = config_given(root, "d_kv") ? "t5" : "";
    TRY(config_read_text(&type, root, "model_type"));
    for (const struct family *const *family = families; *family; family++) {
        *out = (*family)->defaults;
        out->family = *family;
        if (strcmp(type, (*family)->model_type) == 0) return OK;
    }
    AUTO(buffer_free) struct buffer known = {0};
    for (const struct family *const *family = families; *family; family++)
        buffer_printf(&known, "%s%s",
                      !known.size ? ""
                      : family[1] ? ", "
                                  : " and ",
                      (*family)->model_type);
    return fail(STATUS_BAD_INPUT, "\"model_type\" is \"%s\". Those supported are %s.", type,
                known.bytes);
}

static status read_encoder(struct architecture *out, const json_t *root) {
    const char *name = json_string_value(json_array_get(config_given(root, "architectures"), 0));
    out->is_encoder = name && string_ends_with(name, ENCODER_CLASS);
    const json_t *modules = config_given(root, MODULES_KEY);
    for (size_t i = 0; i < json_array_size(modules) && out->is_encoder; i++) {
        const json_t *module = json_array_get(modules, i);
        TRY(embedder_add_module(&out->embedder, out->d_model, model_json_text(module, "type"),
                                json_object_get(module, "config")));
    }
    return OK;
}

static status read_architecture(struct architecture *out, const json_t *root) {
    TRY(read_family(out, root));
    TRY((out->family->read_config ? out->family->read_config : config_read_t5)(out, root));
    if (config_given(root, "transformers_weights"))
        return fail(STATUS_BAD_INPUT,
                    "\"transformers_weights\" names another file for the weights, and is not "
                    "followed. Remove the key, and name that file in place of the folder.");
    return read_encoder(out, root);
}

status config_parse(struct architecture *out, const char *text, size_t size, const char *label) {
    json_auto_t *root = NULL;
    TRY(model_json_parse(&root, text, size, label));
    return status_within(read_architecture(out, root), "%s", label);
}

bool config_has_key(const char *key) {
    for (size_t i = 0; i < COUNT_OF(own_keys); i++)
        if (strcmp(key, own_keys[i]) == 0) return true;
    return config_t5_has_key(key);
}

void config_write(struct buffer *text, const struct architecture *a) {
    json_t *root = json_pack("{ss s[s+] sb}", "model_type", a->family->model_type, "architectures",
                             a->family->class_prefix,
                             a->is_encoder ? ENCODER_CLASS : "ForConditionalGeneration",
                             "is_encoder_decoder", !a->is_encoder);
    (a->family->write_config ? a->family->write_config : config_write_t5)(root, a);
    if (a->embedder.pooling_count)
        json_object_set_new(root, MODULES_KEY, embedder_describe(&a->embedder, a->d_model));
    model_json_write(text, root);
}
