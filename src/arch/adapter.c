#include "arch/adapter.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/model_json.h"
#include "io/table/writer.h"

#include <stdlib.h>

enum { DEFAULT_RANK = 8, DEFAULT_ALPHA = 8, MOST_RANK = 4096, MOST_ALPHA = 1000000 };

#define ENCODER_TASK "FEATURE_EXTRACTION"

/* Each of these makes PEFT compute something else. */
static const char *const unsupported[] = {
    "use_dora",   "rank_pattern",      "alpha_pattern",     "bias",
    "lora_bias",  "layer_replication", "target_parameters", "alora_invocation_tokens",
    "use_qalora", "use_bdlora",        "arrow_config",      "kasa_config",
};
/* The other ways to start an adapter also rewrite its base. */
static const char *const plain_starts[] = {"", "gaussian", "eva", "orthogonal"};

static bool is_in_use(const json_t *root, const char *key) {
    const json_t *value = json_object_get(root, key);
    if (json_is_string(value)) return strcmp(json_string_value(value), "none") != 0;
    return json_is_true(value) || json_is_number(value) || json_array_size(value) ||
           json_object_size(value);
}

status adapter_refuse_variant(const char *key) {
    return fail(STATUS_BAD_INPUT,
                "its \"%s\" is not supported: only plain LoRA is.\nMerge it with PEFT's "
                "merge_and_unload(), save that model, and start from it.",
                key);
}

static status check_plain(const json_t *root) {
    const char *type = model_json_text(root, "peft_type");
    if (strcmp(type, "LORA") != 0)
        return fail(STATUS_BAD_INPUT,
                    "\"peft_type\" is \"%.100s\", and only \"LORA\" is supported.", type);
    for (size_t i = 0; i < COUNT_OF(unsupported); i++)
        if (is_in_use(root, unsupported[i])) return adapter_refuse_variant(unsupported[i]);
    for (size_t i = 0; i < COUNT_OF(plain_starts); i++)
        if (strcmp(model_json_text(root, "init_lora_weights"), plain_starts[i]) == 0) return OK;
    return adapter_refuse_variant("init_lora_weights");
}

/* NAN for a value that is not a number. */
static double number_or(const json_t *root, const char *key, double fallback) {
    const json_t *value = json_object_get(root, key);
    return !value ? fallback : json_is_number(value) ? json_number_value(value) : NAN;
}

static status read_numbers(struct adapter *out, const json_t *root) {
    const json_t *rank = json_object_get(root, "r"), *stable = json_object_get(root, "use_rslora");
    out->rank = rank ? (int32_t)model_json_whole(rank, MOST_RANK) : DEFAULT_RANK;
    out->alpha = number_or(root, "lora_alpha", DEFAULT_ALPHA);
    out->dropout = number_or(root, "lora_dropout", 0);
    out->is_rank_stabilized = json_is_true(stable);
    if (out->rank < 1)
        return fail(STATUS_BAD_INPUT, "\"r\" must be a whole number from 1 to %d.", MOST_RANK);
    if (!(out->alpha > 0 && out->alpha <= MOST_ALPHA))
        return fail(STATUS_BAD_INPUT, "\"lora_alpha\" must be a number above 0, up to %d.",
                    MOST_ALPHA);
    if (!(out->dropout >= 0 && out->dropout < 1))
        return fail(STATUS_BAD_INPUT, "\"lora_dropout\" must be a number from 0 to below 1.");
    if (stable && !json_is_boolean(stable) && !json_is_null(stable))
        return fail(STATUS_BAD_INPUT, "\"use_rslora\" must be true or false.");
    return OK;
}

static status read_names(struct string_list *out, const json_t *root, const char *key) {
    const json_t *list = json_object_get(root, key);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *name = json_string_value(json_array_get(list, i));
        if (!name) return fail(STATUS_BAD_INPUT, "\"%s\" must be a list of strings.", key);
        string_list_add(out, name);
    }
    return OK;
}

/* Only a checkpoint's are read, which are one run of ids. */
static status read_added_tokens(struct adapter *out, const json_t *root) {
    static const char key[] = "trainable_token_indices";
    if (!is_in_use(root, key)) return OK;
    const json_t *ids = json_object_get(root, key);
    const struct range run = {model_json_whole(json_array_get(ids, 0), INT32_MAX),
                              (int64_t)json_array_size(ids)};
    bool is_run = run.first >= 0;
    for (int64_t i = 0; i < run.count; i++)
        is_run &= model_json_whole(json_array_get(ids, (size_t)i), INT32_MAX) == run.first + i;
    out->added_tokens = run;
    return is_run ? OK : adapter_refuse_variant(key);
}

/* A pattern, or a list with exceptions, is left to the tensors. */
static status read_targets(struct adapter *out, const json_t *root) {
    if (is_in_use(root, "layers_to_transform") || is_in_use(root, "exclude_modules")) return OK;
    return read_names(&out->targets, root, "target_modules");
}

static status read_adapter(struct adapter *out, const json_t *root) {
    TRY(check_plain(root));
    TRY(read_numbers(out, root));
    const char *base = model_json_text(root, "base_model_name_or_path");
    const char *revision = model_json_text(root, "revision");
    if (base[0] && (!revision[0] || strcmp(revision, "main") == 0)) out->base = string_copy(base);
    TRY(read_names(&out->whole, root, "modules_to_save"));
    TRY(read_names(&out->frozen, root, "frozen_modules"));
    TRY(read_added_tokens(out, root));
    out->is_for_encoder = strcmp(model_json_text(root, "task_type"), ENCODER_TASK) == 0;
    return read_targets(out, root);
}

status adapter_parse(struct adapter *out, const char *text, size_t size, const char *label) {
    *out = (struct adapter){0};
    json_auto_t *root = NULL;
    TRY(model_json_parse(&root, text, size, label));
    return status_within(read_adapter(out, root), "%s", label);
}

static void write_names(struct buffer *text, const char *key, const struct string_list *names) {
    if (!names->count) return;
    buffer_printf(text, ",\n  \"%s\": ", key);
    json_append_strings(text, names);
}

void adapter_write(struct buffer *text, const struct adapter *adapter) {
    buffer_printf(text,
                  "{\n  \"peft_type\": \"LORA\",\n  \"task_type\": \"%s\",\n"
                  "  \"base_model_name_or_path\": ",
                  adapter->is_for_encoder ? ENCODER_TASK : "SEQ_2_SEQ_LM");
    if (adapter->base)
        json_append_string(text, adapter->base);
    else
        buffer_printf(text, "null");
    buffer_printf(text,
                  ",\n  \"r\": %d,\n  \"lora_alpha\": %.17g,\n  \"lora_dropout\": %s,\n"
                  "  \"use_rslora\": %s,\n  \"bias\": \"none\",\n  \"target_modules\": ",
                  adapter->rank, adapter->alpha, exact_real(adapter->dropout).text,
                  adapter->is_rank_stabilized ? "true" : "false");
    json_append_strings(text, &adapter->targets);
    write_names(text, "modules_to_save", &adapter->whole);
    write_names(text, "frozen_modules", &adapter->frozen);
    const struct range added = adapter->added_tokens;
    for (int64_t i = 0; i < added.count; i++)
        buffer_printf(text, "%s%d%s", i ? ", " : ",\n  \"trainable_token_indices\": [",
                      (int)(added.first + i), i + 1 == added.count ? "]" : "");
    buffer_printf(text, "\n}\n");
}

static void add_weights(struct string_list *tensors, const struct string_list *modules) {
    for (size_t i = 0; i < modules->count; i++) {
        AUTO_FREE char *name = string_format("%s.weight", modules->items[i]);
        string_list_add(tensors, name);
    }
}

struct tuning adapter_tuning(const struct adapter *adapter) {
    const double divisor = adapter->is_rank_stabilized ? sqrt(adapter->rank) : adapter->rank;
    struct tuning tuning = {
        .rank = adapter->rank, .scale = adapter->alpha / divisor, .dropout = adapter->dropout};
    for (size_t i = 0; i < adapter->targets.count; i++)
        string_list_add(&tuning.targets, adapter->targets.items[i]);
    add_weights(&tuning.whole, &adapter->whole);
    add_weights(&tuning.frozen, &adapter->frozen);
    tuning.added_tokens = adapter->added_tokens;
    return tuning;
}

void adapter_free(struct adapter *adapter) {
    string_list_free(&adapter->targets);
    string_list_free(&adapter->whole);
    string_list_free(&adapter->frozen);
    free(adapter->base);
    *adapter = (struct adapter){0};
}
