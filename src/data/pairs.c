#include "data/pairs.h"

#include "base/auto.h"
#include "io/table/template.h"

#include <string.h>

static bool names_query(const char *name) {
    const struct string_list names = {(char *[]){"query", "question"}, .count = 2};
    size_t place;
    return name_find(&names, name, &place) > 0;
}

status pairs_document_field(char **name, const struct data_settings *data) {
    AUTO(string_list_free) struct string_list fields = {0};
    AUTO(pattern_free) struct pattern pattern = {0};
    TRY(pattern_parse(&pattern, data->source, &fields));
    if (!strchr(data->source, '{'))
        return settings_refuse(data, "data.source",
                               "data.source = \"%.100s\" does not show where the document is, so a "
                               "long one could not be cut.\nGive a template, such as \"Query: "
                               "{query} Document: {document} Relevant:\".",
                               data->source);
    const char *field = data->truncate;
    size_t place, others = 0;
    if (!field && name_find(&fields, "document", &place) == 1) field = "document";
    for (size_t i = 0; !field && i < fields.count; i++)
        if (!names_query(fields.items[i])) others++, place = i;
    if (others == 1) field = fields.items[place];
    if (!field || pattern_find_field(data->source, field, &place) != 1)
        return settings_refuse(data, "data.source",
                               "cannot tell which field of data.source is the document, which is "
                               "cut if a pair is too long. Name it in data.truncate.");
    *name = string_copy(field);
    return OK;
}

size_t pairs_cue_size(const struct data_settings *data) {
    AUTO(string_list_free) struct string_list fields = {0};
    AUTO(pattern_free) struct pattern pattern = {0};
    pattern_parse(&pattern, data->source, &fields); /* Whoever reads through it reports a fault. */
    return strlen(pattern.literals.items[pattern.literals.count - 1]);
}

status pairs_token_ids(int32_t ids[2], const struct settings *settings,
                       const struct tokenizer *tokenizer) {
    const struct string_list *tokens = &settings->rank.tokens;
    ids[1] = -1;
    for (size_t i = 0; i < tokens->count; i++) {
        struct token_list own = {0};
        tokenizer_encode_bare(tokenizer, &own, tokens->items[i]);
        ids[i] = own.count == 1 ? own.ids[0] : -1;
        free(own.ids);
        if (ids[i] < 0 || ids[i] == tokenizer_unknown_id(tokenizer) || (i && ids[i] == ids[0]))
            return settings_refuse(settings, "rank.tokens",
                                   "\"%.100s\" in rank.tokens is not one token of its own in this "
                                   "model's vocabulary.\nName those that it was trained to answer "
                                   "with, such as [\"yes\", \"no\"] for mT5's rerankers.",
                                   tokens->items[i]);
    }
    return OK;
}
