/* Tokenizers. The parts: a text, tokens to add with spaces between them, and then each file of
 * tokenizer_file_names, which is absent if it is empty. */
#include "tokenizer/tokenizer.h"
#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum { TEXT, ADDITIONS, FIRST_FILE };

static void require_ids(const struct tokenizer *tokenizer, const struct token_list *tokens) {
    for (size_t i = 0; i < tokens->count; i++)
        REQUIRE(tokens->ids[i] >= 0 && tokens->ids[i] < tokenizer_size(tokenizer));
}

static void translate(const struct tokenizer *tokenizer, const char *text) {
    struct token_list tokens = {0};
    tokenizer_encode(tokenizer, &tokens, text);
    REQUIRE(tokens.ids[--tokens.count] == tokenizer_end_id(tokenizer));
    for (int32_t number = 0; number < tokenizer_sentinel_count(tokenizer); number++)
        *token_list_extend(&tokens, 1) = tokenizer_sentinel_id(tokenizer, number);
    require_ids(tokenizer, &tokens);

    struct buffer decoded = {0};
    tokenizer_decode(tokenizer, &decoded, tokens.ids, tokens.count);
    tokens.count = 0;
    for (const char *at = text; *at; at++) *token_list_extend(&tokens, 1) = 2 * *at + 250;
    tokenizer_decode(tokenizer, &decoded, tokens.ids, tokens.count);
    fuzz_require_utf8(buffer_text(&decoded));

    struct string_list lost = {0};
    tokenizer_list_losses(tokenizer, &lost, text);
    string_list_free(&lost);
    buffer_free(&decoded);
    free(tokens.ids);
}

/* A checkpoint must give back the tokenizer that it was saved with. */
static void require_round_trip(const struct tokenizer *tokenizer) {
    size_t count;
    const struct tokenizer_file *files = tokenizer_files(tokenizer, &count);
    struct tokenizer *again;
    const status result = tokenizer_from_files(&again, files, count, "stored");
    if (result.code != STATUS_OK) fprintf(stderr, "%s\n", result.message);
    REQUIRE(again && tokenizer_fingerprint(again) == tokenizer_fingerprint(tokenizer));
    tokenizer_close(again);
}

/* Only UTF-8 gets past the settings reader, and utf8proc copies nothing else. */
static bool add_tokens(struct tokenizer **tokenizer, const char *words) {
    char *copy = (char *)utf8proc_NFC((const utf8proc_uint8_t *)words), *rest = copy;
    struct string_list texts = {0};
    while (rest && *rest) string_list_add(&texts, strsep(&rest, " "));
    const bool added = fuzz_accepted(tokenizer_add_tokens(tokenizer, &texts));
    string_list_free(&texts);
    free(copy);
    return added;
}

void fuzz_one(const struct buffer parts[MOST_PARTS]) {
    struct tokenizer_file files[TOKENIZER_FILE_NAME_COUNT];
    size_t count = 0;
    for (int i = 0; i < TOKENIZER_FILE_NAME_COUNT; i++) {
        files[count].contents = parts[FIRST_FILE + i];
        snprintf(files[count].name, sizeof files[count].name, "%s", tokenizer_file_names[i]);
        count += parts[FIRST_FILE + i].size > 0;
    }
    struct tokenizer *tokenizer;
    if (fuzz_accepted(tokenizer_from_files(&tokenizer, files, count, "given")) &&
        add_tokens(&tokenizer, parts[ADDITIONS].bytes)) {
        translate(tokenizer, parts[TEXT].bytes);
        require_round_trip(tokenizer);
    }
    tokenizer_close(tokenizer);
}
