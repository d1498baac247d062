#include "tokenizer/parts.h"

#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct token *token_at(struct vocabulary *vocabulary, int32_t id) {
    vocabulary->tokens = memory_reserve(vocabulary->tokens, &vocabulary->capacity, (size_t)id + 1,
                                        sizeof(struct token));
    while (vocabulary->count <= id)
        vocabulary->tokens[vocabulary->count++] = (struct token){.kind = PIECE_NORMAL};
    return &vocabulary->tokens[id];
}

void vocabulary_add_piece(struct vocabulary *vocabulary, const char *text, size_t size, float score,
                          enum piece_kind kind) {
    REQUIRE(vocabulary->count == vocabulary->piece_count);
    char *copy = memcpy(memory_new(size + 1, 1), text, size);
    *token_at(vocabulary, vocabulary->piece_count++) =
        (struct token){.text = copy,
                       .score = score,
                       .kind = kind,
                       .is_special = kind == PIECE_UNKNOWN || kind == PIECE_CONTROL};
}

void vocabulary_add_bytes(struct vocabulary *vocabulary) {
    vocabulary->segmentation = SEGMENT_BYTES;
    vocabulary_add_piece(vocabulary, "<pad>", strlen("<pad>"), 0, PIECE_CONTROL);
    vocabulary_add_piece(vocabulary, "</s>", strlen("</s>"), 0, PIECE_CONTROL);
    vocabulary_add_piece(vocabulary, "<unk>", strlen("<unk>"), 0, PIECE_UNKNOWN);
    for (unsigned byte = 0; byte < 256; byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        vocabulary_add_piece(vocabulary, name, strlen(name), 0, PIECE_BYTE);
    }
}

struct token *vocabulary_add_token(struct vocabulary *vocabulary, const char *text, int32_t id) {
    struct token *token = token_at(vocabulary, id);
    if (!token->text) token->text = string_copy(text);
    if (strcmp(token->text, text) != 0) return NULL;
    if (!token->is_added) token->is_special = false; /* Its own flag counts, not its kind. */
    token->is_added = true;
    return token;
}

int32_t vocabulary_find(const struct vocabulary *vocabulary, const char *text) {
    for (int32_t id = 0; id < vocabulary->count; id++)
        if (vocabulary->tokens[id].text && strcmp(vocabulary->tokens[id].text, text) == 0)
            return id;
    return -1;
}

json_t *vocabulary_index(const struct vocabulary *vocabulary, int32_t count) {
    json_t *ids = json_object();
    for (int32_t id = 0; id < count; id++)
        json_object_set_new(ids, vocabulary->tokens[id].text, json_integer(id));
    return ids;
}

bool vocabulary_joins_words(const struct vocabulary *vocabulary) {
    for (int32_t id = 0; id < vocabulary->piece_count; id++)
        if (strstr(vocabulary->tokens[id].text + 1, SPACE_MARK)) return true;
    return false;
}

void vocabulary_free(struct vocabulary *vocabulary) {
    for (int32_t id = 0; id < vocabulary->count; id++) free(vocabulary->tokens[id].text);
    free(vocabulary->tokens);
    free(vocabulary->merges);
    json_decref(vocabulary->rules);
    json_decref(vocabulary->chat_template);
    buffer_free(&vocabulary->charsmap);
    *vocabulary = (struct vocabulary){0};
}
