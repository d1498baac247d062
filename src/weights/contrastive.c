#include "weights/contrastive.h"

#include "base/log.h"
#include "base/model_json.h"
#include "weights/hf/sentence_text.h"

void contrastive_configure_model(struct model_source *model, const struct settings *settings) {
    static const char *const poolings[] = {EMBED_POOLING_NAMES};
    model_source_make_encoder(model, poolings[settings->embed.pooling]);
    model->is_altered |= settings->embed.pooling != EMBED_POOLING_AUTO;
    int64_t limit = 0;
    for (size_t i = 0; i < settings_task_count(settings); i++) {
        const struct data_settings *data = &settings_task(settings, i).settings->data;
        limit = max_of(limit, max_of(data->max_source_tokens, data->max_target_tokens));
    }
    sentence_text_set_limit(&model->extras, (int32_t)limit);
    sentence_text_set_prompt(&model->extras, "query", settings->data.query_prompt);
    sentence_text_set_prompt(&model->extras, "document", settings->data.document_prompt);
}

/* As in sentence-transformers' encode_query and encode_document. */
static status adopt_prompt(struct settings *settings, const struct model_source *model,
                           const struct sentence_text *text, const char *name) {
    AUTO_FREE char *key = string_format("data.%s_prompt", name);
    const char *prompt = sentence_text_prompt(text, name);
    if (!prompt) prompt = text->default_prompt;
    if (!prompt || !prompt[0] || settings_is_given(settings, key)) return OK;
    json_auto_t *string = json_string(prompt);
    AUTO_FREE char *word = json_dumps(string, JSON_ENCODE_ANY);
    log_info("%s = %s, from %s.", key, word, model->description);
    for (size_t i = 0; i < settings->data.mixture.count; i++)
        TRY(settings_adopt(settings_task(settings, i).settings, key, word, model->description));
    return settings_adopt(settings, key, word, model->description);
}

status contrastive_consult_model(struct settings *settings, const struct model_source *model) {
    if (!settings_are_contrastive(settings)) return OK;
    if (!model->architecture.embedder.pooling_count)
        return settings_refuse(
            settings, model->settings ? "data.objective" : "embed.pooling",
            "a contrastive loss needs one vector for each text, which %s does not give here.\n%s",
            model->description,
            model->architecture.is_encoder
                ? "Leave embed.pooling out."
                : "It was trained with another objective. Give another run.output, and name it "
                  "in model.from.");
    AUTO(sentence_text_free) struct sentence_text text = {0};
    sentence_text_read(&text, model->extras);
    for (size_t i = 0; i < settings_task_count(settings); i++)
        settings_task(settings, i).settings->data.lowers_case = text.lowers_case;
    TRY(adopt_prompt(settings, model, &text, "query"));
    return adopt_prompt(settings, model, &text, "document");
}
