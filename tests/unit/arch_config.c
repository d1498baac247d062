/* config.json, read and written. */
#include "arch/config.h"
#include "unit.h"

#include "base/memory.h"

static status parse(struct architecture *out, const char *text) {
    return config_parse(out, text, strlen(text), "config.json");
}

static void every_architecture_round_trips(void **state) {
    (void)state;
    struct architecture written, read;
    assert_ok(parse(&written, "{\"model_type\": \"t5\"}"));
    written.decoder_layers = 3, written.end_id = 2, written.dropout = 1.0 / 3;
    for (int variant = 0; variant < 32; variant++) {
        written.tied = variant & 1, written.scales_output = variant & 2;
        written.gated = variant & 4, written.activation = (enum activation)(variant >> 3);
        struct buffer text = {0};
        config_write(&text, &written);
        assert_ok(parse(&read, text.bytes));
        assert_memory_equal(&read, &written, sizeof read); /* config_parse zeroes the padding. */
        buffer_free(&text);
    }
}

static void keys_mean_what_they_do_in_transformers(void **state) {
    (void)state;
    struct architecture a;
    assert_ok(parse(&a, "{\"d_kv\": 8, \"num_layers\": 4, \"num_decoder_layers\": null, "
                        "\"eos_token_id\": [2, 1], \"feed_forward_proj\": \"gelu\"}"));
    assert_true(a.decoder_layers == 4 && a.end_id == 2 && a.d_model == 512);
    assert_true(a.tied && a.scales_output && !a.gated && a.activation == ACTIVATION_GELU_ERF);

    assert_ok(parse(&a, "{\"d_kv\": 8, \"feed_forward_proj\": \"gated-gelu\", "
                        "\"tie_word_embeddings\": false}"));
    assert_true(!a.tied && !a.scales_output && a.gated && a.activation == ACTIVATION_GELU_TANH);

    assert_ok(parse(&a, "{\"d_kv\": 8, \"dense_act_fn\": \"swish\", \"is_gated_act\": true}"));
    assert_true(a.gated && a.activation == ACTIVATION_SILU);
}

static void a_bad_value_is_refused_with_its_key(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"model_type", "\"bart\""},
        {"d_model", "\"512\""},
        {"d_model", "0"},
        {"d_ff", "2.5"},
        {"num_layers", "1e30"},
        {"num_heads", "-8"},
        {"eos_token_id", "32128"},
        {"eos_token_id", "[]"},
        {"dropout_rate", "1"},
        {"layer_norm_epsilon", "\"1e-6\""},
        {"relative_attention_max_distance", "16"},
        {"feed_forward_proj", "\"gated-tanh\""},
        {"tie_word_embeddings", "0"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer text = {0}, words = {0};
        buffer_printf(&text, "{\"d_kv\": 8, \"%s\": %s}", cases[i][0], cases[i][1]);
        buffer_printf(&words, "config.json: \"%s\"", cases[i][0]);
        struct architecture architecture;
        assert_fails(parse(&architecture, text.bytes), STATUS_BAD_INPUT, words.bytes);
        buffer_free(&text);
        buffer_free(&words);
    }
}

static void gemmas_presets_round_trip_with_any_layers_and_end_tokens(void **state) {
    (void)state;
    static const char *const presets[] = {"t5gemma-9b-2b", "t5gemma-2-4b-4b"};
    for (size_t i = 0; i < COUNT_OF(presets); i++) {
        struct architecture written, read;
        assert_non_null(architecture_preset(&written, presets[i]));
        written.attention[STACK_DECODER].breaks_period[3] = true;
        written.more_end_ids = (struct end_ids){{107}, 1};
        struct buffer text = {0}, again = {0};
        config_write(&text, &written);
        assert_ok(parse(&read, text.bytes));
        config_write(&again, &read);
        assert_string_equal(again.bytes, text.bytes);
        assert_true(read.attention[STACK_DECODER].breaks_period[3] && read.more_end_ids.count == 1);
        buffer_free(&text);
        buffer_free(&again);
    }
}

static void a_bad_value_of_gemmas_is_refused_with_its_stack_and_key(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"head_dim", "7"},
        {"num_key_value_heads", "3"},
        {"layer_types", "[\"full_attention\"]"},
        {"sliding_window", "0"},
        {"attn_logit_softcapping", "0"},
        {"attention_bias", "true"},
        {"rope_parameters", "{\"rope_type\": \"yarn\"}"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer text = {0}, words = {0};
        buffer_printf(&text,
                      "{\"model_type\": \"t5gemma\", \"encoder\": {}, \"decoder\": {\"%s\": %s}}",
                      cases[i][0], cases[i][1]);
        buffer_printf(&words, "config.json: \"decoder\": \"%s\"", cases[i][0]);
        struct architecture architecture;
        assert_fails(parse(&architecture, text.bytes), STATUS_BAD_INPUT, words.bytes);
        buffer_free(&text);
        buffer_free(&words);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_architecture_round_trips),
        cmocka_unit_test(keys_mean_what_they_do_in_transformers),
        cmocka_unit_test(a_bad_value_is_refused_with_its_key),
        cmocka_unit_test(gemmas_presets_round_trip_with_any_layers_and_end_tokens),
        cmocka_unit_test(a_bad_value_of_gemmas_is_refused_with_its_stack_and_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
