#include "unit.h"

#include "base/memory.h"
#include "settings/settings.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

#define WORDS(...) (char *[]){__VA_ARGS__}, (int)COUNT_OF(((char *[]){__VA_ARGS__}))

static struct settings *load(char *const *words, int count) {
    struct settings *settings;
    assert_ok(settings_load(&settings, NULL, words, count));
    return settings;
}

/* Stores the settings of a run as a checkpoint does, and resumes it with one change. */
static status resume_with(char *change, bool finished) {
    struct settings *first = load(WORDS("model.preset=t5-small", "data.train=a.csv"));
    struct settings *second = load(WORDS("model.preset=t5-small", "data.train=a.csv", change));
    struct settings *stored;
    struct buffer text = {0};
    settings_note(first, "run.threads", "two\nlines");
    settings_to_toml(first, &text);
    assert_ok(settings_from_toml(&stored, text.bytes, "checkpoint"));
    const status result = settings_check_resume(second, stored, finished);
    buffer_free(&text);
    settings_free(first);
    settings_free(second);
    settings_free(stored);
    return result;
}

static void only_stored_settings_may_have_unknown_keys(void **state) {
    (void)state;
    const char *text = "future = 1\n"
                       "[future_table]\nkey = {inner = [1]}\n"
                       "[future_empty_table]\n"
                       "[train]\nfuture = true\nsteps = 7\n"
                       "[[data.mixture]]\nname = 'a'\nfuture = 2\ntrain = 'a.csv'\n";
    struct settings *settings;
    assert_ok(settings_from_toml(&settings, text, "checkpoint"));
    assert_int_equal(settings->train.steps, 7);
    assert_int_equal(settings_task(settings, 0).settings->data.train.paths.count, 1);
    settings_free(settings);

    assert_fails(settings_from_toml(&settings, "train.steps = 'seven'", "checkpoint"),
                 STATUS_BAD_INPUT, "train.steps");
    assert_fails(settings_load(&settings, NULL, WORDS("train.future=true")), STATUS_BAD_INPUT,
                 "train.future");
}

static void defaults_follow_the_optimizer_and_the_token_limits(void **state) {
    (void)state;
    struct settings *adamw = load(NULL, 0);
    assert_true(adamw->optimizer.learning_rate == 1e-4 && adamw->optimizer.clip_norm == 1);
    assert_true(adamw->train.epochs == 3 && adamw->train.steps == SETTING_UNSET);
    assert_true(adamw->checkpoint.every.seconds == 1800 && adamw->eval.every.epoch);
    assert_true(isnan(adamw->model.dropout) && !adamw->model.from);
    settings_free(adamw);

    struct settings *other = load(WORDS("optimizer.name=adafactor", "data.max_source_tokens=9",
                                        "data.max_target_tokens=7", "train.steps=0"));
    assert_true(other->optimizer.learning_rate == 1e-3 && other->optimizer.clip_norm == 0);
    assert_true(other->optimizer.scale_by_parameter && isnan(other->train.epochs));
    assert_int_equal(other->eval.max_source_tokens, 9);
    assert_int_equal(other->decode.max_tokens, 7);
    settings_free(other);
}

static void choices_are_in_the_order_of_their_enums(void **state) {
    (void)state;
    struct settings *settings =
        load(WORDS("run.device=cpu", "run.precision=bf16", "optimizer.schedule=cosine",
                   "optimizer.warmup=constant", "eval.bleu_tokenizer=intl"));
    assert_int_equal(settings->run.device, BACKEND_CPU);
    assert_int_equal(settings->run.precision, PRECISION_BF16);
    assert_int_equal(settings->optimizer.schedule, SCHEDULE_COSINE);
    assert_int_equal(settings->optimizer.warmup, WARMUP_CONSTANT);
    assert_int_equal(settings->eval.bleu_tokenizer, BLEU_INTL);
    settings_free(settings);
}

static void sampling_may_give_more_candidates_than_beams(void **state) {
    (void)state;
    settings_free(load(WORDS("decode.sample=true", "decode.candidates=5")));
}

static void a_resume_refuses_what_defines_the_run(void **state) {
    (void)state;
    char *changes[] = {"run.seed=1",
                       "model.heads=2",
                       "model.preset=t5-base",
                       "train.batch_size=4",
                       "data.shuffle=false",
                       "data.source=x",
                       "data.records=x[]",
                       "optimizer.name=adafactor",
                       "data.max_target_tokens=9"};
    for (size_t i = 0; i < COUNT_OF(changes); i++)
        assert_fails(resume_with(changes[i], false), STATUS_BAD_INPUT, "run.output another folder");
    assert_fails(resume_with("train.batch_size=4", false), STATUS_BAD_INPUT,
                 "command line: train.batch_size is 4 but was 8");
}

static void only_a_finished_run_refuses_a_change_to_what_is_learnt(void **state) {
    (void)state;
    char *changes[] = {"optimizer.learning_rate=1", "optimizer.schedule=cosine", "model.dropout=0"};
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        assert_ok(resume_with(changes[i], false));
        assert_fails(resume_with(changes[i], true), STATUS_BAD_INPUT, "a finished run");
    }
}

static void a_finished_run_takes_more_steps_and_harmless_changes(void **state) {
    (void)state;
    char *changes[] = {"train.steps=9",     "train.accumulate=2", "run.precision=fp32",
                       "checkpoint.keep=5", "eval.every=3",       "decode.beams=2",
                       "grid.model=2",      "data.train=b.csv",   "run.output=moved"};
    for (size_t i = 0; i < COUNT_OF(changes); i++) assert_ok(resume_with(changes[i], true));
}

static void help_covers_every_key_and_suggests_the_nearest(void **state) {
    (void)state;
    struct settings *settings = load(NULL, 0);
    struct buffer all = {0}, one = {0}, value = {0};
    assert_ok(settings_help(&all, NULL));
    const char *key;
    for (size_t i = 0; settings_entry(settings, i, &key, &value); i++) {
        buffer_clear(&one);
        assert_ok(settings_help(&one, key));
        assert_true(string_starts_with(one.bytes, key) && strstr(all.bytes, key));
    }
    assert_ok(settings_help(&one, "optimizer"));
    assert_non_null(strstr(one.bytes, "Default: [0.9, 0.999]"));
    assert_fails(settings_help(&one, "optimizer.clipnorm"), STATUS_BAD_INPUT,
                 "\"optimizer.clip_norm\"");
    buffer_free(&all);
    buffer_free(&one);
    buffer_free(&value);
    settings_free(settings);
}

static uint64_t hash_texts(uint64_t hash, char *const *texts, int count) {
    for (int i = 0; i < count; i++) hash = XXH3_64bits_withSeed(texts[i], strlen(texts[i]), hash);
    return hash;
}

/* Released checkpoints and partial outputs hold hashes of exactly these values, in this order. */
static void stored_fingerprints_keep_their_values(void **state) {
    (void)state;
    struct settings *settings = load(WORDS(
        "run.seed=9", "data.max_source_tokens=30", "data.max_target_tokens=20", "predict.keep=id",
        "eval.bleu_tokenizer=intl", "decode.beams=4", "decode.candidates=3",
        "decode.length_penalty=0.5", "decode.repetition_penalty=1.5", "decode.no_repeat_ngram=2",
        "decode.min_tokens=5", "decode.temperature=0.25", "decode.top_p=0.75"));
    assert_int_equal(settings_output_fingerprint(settings, true),
                     hash_texts(1, WORDS("", "30", "20", "[\"id\"]")));
    assert_int_equal(settings_output_fingerprint(settings, false),
                     hash_texts(0, WORDS("9", "", "30", "20", "4", "3", "0.5", "1.5", "2", "5",
                                         "20", "false", "0.25", "50", "0.75", "[\"id\"]")));
    const double values[] = {7, 1, 4, 0.5, 1.5, 2, 5, 20, 0, 0.25, 50, 0.75};
    assert_int_equal(settings_metrics_fingerprint(settings, 7, 11),
                     XXH64(values, sizeof values, 11));
    settings_free(settings);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_stored_settings_may_have_unknown_keys),
        cmocka_unit_test(defaults_follow_the_optimizer_and_the_token_limits),
        cmocka_unit_test(choices_are_in_the_order_of_their_enums),
        cmocka_unit_test(sampling_may_give_more_candidates_than_beams),
        cmocka_unit_test(a_resume_refuses_what_defines_the_run),
        cmocka_unit_test(only_a_finished_run_refuses_a_change_to_what_is_learnt),
        cmocka_unit_test(a_finished_run_takes_more_steps_and_harmless_changes),
        cmocka_unit_test(stored_fingerprints_keep_their_values),
        cmocka_unit_test(help_covers_every_key_and_suggests_the_nearest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
