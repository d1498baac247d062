/* fingerprint.c: hashes of the settings that decide an output, by the columns of the table. */
#include "settings/parts.h"

#include "base/auto.h"

#include <string.h>
#include <xxhash.h>

/* Leaves the hash as it is where the model adds nothing. */
static uint64_t hash_model_decoding(uint64_t hash, const struct model_decoding *own) {
    if (!own->stops_early && !own->never_stops_early && !own->first_id.count &&
        !own->bad_words.count)
        return hash;
    hash = XXH64((bool[]){own->stops_early, own->never_stops_early}, 2 * sizeof(bool), hash);
    hash = XXH64(own->first_id.items, own->first_id.count * sizeof(int64_t), hash);
    return XXH64(own->bad_words.items, own->bad_words.count * sizeof(int64_t), hash);
}

uint64_t settings_output_fingerprint(const struct settings *settings, bool scores) {
    uint64_t hash = scores;
    AUTO(buffer_free) struct buffer text = {0};
    for (const struct option_spec *o = option_table; o < option_table + option_count; o++) {
        if (!(o->decides & (scores ? DECIDES_SCORES : DECIDES_PREDICTIONS))) continue;
        buffer_clear(&text);
        value_write(&text, o, option_value(settings, o));
        hash = XXH3_64bits_withSeed(text.bytes, text.size, hash);
    }
    hash = hash_model_decoding(hash, &settings->decode.of_model);
    const char *column = settings->predict.column;
    if (strcmp(column, "prediction") != 0) hash = XXH64(column, strlen(column), hash);
    const char *truncate =
        settings->data.truncate; /* Without it, the hash is that of older files. */
    return truncate ? XXH3_64bits_withSeed(truncate, strlen(truncate), hash) : hash;
}

/* `keys` ends with NULL. */
static uint64_t hash_keys(uint64_t hash, const struct settings *settings, const char *const *keys) {
    AUTO(buffer_free) struct buffer text = {0};
    for (; *keys; keys++)
        value_write(&text, option_find(*keys), option_value(settings, option_find(*keys)));
    return XXH64(text.bytes, text.size, hash);
}

uint64_t settings_choices_fingerprint(const struct settings *settings, uint64_t hash) {
    static const char *const keys[] = {"data.choices", "decode.choice_end_token",
                                       "decode.normalize_choices", NULL};
    return settings->data.choices.count ? hash_keys(hash, settings, keys) : hash;
}

uint64_t settings_training_fingerprint(const struct settings *settings) {
    AUTO(buffer_free) struct buffer text = {0};
    for (const struct option_spec *o = option_table; o < option_table + option_count; o++) {
        if (o->resume != RESUME_REFUSED && o->resume != RESUME_UNTIL_FINISHED) continue;
        value_write(&text, o, option_value(settings, o));
        buffer_printf(&text, "\n");
    }
    return XXH64(text.bytes, text.size, settings->run.precision);
}

static double as_real(const struct option_spec *option, const void *member) {
    if (option->type == OPTION_INTEGER) return (double)*(const int64_t *)member;
    if (option->type == OPTION_BOOLEAN) return *(const bool *)member;
    if (option->type == OPTION_CHOICE) return *(const unsigned *)member;
    REQUIRE(option->type == OPTION_REAL);
    return *(const double *)member;
}

uint64_t settings_metrics_fingerprint(const struct settings *settings, size_t inputs,
                                      uint64_t hash) {
    static const char *const ranking[] = {"eval.group_by", "eval.cutoff", "rank.tokens", NULL};
    if (metrics_need_ranking(&settings->eval.metrics)) hash = hash_keys(hash, settings, ranking);
    for (size_t i = 0; i < settings_task_count(settings); i++)
        hash = settings_choices_fingerprint(settings_task(settings, i).settings, hash);
    AUTO(buffer_free) struct buffer reals = {0};
    buffer_append(&reals, &(double){(double)inputs}, sizeof(double));
    for (const struct option_spec *o = option_table; o < option_table + option_count; o++)
        if (o->decides & DECIDES_METRICS)
            buffer_append(&reals, &(double){as_real(o, option_value(settings, o))}, sizeof(double));
    return hash_model_decoding(XXH64(reals.bytes, reals.size, hash), &settings->decode.of_model);
}
