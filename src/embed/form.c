#include "embed/form.h"

#include "base/auto.h"
#include "io/table/notes.h"
#include "weights/hf/sentence_text.h"

#include <string.h>

/* The lengths and the cleaning are those of diffusers' pipelines. */
// clang-format off
static const struct form_rules {
    const char *name;
    struct residue_rules residues;
    const char *prefix;
    int32_t length;
    enum padding padding;
    struct cleaning cleaning;
} rules_of[] = {
    [FORM_TEXT]        = {.name = "text"},
    [FORM_PROTT5]      = {"prott5",      .residues = {.is_spaced = true, .rare = "UZO"}},
    [FORM_PROSTT5]     = {"prostt5",     .residues = {.is_spaced = true, .rare = "UZO"}, .prefix = "<AA2fold>"},
    [FORM_PROSTT5_3DI] = {"prostt5-3di", .residues = {.is_spaced = true, .is_lower_case = true, .rare = ""}, .prefix = "<fold2AA>"},
    [FORM_ANKH]        = {"ankh",        .residues = {.rare = ""}},
    [FORM_FLUX]        = {"flux",        .length = 512, PADDING_ATTENDED},
    [FORM_SD3]         = {"sd3",         .length = 256, PADDING_ATTENDED},
    [FORM_COGVIDEOX]   = {"cogvideox",   .length = 226, PADDING_ATTENDED},
    [FORM_PIXART]      = {"pixart",      .length = 300, PADDING_MASKED, {.strips = true, .lowers_case = true}},
    [FORM_WAN]         = {"wan",         .length = 512, PADDING_ZEROS, {.unescapes_html = true, .collapses_spaces = true, .strips = true}},
};
// clang-format on

bool form_keeps_tokens(const struct embed_settings *embed) {
    return embed->pooling == EMBED_POOLING_NONE || rules_of[embed->form].padding != PADDING_NONE;
}

/* ---- Telling a protein model by its vocabulary ---- */

/* Returns the count of the text's tokens, or 0 if one of them is unknown. */
static size_t count_known_tokens(const struct tokenizer *tokenizer, const char *text) {
    struct token_list list = {0};
    tokenizer_encode_bare(tokenizer, &list, text);
    size_t count = list.count;
    for (size_t i = 0; i < list.count; i++)
        if (list.ids[i] == tokenizer_unknown_id(tokenizer)) count = 0;
    free(list.ids);
    return count;
}

static bool has_amino_acids(const struct tokenizer *tokenizer, enum embed_form kind) {
    const struct residues residues = residues_of(tokenizer, rules_of[kind].residues);
    return residues_has_amino_acids(&residues);
}

/* Read as text, a sequence would collapse to a few unknown tokens, and nothing would show it. */
static enum embed_form guess_kind(const struct tokenizer *tokenizer, const char *prefix,
                                  bool reads_fasta) {
    const bool spells_words = count_known_tokens(tokenizer, "to") > 0; /* 3Di has no "o". */
    if (spells_words && !reads_fasta) return FORM_TEXT;
    if (!has_amino_acids(tokenizer, FORM_PROTT5) && !spells_words &&
        has_amino_acids(tokenizer, FORM_ANKH))
        return FORM_ANKH;
    if (!has_amino_acids(tokenizer, FORM_PROTT5) && !reads_fasta) return FORM_TEXT;
    if (count_known_tokens(tokenizer, rules_of[FORM_PROSTT5].prefix) != 1) return FORM_PROTT5;
    return prefix && strcmp(prefix, rules_of[FORM_PROSTT5_3DI].prefix) == 0 ? FORM_PROSTT5_3DI
                                                                            : FORM_PROSTT5;
}

/* ---- Choosing ---- */

static status choose_for_proteins(struct form *form, const struct settings *settings) {
    const struct embed_settings *embed = &settings->embed;
    const struct form_rules *rules = &rules_of[form->kind];
    struct encoding *encoding = &form->encoding;
    if (embed->prompt || embed->prompt_name)
        return settings_refuse(settings, embed->prompt ? "embed.prompt" : "embed.prompt_name",
                               "a protein takes no prompt. For a token such as Ankh3's [NLU], set "
                               "data.source_prefix.");
    if (rules->prefix && !settings->data.source_prefix) {
        if (count_known_tokens(encoding->tokenizer, rules->prefix) != 1)
            return settings_refuse(settings, "embed.form",
                                   "embed.form = \"%s\" starts each protein with %s, which is no "
                                   "token of this model. Use ProstT5, or another form.",
                                   form->name, rules->prefix);
        tokenizer_encode_bare(encoding->tokenizer, &encoding->prefix, rules->prefix);
    }
    struct residue_rules residues = rules->residues;
    if (embed->rare_residues) residues.rare = embed->rare_residues;
    form->residues = residues_of(encoding->tokenizer, residues);
    form->leading = (int32_t)encoding->prefix.count;
    form->trailing = 1;
    encoding->limits.source = form->leading + MOST_RESIDUES + form->trailing;
    return OK;
}

static status choose_prompt(struct form *form, const struct settings *settings,
                            const struct sentence_text *text) {
    const struct embed_settings *embed = &settings->embed;
    if (embed->prompt && embed->prompt_name)
        return settings_refuse(settings, "embed.prompt_name",
                               "embed.prompt_name and embed.prompt (%s) are both given. Keep one "
                               "of them.",
                               settings_place(settings, "embed.prompt"));
    const char *prompt = embed->prompt_name ? sentence_text_prompt(text, embed->prompt_name)
                         : embed->prompt    ? embed->prompt
                                            : text->default_prompt;
    form->prompt = string_copy(prompt ? prompt : "");
    if (prompt || !embed->prompt_name) return OK;
    return settings_refuse(settings, "embed.prompt_name",
                           "the model has no prompt named %s. It has %s. For a text of your own, "
                           "set embed.prompt.",
                           excerpt_of(embed->prompt_name).text,
                           text->prompt_names.count ? excerpt_of_list(&text->prompt_names).text
                                                    : "none");
}

/* sentence-transformers counts the tokens of the prompt alone, less its end token. */
static int32_t prompt_length(const struct form *form) {
    AUTO(dataset_free) struct dataset alone = {0};
    AUTO(stats_free) struct stats stats = {0};
    form_tokenize(form, &alone, &stats, (struct source_text){.text = ""});
    return alone.longest.source - tokenizer_ends_sources(form->encoding.tokenizer);
}

static bool has_local_attention(const struct architecture *architecture) {
    const struct layer_list layers = architecture_list_layers(architecture);
    bool has_window = false;
    for (size_t i = 0; i < layers.count; i++) has_window |= layers.items[i].window.is_limited;
    free(layers.items);
    return has_window;
}

/* The limit in an input that trains an embedder is the queries', and would cut documents short. Nor
 * is a training's limit the length that a diffusion model expects. */
static bool gives_limit(const struct form *form, const struct settings *settings) {
    static const char key[] = "data.max_source_tokens";
    const bool is_trainings =
        settings_are_contrastive(settings) || (form->padding && settings_name_training(settings));
    return is_trainings ? settings_on_command_line(settings, key)
                        : settings_is_given(settings, key);
}

static status choose_for_texts(struct form *form, const struct settings *settings,
                               const struct model_source *model) {
    AUTO(sentence_text_free) struct sentence_text text = {0};
    sentence_text_read(&text, model->extras);
    TRY(choose_prompt(form, settings, &text));
    form->cleaning.lowers_case |= text.lowers_case;
    const int32_t limit = form->padding ? rules_of[form->kind].length : text.max_tokens;
    if (limit && !gives_limit(form, settings)) form->encoding.limits.source = limit;
    if (model->architecture.embedder.skips_prompt && *form->prompt)
        form->leading = prompt_length(form);
    if (form->padding == PADDING_MASKED && has_local_attention(&model->architecture))
        return settings_refuse(settings, "embed.form",
                               "embed.form = \"%s\" needs a model whose tokens attend to the whole "
                               "text, as T5's do. For this one, \"wan\" also masks the padding.",
                               form->name);
    if (!form->padding || settings->embed.pooling <= EMBED_POOLING_NONE) return OK;
    return settings_refuse(settings, "embed.pooling",
                           "embed.form = \"%s\" gives a vector for each position, and pools "
                           "nothing. Leave embed.pooling out.",
                           form->name);
}

status form_choose(struct form *form, const struct settings *settings, struct row_format format,
                   const struct model_source *model, bool reads_fasta) {
    const enum embed_form kind =
        settings->embed.form == FORM_AUTO
            ? guess_kind(model->tokenizer, settings->data.source_prefix, reads_fasta)
            : settings->embed.form;
    const struct form_rules *rules = &rules_of[kind];
    *form = (struct form){kind,
                          rules->name,
                          encoding_of(format, model->tokenizer),
                          rules->padding,
                          .cleaning = rules->cleaning,
                          .is_protein = rules->residues.rare != NULL};
    return form->is_protein ? choose_for_proteins(form, settings)
                            : choose_for_texts(form, settings, model);
}

void form_free(struct form *form) {
    encoding_free(&form->encoding);
    free(form->prompt);
}

void form_describe(const struct form *form, struct buffer *bytes) {
    const struct encoding *encoding = &form->encoding;
    buffer_printf(bytes, "%s %d %d %d %s\n", form->name, encoding->limits.source, form->leading,
                  form->cleaning.lowers_case, form->prompt ? form->prompt : "");
    for (size_t i = 0; i < encoding->prefix.count; i++)
        buffer_printf(bytes, "%d ", encoding->prefix.ids[i]);
    buffer_append(bytes, form->residues.ids, sizeof form->residues.ids);
}

/* ---- Rows ---- */

static status tokenize_protein(const struct form *form, struct dataset *examples,
                               const char *sequence) {
    const int32_t end_id = tokenizer_end_id(form->encoding.tokenizer);
    struct token_list list = {0};
    token_list_append(&list, form->encoding.prefix.ids, form->encoding.prefix.count);
    const status encoded = residues_encode(&form->residues, &list, sequence);
    token_list_append(&list, &end_id, 1);
    dataset_add(examples, (struct example){list.ids, .source_length = (int32_t)list.count});
    free(list.ids);
    return encoded;
}

/* The prompt and the first `size` bytes of the text, as the tokenizer gets them. */
static char *prepared(const struct form *form, const char *text, int64_t size) {
    AUTO_FREE char *joined = string_format("%s%.*s", form->prompt, (int)size, text);
    return cleaning_apply(form->cleaning, joined);
}

static int64_t prepared_size(const struct form *form, const char *text, int64_t size) {
    AUTO_FREE char *start = prepared(form, text, size);
    return (int64_t)strlen(start);
}

status form_tokenize(const struct form *form, struct dataset *examples, struct stats *stats,
                     struct source_text source) {
    if (form->is_protein) return tokenize_protein(form, examples, source.text);
    AUTO_FREE char *text = prepared(form, source.text, (int64_t)strlen(source.text));
    struct range field = {0};
    if (form->encoding.truncates_field) {
        field.first = prepared_size(form, source.text, source.field.first);
        field.count =
            prepared_size(form, source.text, source.field.first + source.field.count) - field.first;
    }
    dataset_add_texts(examples, &form->encoding, stats, (struct source_text){text, field}, NULL);
    return OK;
}

int32_t form_encoded_length(const struct form *form, int32_t length) {
    const bool pads = form->padding == PADDING_ATTENDED || form->padding == PADDING_MASKED;
    return pads ? form->encoding.limits.source : length;
}

struct range form_stored_positions(const struct form *form, int32_t length) {
    if (!form->is_protein) return (struct range){0, form_encoded_length(form, length)};
    return (struct range){form->leading, length - form->leading - form->trailing};
}
