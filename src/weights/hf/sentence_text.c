#include "weights/hf/sentence_text.h"

#include "base/model_json.h"
#include "io/tensors/module_list.h"
#include "weights/hf/extras.h"
#include "weights/hf/folder.h"

enum { MOST_TOKENS = 1 << 24 }; /* A tokenizer with no limit states a huge one. */

void sentence_text_read(struct sentence_text *out, const char *extras) {
    json_auto_t *text = extras_part(extras, SENTENCE_TEXT_FILE),
                *model = extras_part(extras, SENTENCE_PROMPTS_FILE);
    *out = (struct sentence_text){
        (int32_t)max_of(0, model_json_whole(json_object_get(text, "max_seq_length"), MOST_TOKENS)),
        .lowers_case = json_is_true(json_object_get(text, "do_lower_case"))};
    json_t *prompts = json_object_get(model, "prompts"), *prompt;
    const char *name;
    json_object_foreach(prompts, name, prompt) {
        string_list_add(&out->prompt_names, name);
        string_list_add(&out->prompts, model_json_text(prompts, name));
    }
    const char *usual = model_json_text(model, "default_prompt_name");
    if (usual[0]) out->default_prompt = string_copy(sentence_text_prompt(out, usual));
}

const char *sentence_text_prompt(const struct sentence_text *text, const char *name) {
    for (size_t i = 0; i < text->prompts.count; i++)
        if (strcmp(text->prompt_names.items[i], name) == 0) return text->prompts.items[i];
    return NULL;
}

void sentence_text_free(struct sentence_text *text) {
    string_list_free(&text->prompt_names);
    string_list_free(&text->prompts);
    free(text->default_prompt);
    *text = (struct sentence_text){0};
}

void sentence_text_set_limit(char **extras, int32_t max_tokens) {
    json_auto_t *text = extras_part(*extras, SENTENCE_TEXT_FILE);
    json_object_set_new(text, "max_seq_length", json_integer(max_tokens));
    extras_set_part(extras, SENTENCE_TEXT_FILE, text);
}

void sentence_text_set_prompt(char **extras, const char *name, const char *prompt) {
    if (!prompt) return;
    json_auto_t *model = extras_part(*extras, SENTENCE_PROMPTS_FILE);
    if (!json_is_object(json_object_get(model, "prompts")))
        json_object_set_new(model, "prompts", json_object());
    json_object_set_new(json_object_get(model, "prompts"), name, json_string(prompt));
    extras_set_part(extras, SENTENCE_PROMPTS_FILE, model);
}

/* ---- A folder's files ---- */

static status read_if_present(json_t **out, const char *folder, const char *name) {
    AUTO_FREE char *path = path_join(folder, name);
    return path_exists(path) ? model_json_read(out, path, CONFIG_LIMIT) : OK;
}

/* Newer releases keep the limit only in the tokenizer's file. */
static status load_text(char **extras, const char *folder) {
    json_auto_t *text = NULL, *tokenizer = NULL;
    TRY(read_if_present(&text, folder, SENTENCE_TEXT_FILE));
    TRY(read_if_present(&tokenizer, folder, "tokenizer_config.json"));
    const json_t *own = json_object_get(text, "max_seq_length");
    const bool has_own = own && !json_is_null(own);
    if (has_own && json_number_value(own) < 1)
        return fail(STATUS_BAD_INPUT,
                    "%s/" SENTENCE_TEXT_FILE ": \"max_seq_length\" must be a number from 1.",
                    folder);
    const int64_t limit = model_json_whole(
        has_own ? own : json_object_get(tokenizer, "model_max_length"), MOST_TOKENS);
    json_auto_t *kept =
        json_pack("{so sb}", "max_seq_length", limit > 0 ? json_integer(limit) : json_null(),
                  "do_lower_case", json_is_true(json_object_get(text, "do_lower_case")));
    extras_set_part(extras, SENTENCE_TEXT_FILE, kept);
    return OK;
}

static status load_prompts(char **extras, const char *folder) {
    json_auto_t *model = NULL;
    TRY(read_if_present(&model, folder, SENTENCE_PROMPTS_FILE));
    json_t *prompts = json_object_get(model, "prompts");
    const char *usual = model_json_text(model, "default_prompt_name");
    if (usual[0] && !json_object_get(prompts, usual))
        return fail(STATUS_BAD_INPUT,
                    "%s/" SENTENCE_PROMPTS_FILE
                    ": \"default_prompt_name\" is \"%.100s\", which is not among the \"prompts\".",
                    folder, usual);
    json_auto_t *kept =
        json_pack("{sO* sO* sO*}", "prompts", prompts, "default_prompt_name",
                  json_object_get(model, "default_prompt_name"), "similarity_fn_name",
                  json_object_get(model, "similarity_fn_name"));
    extras_set_part(extras, SENTENCE_PROMPTS_FILE, kept);
    return OK;
}

status sentence_text_load(char **extras, const char *folder) {
    TRY(load_text(extras, folder));
    return load_prompts(extras, folder);
}
