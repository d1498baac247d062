/* Gives a tokenizer the user's own tokens. */
#include "base/utf8.h"
#include "tokenizer/parts.h"

#include <string.h>

/* transformers keeps the space before a token only if it looks for that token in normalized text,
 * where one that normalizing changes, such as a line break, cannot be found. */
static bool can_keep_space(const struct vocabulary *vocabulary, const char *text) {
    return vocabulary_uses_sentencepiece(vocabulary) && !spiece_may_change(vocabulary, text);
}

/* As in transformers, a text that is already a piece keeps its id. */
static status add_token(struct vocabulary *vocabulary, json_t *ids, const char *text) {
    if (!text[0] || strcmp(text, " ") == 0)
        return fail(STATUS_BAD_INPUT, "a token cannot be empty or a single space.");
    if (vocabulary->segmentation == SEGMENT_BYTES && !text[1]) return OK;
    const json_t *known = json_object_get(ids, text);
    const int32_t id = known ? (int32_t)json_integer_value(known) : vocabulary->count;
    if (known && vocabulary->tokens[id].is_added) return OK;
    if (known &&
        (vocabulary->tokens[id].kind == PIECE_BYTE ||
         (vocabulary->segmentation == SEGMENT_BYTE_PAIRS && !utf8_is_ascii(text, strlen(text)))))
        return fail(STATUS_BAD_INPUT,
                    "the vocabulary already spells other bytes as \"%s\". Leave it out: this "
                    "tokenizer loses no character.",
                    text);
    vocabulary_add_token(vocabulary, text, id)->keeps_space = can_keep_space(vocabulary, text);
    json_object_set_new(ids, text, json_integer(id));
    vocabulary->is_legacy = !vocabulary_uses_sentencepiece(vocabulary);
    return OK;
}

/* Going through the files makes it the very tokenizer that a checkpoint will give back. */
static status rebuild(struct tokenizer **out, const struct tokenizer *edited) {
    const struct buffer *model = NULL;
    for (size_t i = 0; i < edited->file_count; i++)
        if (strcmp(edited->files[i].name, "spiece.model") == 0) model = &edited->files[i].contents;
    struct tokenizer_file files[TOKENIZER_MOST_FILES] = {0};
    const size_t count = tokenizer_folder_write(files, &edited->vocabulary, model);
    const status result = tokenizer_from_files(out, files, count, "the tokenizer");
    for (size_t i = 0; i < count; i++) buffer_free(&files[i].contents);
    return result;
}

status tokenizer_add_tokens(struct tokenizer **tokenizer, const struct string_list *texts) {
    if (texts->count == 0) return OK;
    struct tokenizer *old = *tokenizer;
    *tokenizer = NULL;
    json_auto_t *ids = vocabulary_index(&old->vocabulary, old->vocabulary.count);
    status result = OK;
    for (size_t i = 0; i < texts->count && result.code == STATUS_OK; i++)
        result = add_token(&old->vocabulary, ids, texts->items[i]);
    if (result.code == STATUS_OK) result = rebuild(tokenizer, old);
    tokenizer_close(old);
    return result;
}
