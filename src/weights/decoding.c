#include "weights/decoding.h"

#include "arch/config_values.h"
#include "base/auto.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/model_json.h"
#include "weights/hf/extras.h"

#include <stddef.h>
#include <string.h>

/* transformers ignores these two keys. The first marks a "suppress_tokens" that t5mpi wrote. */
#define SUPPRESSION_NOTE "suppress_tokens_note"
#define SET_ASIDE "not_applied"

enum { MOST_BAD_WORDS = 1000 }; /* A step takes time in their square. */

enum kind { WHOLE, REAL, FLAG };
enum search { ANY_SEARCH, BEAMS, SAMPLING };

#define KEY(member) "decode." #member, .offset = offsetof(struct settings, decode.member)

static const struct pair {
    const char *theirs, *ours;
    size_t offset;
    enum kind kind;
    enum search search; /* transformers objects to a key that its search does not use. */
    int surplus;        /* The lengths that count the start token. */
    const char *overruled_by;
    bool is_only_read;
} pairs[] = {
    {"num_beams", KEY(beams)},
    {"do_sample", KEY(sample), FLAG},
    {"num_return_sequences", KEY(candidates)},
    {"length_penalty", KEY(length_penalty), REAL, BEAMS},
    {"temperature", KEY(temperature), REAL, SAMPLING},
    {"top_k", KEY(top_k), WHOLE, SAMPLING},
    {"top_p", KEY(top_p), REAL, SAMPLING},
    {"repetition_penalty", KEY(repetition_penalty), REAL},
    {"no_repeat_ngram_size", KEY(no_repeat_ngram)},
    {"min_new_tokens", KEY(min_tokens)},
    {"min_length", KEY(min_tokens), .surplus = 1, .overruled_by = "min_new_tokens",
     .is_only_read = true},
    /* A stored max_new_tokens would overrule the max_length that a caller of generate gives. */
    {"max_new_tokens", KEY(max_tokens), .is_only_read = true},
    {"max_length", KEY(max_tokens), .surplus = 1, .overruled_by = "max_new_tokens"},
};

static const struct pair *find_pair(const char *theirs) {
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (strcmp(theirs, pairs[i].theirs) == 0) return &pairs[i];
    return NULL;
}

/* A new value, as transformers would have it. */
static json_t *our_value(const struct pair *pair, const struct settings *settings) {
    const void *member = (const char *)settings + pair->offset;
    if (pair->kind == FLAG) return json_boolean(*(const bool *)member);
    if (pair->kind == REAL) return json_real(*(const double *)member);
    return json_integer(*(const int64_t *)member + pair->surplus);
}

static bool is_in_use(enum search search, const struct settings *settings) {
    return search == ANY_SEARCH ||
           (search == BEAMS ? settings->decode.beams > 1 : settings->decode.sample);
}

static bool is_other_id(const json_t *value, int32_t id) {
    if (json_array_size(value) == 1) value = json_array_get(value, 0);
    return !json_is_null(value) && (!json_is_number(value) || json_number_value(value) != id);
}

static bool is_id(const json_t *value, const struct model_source *model) {
    return model_json_whole(value, tokenizer_size(model->tokenizer) - 1) >= 0;
}

static bool are_words(const json_t *words, const struct model_source *model) {
    bool are = json_is_array(words) && json_array_size(words) <= MOST_BAD_WORDS;
    for (size_t i = 0; i < json_array_size(words); i++) {
        const json_t *word = json_array_get(words, i);
        are &= json_array_size(word) > 0;
        for (size_t j = 0; j < json_array_size(word); j++)
            are &= is_id(json_array_get(word, j), model);
    }
    return are;
}

/* Whether this is one of the keys that decode.from_model follows, though [decode] has no such. */
static bool is_models_own(const char *key, const json_t *value, const struct model_source *model) {
    if (strcmp(key, "early_stopping") == 0)
        return json_is_true(value) ||
               (json_is_string(value) && strcmp(json_string_value(value), "never") == 0);
    if (strcmp(key, "forced_bos_token_id") == 0) return is_id(value, model);
    return strcmp(key, "bad_words_ids") == 0 && json_array_size(value) && are_words(value, model);
}

/* Whether `value`, an id or a list, has one at which no output ends. */
static bool has_other_end(const json_t *value, const struct model_source *model) {
    const struct architecture *a = &model->architecture;
    bool has = false;
    for (size_t i = 0; i < json_array_size(value); i++)
        has |= has_other_end(json_array_get(value, i), model);
    if (json_array_size(value)) return has;
    return is_other_id(value, a->end_id) &&
           is_other_id(value, tokenizer_end_id(model->tokenizer)) &&
           !end_ids_have(&a->more_end_ids, (int32_t)model_json_whole(value, INT32_MAX));
}

/* Whether transformers would do something for this key that t5mpi cannot. */
static bool has_no_setting(const json_t *generation, const char *key,
                           const struct model_source *model, const struct settings *settings) {
    const json_t *value = json_object_get(generation, key);
    if (strcmp(key, "decoder_start_token_id") == 0)
        return is_other_id(value, model->architecture.start_id);
    if (strcmp(key, "eos_token_id") == 0) return has_other_end(value, model);
    if (strcmp(key, "suppress_tokens") == 0 && json_object_get(generation, SUPPRESSION_NOTE))
        return false;
    if (strcmp(key, "early_stopping") == 0 && !is_in_use(BEAMS, settings)) return false;
    return !find_pair(key) && !is_models_own(key, value, model) &&
           extras_changes_outputs(key, value);
}

static void list_key(struct buffer *list, const char *key) {
    buffer_printf(list, "%s%s", list->size ? ", " : "", key);
}

/* ---- From the model ---- */

/* The model's value, if it would take the place of the setting's; else NULL. */
static const json_t *offer_of(const json_t *generation, const struct pair *pair,
                              const struct settings *settings) {
    const json_t *value = json_object_get(generation, pair->theirs);
    const bool is_overruled =
        pair->overruled_by && json_is_number(json_object_get(generation, pair->overruled_by));
    /* A run's settings.toml spells every key out, so decode.from_model prevails over earlier files.
     */
    const int layer = settings_layer(settings, pair->ours);
    const bool is_set = layer && (!settings->decode.from_model ||
                                  layer >= settings_layer(settings, "decode.from_model"));
    if (is_overruled || is_set) return NULL;
    json_auto_t *ours = our_value(pair, settings);
    const bool is_same = json_is_number(value) && json_is_number(ours)
                             ? json_number_value(value) == json_number_value(ours)
                             : json_equal(value, ours);
    return extras_changes_outputs(pair->theirs, value) && !is_same ? value : NULL;
}

static status adopt(struct settings *settings, const json_t *generation, const char *place) {
    for (const struct pair *pair = pairs; pair < pairs + COUNT_OF(pairs); pair++) {
        const json_t *value = offer_of(generation, pair, settings);
        if (!value || !is_in_use(pair->search, settings)) continue;
        AUTO_FREE char *word =
            json_is_number(value) ? string_format("%.15g", json_number_value(value) - pair->surplus)
                                  : json_dumps(value, JSON_ENCODE_ANY);
        TRY(status_within(settings_adopt(settings, pair->ours, word, place), "%s: \"%s\"", place,
                          pair->theirs));
        log_info("%s = %s, from %s.", pair->ours, word, place);
    }
    return settings_check_adopted(settings);
}

static void add_id(struct integer_list *list, size_t *capacity, int64_t id) {
    list->items = memory_reserve(list->items, capacity, list->count + 1, sizeof *list->items);
    list->items[list->count++] = id;
}

static void adopt_own(struct model_decoding *own, const char *key, const json_t *value,
                      int32_t end_id) {
    if (strcmp(key, "early_stopping") == 0) {
        own->stops_early = json_is_true(value);
        own->never_stops_early = !own->stops_early;
        return;
    }
    struct integer_list *ids = json_is_number(value) ? &own->first_id : &own->bad_words;
    size_t capacity = ids->count = 0;
    if (json_is_number(value)) add_id(ids, &capacity, (int64_t)json_number_value(value));
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *word = json_array_get(value, i);
        if (!is_other_id(word, end_id))
            continue; /* As in transformers, an output may always end. */
        for (size_t j = 0; j < json_array_size(word); j++)
            add_id(ids, &capacity, (int64_t)json_number_value(json_array_get(word, j)));
        add_id(ids, &capacity, -1);
    }
}

status decoding_consult_model(struct settings *settings, const struct model_source *model) {
    json_auto_t *generation = extras_generation(model->extras);
    AUTO_FREE char *place = string_format("the " GENERATION_FILE " of %s", model->description);
    if (settings->decode.from_model) TRY(adopt(settings, generation, place));
    AUTO(buffer_free) struct buffer offered = {0}, foreign = {0};
    const char *key;
    const json_t *value;
    json_object_foreach(generation, key, value) {
        const struct pair *pair = find_pair(key);
        if (pair && offer_of(generation, pair, settings)) list_key(&offered, key);
        if (has_no_setting(generation, key, model, settings)) list_key(&foreign, key);
        if (!is_models_own(key, value, model)) continue;
        list_key(&offered, key);
        if (!settings->decode.from_model) continue;
        adopt_own(&settings->decode.of_model, key, value, tokenizer_end_id(model->tokenizer));
        log_info("Decoding follows %s, from %s.", key, place);
    }
    if (settings->decode.from_model && foreign.size)
        return settings_refuse(settings, "decode.from_model",
                               "%s sets %s, which t5mpi cannot follow.\nTake that out of the file, "
                               "or set decode.from_model = false and the keys under [decode].",
                               place, foreign.bytes);
    if (offered.size && !settings->decode.from_model)
        log_info("Decoding follows [decode], not %s in %s. To follow that file, set "
                 "decode.from_model = true.",
                 offered.bytes, place);
    if (foreign.size)
        log_warning("%s sets %s, which t5mpi does not follow, and which a run's export sets aside.",
                    place, foreign.bytes);
    return OK;
}

/* ---- Into the model ---- */

/* t5mpi never chooses one of the rows that pad the vocabulary. */
static void suppress_spare_rows(json_t *generation, const struct model_source *model) {
    json_auto_t *ids = json_array();
    for (int32_t id = tokenizer_size(model->tokenizer); id < model->architecture.vocab_size; id++)
        json_array_append_new(ids, json_integer(id));
    if (!json_array_size(ids)) return;
    json_object_set(generation, "suppress_tokens", ids);
    json_object_set_new(generation, SUPPRESSION_NOTE,
                        json_string("The ids that the tokenizer lacks. Remove any that you add."));
}

static bool is_followed(const char *own_key, const struct settings *settings) {
    return settings->decode.from_model &&
           is_in_use(strcmp(own_key, "early_stopping") == 0 ? BEAMS : ANY_SEARCH, settings);
}

void decoding_store_in_model(struct model_source *model, const struct settings *settings) {
    json_auto_t *source = extras_generation(model->extras), *generation = json_object();
    json_auto_t *aside = json_object();
    json_object_update(aside, json_object_get(source, SET_ASIDE));
    const char *key;
    json_t *value;
    json_object_foreach(source, key, value) {
        if (has_no_setting(source, key, model, settings))
            json_object_set(aside, key, value);
        else if (is_models_own(key, value, model))
            json_object_set(is_followed(key, settings) ? generation : aside, key, value);
        else if (!find_pair(key) && !extras_changes_outputs(key, value))
            json_object_set(generation, key, value);
    }
    json_object_del(generation, SUPPRESSION_NOTE);
    if (json_object_size(aside)) json_object_set(generation, SET_ASIDE, aside);
    for (const struct pair *pair = pairs; pair < pairs + COUNT_OF(pairs); pair++) {
        json_auto_t *ours = our_value(pair, settings);
        if (!pair->is_only_read && is_in_use(pair->search, settings) &&
            extras_changes_outputs(pair->theirs, ours))
            json_object_set(generation, pair->theirs, ours);
    }
    json_object_set_new(
        generation, "eos_token_id",
        config_end_ids(tokenizer_end_id(model->tokenizer), &model->architecture.more_end_ids));
    suppress_spare_rows(generation, model);
    extras_set_generation(&model->extras, generation);
}

void decoding_store_default_length(struct model_source *model) {
    json_auto_t *generation = extras_generation(model->extras);
    if (json_is_number(json_object_get(generation, "max_length")) ||
        json_is_number(json_object_get(generation, "max_new_tokens")))
        return;
    struct settings *defaults;
    REQUIRE(settings_from_toml(&defaults, "", "the defaults").code == STATUS_OK);
    json_object_set_new(generation, "max_length", our_value(find_pair("max_length"), defaults));
    settings_free(defaults);
    extras_set_generation(&model->extras, generation);
}
