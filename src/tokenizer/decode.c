/* Ids to text. */
#include "tokenizer/parts.h"

#include "base/auto.h"

#include <string.h>

/* What transformers' clean_up_tokenization_spaces replaces, in its order. */
static const char *const untidy[] = {" .",   " ?",  " !",  " ,",   " ' ",
                                     " n't", " 'm", " 's", " 've", " 're"};

bool tokenizer_clean_up_would_change(const char *text) {
    for (; (text = strchr(text, ' ')); text++)
        for (size_t i = 0; text[1] && strchr(".?!,'n", text[1]) && i < COUNT_OF(untidy); i++)
            if (string_starts_with(text, untidy[i])) return true;
    return false;
}

static void clean_up(struct buffer *text) {
    for (size_t i = 0; i < COUNT_OF(untidy) && text->size; i++) {
        char *out = text->bytes;
        for (const char *at = text->bytes; *at;) {
            const size_t size = string_starts_with(at, untidy[i]) ? strlen(untidy[i]) : 0;
            if (!size) *out++ = *at++;
            for (const char *end = at + size; at < end; at++)
                if (*at != ' ') *out++ = *at;
        }
        *out = '\0';
        text->size = (size_t)(out - text->bytes);
    }
}

const char *tokenizer_token(const struct tokenizer *tokenizer, int32_t id) {
    return tokenizer->vocabulary.tokens[id].text;
}

/* Gives empty `text` a token as the decoder is to see it. */
static void spell_token(struct buffer *text, const struct tokenizer *tokenizer, int32_t id) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    const struct token *token = &vocabulary->tokens[id];
    if (vocabulary->segmentation == SEGMENT_BYTES && token->kind == PIECE_BYTE) {
        buffer_append(text, &(unsigned char){(unsigned char)bytes_of_piece(token->text)}, 1);
    } else if (vocabulary->spells_bytes && id >= vocabulary->piece_count) {
        bytes_spell(text, token->text, strlen(token->text));
    } else {
        buffer_printf(text, "%s%s", spiece_restores_space(vocabulary, id) ? STAND_IN : "",
                      token->text);
        if (token->is_normalized) steps_normalize(&tokenizer->normalizer, text);
    }
}

void tokenizer_decode_plainly(const struct tokenizer *tokenizer, struct buffer *text,
                              const int32_t *ids, size_t count) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    const bool is_bytes = vocabulary->segmentation == SEGMENT_BYTES;
    AUTO(buffer_free) struct buffer bytes = {0};
    AUTO(string_list_free) struct string_list tokens = {0};
    for (size_t i = 0; i < count && ids[i] != vocabulary->end_id; i++) {
        if (ids[i] < 0 || ids[i] >= vocabulary->count || vocabulary->tokens[ids[i]].is_special)
            continue;
        AUTO(buffer_free) struct buffer token = {0};
        spell_token(&token, tokenizer, ids[i]);
        if (is_bytes)
            buffer_append(&bytes, token.bytes, token.size);
        else
            string_list_add(&tokens, buffer_text(&token));
    }
    if (is_bytes)
        bytes_to_text(text, bytes.bytes, bytes.size, "");
    else
        steps_decode(&tokenizer->decoder, text, &tokens);
}

void tokenizer_decode(const struct tokenizer *tokenizer, struct buffer *text, const int32_t *ids,
                      size_t count) {
    AUTO(buffer_free) struct buffer decoded = {0};
    tokenizer_decode_plainly(tokenizer, &decoded, ids, count);
    if (tokenizer->vocabulary.cleans_up) clean_up(&decoded);
    buffer_append(text, buffer_text(&decoded), decoded.size);
}
