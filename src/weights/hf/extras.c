#include "weights/hf/extras.h"

#include "arch/config.h"
#include "arch/config_values.h"
#include "base/memory.h"
#include "base/model_json.h"
#include "weights/hf/folder.h"

/* Keys of config.json that describe the old files, or that transformers derives from the rest. */
static const char *const stale_keys[] = {
    "_name_or_path",       "_commit_hash",        "auto_map",        "dtype",
    "torch_dtype",         "quantization_config", "is_decoder",      "use_cache",
    "encoder_sparse_step", "decoder_sparse_step", "tokenizer_class", "transformers_version",
};

/* The settings of generate that change its outputs, with the number that turns each off, or NAN. */
static const struct generation_key {
    const char *name;
    double neutral;
} generation_keys[] = {
    {"max_length", NAN},
    {"max_new_tokens", NAN},
    {"min_length", 0},
    {"min_new_tokens", 0},
    {"max_time", NAN},
    {"stop_strings", NAN},
    {"num_beams", 1},
    {"num_return_sequences", 1},
    {"length_penalty", 1},
    {"early_stopping", NAN},
    {"num_beam_groups", 1},
    {"diversity_penalty", 0},
    {"do_sample", NAN},
    {"temperature", 1},
    {"top_k", 50},
    {"top_p", 1},
    {"top_h", NAN},
    {"min_p", 0},
    {"typical_p", 1},
    {"epsilon_cutoff", 0},
    {"eta_cutoff", 0},
    {"penalty_alpha", 0},
    {"dola_layers", NAN},
    {"guidance_scale", 1},
    {"repetition_penalty", 1},
    {"encoder_repetition_penalty", 1},
    {"no_repeat_ngram_size", 0},
    {"encoder_no_repeat_ngram_size", 0},
    {"exponential_decay_length_penalty", NAN},
    {"renormalize_logits", NAN},
    {"bad_words_ids", NAN},
    {"force_words_ids", NAN},
    {"constraints", NAN},
    {"suppress_tokens", NAN},
    {"begin_suppress_tokens", NAN},
    {"sequence_bias", NAN},
    {"forced_bos_token_id", NAN},
    {"forced_eos_token_id", NAN},
    {"forced_decoder_ids", NAN},
    {"token_healing", NAN},
    {"watermarking_config", NAN},
};

static const struct generation_key *find_generation_key(const char *name) {
    for (size_t i = 0; i < COUNT_OF(generation_keys); i++)
        if (strcmp(name, generation_keys[i].name) == 0) return &generation_keys[i];
    return NULL;
}

bool extras_changes_outputs(const char *key, const json_t *value) {
    const struct generation_key *known = find_generation_key(key);
    if (!known) return false;
    if (json_is_number(value)) return json_number_value(value) != known->neutral;
    return json_is_true(value) || json_is_string(value) || json_array_size(value) ||
           json_object_size(value);
}

/* ---- Reading ---- */

/* Integers stay integers, since transformers tells them from reals. */
static status read_object(json_t **out, const char *folder, const char *name) {
    AUTO_FREE char *path = path_join(folder, name);
    AUTO(buffer_free) struct buffer text = {0};
    TRY(file_read(&text, path, CONFIG_LIMIT));
    *out = json_loadb(buffer_text(&text), text.size, 0, NULL);
    if (json_is_object(*out)) return OK;
    json_decref(*out);
    return model_json_parse(out, text.bytes, text.size, path);
}

/* Also from the objects within, which describe the parts of some models. */
static void remove_stale_keys(json_t *object) {
    for (size_t i = 0; i < COUNT_OF(stale_keys); i++) json_object_del(object, stale_keys[i]);
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) {
        if (string_ends_with(key, "coder") || string_ends_with(key, "_config"))
            remove_stale_keys(value);
    }
}

status extras_read(char **extras, const char *folder) {
    json_auto_t *config = NULL, *generation = NULL, *kept = json_object(), *early = json_object();
    TRY(read_object(&config, folder, "config.json"));
    remove_stale_keys(config);
    const char *key;
    json_t *value;
    json_object_foreach(config, key, value) {
        /* transformers looks here for these when there is no file of their own. */
        if (extras_changes_outputs(key, value)) json_object_set(early, key, value);
        if (!find_generation_key(key) && !config_has_key(key)) json_object_set(kept, key, value);
    }
    if (folder_holds(folder, GENERATION_FILE))
        TRY(read_object(&generation, folder, GENERATION_FILE));
    /* With this, transformers 4 lets config.json's defaults overrule the file. */
    json_object_del(generation, "_from_model_config");
    json_object_del(generation, "transformers_version");
    json_auto_t *root =
        json_pack("{sO sO}", "config", kept, "generation_config", generation ? generation : early);
    *extras = json_dumps(root, 0);
    return OK;
}

json_t *extras_part(const char *extras, const char *name) {
    json_auto_t *root = extras ? json_loads(extras, 0, NULL) : NULL;
    json_t *part = json_object_get(root, name);
    return json_is_object(part) ? json_incref(part) : json_object();
}

json_t *extras_generation(const char *extras) { return extras_part(extras, "generation_config"); }

void extras_set_part(char **extras, const char *name, json_t *part) {
    json_auto_t *root = *extras ? json_loads(*extras, 0, NULL) : NULL;
    if (!root) root = json_pack("{s{}}", "config");
    json_object_set(root, name, part);
    free(*extras);
    *extras = json_dumps(root, 0);
}

void extras_set_generation(char **extras, json_t *generation) {
    extras_set_part(extras, "generation_config", generation);
}

void extras_adopt_end_ids(struct architecture *a, const char *extras) {
    json_auto_t *generation = extras_generation(extras);
    struct architecture said = *a;
    if (!config_given(generation, "eos_token_id") ||
        config_read_end_ids(&said, generation).code != STATUS_OK)
        return;
    struct end_ids *more = &said.more_end_ids;
    if (more->count && said.end_id != a->end_id) more->ids[more->count++] = said.end_id;
    a->more_end_ids = (struct end_ids){0};
    for (const int32_t *id = more->ids; id < more->ids + more->count; id++)
        if (*id != a->end_id && a->more_end_ids.count + 1 < MOST_END_IDS)
            a->more_end_ids.ids[a->more_end_ids.count++] = *id;
}

/* ---- Writing ---- */

static void add_missing(json_t *object, json_t *other) {
    const char *key;
    json_t *value;
    json_object_foreach(other, key, value) {
        json_t *own = json_object_get(object, key);
        if (!own) json_object_set(object, key, value);
        if (json_is_object(own)) add_missing(own, value);
    }
}

void extras_write_config(struct buffer *text, const char *extras, const struct architecture *a) {
    AUTO(buffer_free) struct buffer own = {0};
    config_write(&own, a);
    json_t *root = json_loads(own.bytes, 0, NULL);
    json_auto_t *kept = extras_part(extras, "config");
    add_missing(root, kept);
    model_json_write(text, root);
}

void extras_write_generation(struct buffer *text, const char *extras,
                             const struct architecture *a) {
    json_t *root =
        json_pack("{si so si}", "decoder_start_token_id", a->start_id, "eos_token_id",
                  config_end_ids(a->end_id, &a->more_end_ids), "pad_token_id", a->pad_id);
    json_auto_t *generation = extras_generation(extras);
    const char *key;
    json_t *value;
    json_object_foreach(generation, key, value) {
        /* These two are the tokenizer's. */
        const bool is_own = strcmp(key, "pad_token_id") == 0 ||
                            (strcmp(key, "eos_token_id") == 0 && !json_is_array(value));
        if (!json_is_null(value) && !is_own) json_object_set(root, key, value);
    }
    model_json_write(text, root);
}
