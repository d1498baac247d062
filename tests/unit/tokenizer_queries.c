/* What pretraining and the data report ask of a tokenizer. */
#include "tokenizer/parts.h"
#include "tokenizer/tokenizer.h"
#include "unit.h"

#include <stdlib.h>
#include <string.h>

/* A vocabulary with no rules of normalization, of these pieces after T5's first three. */
static struct tokenizer *tokenizer_of(const char *const *pieces) {
    struct vocabulary vocabulary = {0};
    vocabulary_add_piece(&vocabulary, "<pad>", 5, 0, PIECE_CONTROL);
    vocabulary_add_piece(&vocabulary, "</s>", 4, 0, PIECE_CONTROL);
    vocabulary_add_piece(&vocabulary, "<unk>", 5, 0, PIECE_UNKNOWN);
    for (; *pieces; pieces++)
        vocabulary_add_piece(&vocabulary, *pieces, strlen(*pieces), -1, PIECE_NORMAL);
    struct tokenizer_file file = {.name = "spiece.model"};
    spiece_write(&file.contents, &vocabulary);
    struct tokenizer *tokenizer;
    assert_ok(tokenizer_from_files(&tokenizer, &file, 1, "generated"));
    buffer_free(&file.contents);
    vocabulary_free(&vocabulary);
    return tokenizer;
}

static void assert_losses(const struct tokenizer *tokenizer, const char *text,
                          const char *expected) {
    struct string_list lost = {0};
    struct buffer joined = {0};
    tokenizer_list_losses(tokenizer, &lost, text);
    for (size_t i = 0; i < lost.count; i++) buffer_printf(&joined, "%s|", lost.items[i]);
    assert_string_equal(buffer_text(&joined), expected);
    buffer_free(&joined);
    string_list_free(&lost);
}

static void assert_sentinels(struct tokenizer *tokenizer, int32_t count, int32_t first_id) {
    assert_int_equal(tokenizer_sentinel_count(tokenizer), count);
    for (int32_t number = 0; number < count; number++)
        assert_int_equal(tokenizer_sentinel_id(tokenizer, number), first_id - number);
    tokenizer_close(tokenizer);
}

static void sentinels_count_down_in_t5_mt5_and_byt5(void **state) {
    (void)state;
    assert_sentinels(tokenizer_of((const char *[]){"▁", "a", NULL}), 100, 104);
    assert_sentinels(tokenizer_of((const char *[]){"▁<extra_id_1>", "▁<extra_id_0>", NULL}), 2, 4);
    struct tokenizer *bytes;
    assert_ok(tokenizer_open(&bytes, "bytes"));
    assert_sentinels(bytes, 100, 258);
}

static void bare_ids_lack_only_the_end_token(void **state) {
    (void)state;
    struct tokenizer *tokenizer = tokenizer_of((const char *[]){"▁", "a", NULL});
    struct token_list tokens = {0};
    tokenizer_encode_bare(tokenizer, &tokens, "");
    tokenizer_encode_bare(tokenizer, &tokens, "a<extra_id_1>");
    tokenizer_encode(tokenizer, &tokens, "a");
    const int32_t expected[] = {3, 4, 103, 3, 4, 1};
    assert_int_equal(tokens.count, COUNT_OF(expected));
    assert_memory_equal(tokens.ids, expected, sizeof expected);
    assert_int_equal(tokenizer_target_start_id(tokenizer), -1);
    free(tokens.ids);
    tokenizer_close(tokenizer);
}

static void losses_are_listed_once_and_end_when_tokens_are_added(void **state) {
    (void)state;
    struct tokenizer *tokenizer = tokenizer_of((const char *[]){"▁", "a", NULL});
    assert_losses(tokenizer, "a <extra_id_0> a", "");
    assert_losses(tokenizer, "東a{\n{東 \ta\r\n", "\t|\n|{|東|");
    assert_ok(tokenizer_add_tokens(&tokenizer, &(struct string_list){(char *[]){"{", "\n"}, 2, 2}));
    assert_losses(tokenizer, "東a{\n{東 \ta", "\t|東|");
    tokenizer_close(tokenizer);

    assert_ok(tokenizer_open(&tokenizer, "bytes"));
    assert_losses(tokenizer, "東\n", "");
    tokenizer_close(tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sentinels_count_down_in_t5_mt5_and_byt5),
        cmocka_unit_test(bare_ids_lack_only_the_end_token),
        cmocka_unit_test(losses_are_listed_once_and_end_when_tokens_are_added),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
