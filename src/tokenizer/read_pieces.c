/* Chooses the file that defines a folder's pieces and rules, as transformers does. SentencePiece
 * applies T5's usual rules, as it did when T5 was trained. Any others become a pipeline. */
#include "tokenizer/reader.h"

/* ---- Pipelines ---- */

/* Every number was read as a real, and the library takes no real where it wants an integer. */
static json_t *with_integers(json_t *value) {
    const int64_t whole = model_json_whole(value, INT32_MAX);
    if (whole >= 0) return json_integer(whole);
    const char *key;
    json_t *inner;
    json_object_foreach(value, key, inner) json_object_set_new(value, key, with_integers(inner));
    for (size_t i = 0; i < json_array_size(value); i++)
        json_array_set_new(value, i, with_integers(json_array_get(value, i)));
    return json_incref(value);
}

static bool part_has(const json_t *root, const char *part, const char *type) {
    json_auto_t *steps = steps_list(json_object_get(root, part));
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (step_has_type(json_array_get(steps, i), type)) return true;
    return false;
}

static void use_llamas_rules(const struct reader *reader, json_t *rules) {
    const bool adds_prefix = !json_is_false(reader_option(reader, "add_prefix_space"));
    const char *scheme = !adds_prefix                                    ? "never"
                         : json_is_true(reader_option(reader, "legacy")) ? "always"
                                                                         : "first";
    json_t *decoders =
        json_pack("[o {ss} {ss} {ss ss si si}]", tokenizer_json_replace(SPACE_MARK, " "), "type",
                  "ByteFallback", "type", "Fuse", "type", "Strip", "content", " ", "start",
                  adds_prefix, "stop", 0);
    json_object_update_new(rules, json_pack("{sn so s{ss so}}", "normalizer", "pre_tokenizer",
                                            tokenizer_json_metaspace(scheme, false), "decoder",
                                            "type", "Sequence", "decoders", decoders));
}

static void use_berts_rules(const struct reader *reader, json_t *rules) {
    json_t *strips = reader_option(reader, "strip_accents");
    json_t *normalizer = json_pack(
        "{ss sb sb sO? sb}", "type", "BertNormalizer", "clean_text", true, "handle_chinese_chars",
        !json_is_false(reader_option(reader, "tokenize_chinese_chars")), "strip_accents",
        json_is_boolean(strips) ? strips : NULL, "lowercase",
        !json_is_false(reader_option(reader, "do_lower_case")));
    json_object_update_new(rules, json_pack("{so s{ss} s{ss ss sb}}", "normalizer", normalizer,
                                            "pre_tokenizer", "type", "BertPreTokenizer", "decoder",
                                            "type", "WordPiece", "prefix", "##", "cleanup", true));
}

static void use_byte_level_rules(const struct reader *reader, json_t *rules) {
    const json_t *given = reader_option(reader, "add_prefix_space");
    if (!json_is_boolean(given))
        given = json_object_get(json_object_get(rules, "pre_tokenizer"), "add_prefix_space");
    json_t *bytes = json_pack("{ss sb sb}", "type", "ByteLevel", "add_prefix_space",
                              json_is_true(given), "trim_offsets", true);
    json_object_update_new(
        rules, json_pack("{sn sO so}", "normalizer", "pre_tokenizer", bytes, "decoder", bytes));
}

/* Takes over `model`. The other parts come from the class if it has its own, or else from `whole`.
 */
static status read_pipeline(struct reader *reader, json_t *model, const json_t *whole, int file) {
    struct vocabulary *vocabulary = reader->vocabulary;
    json_auto_t *parts =
        json_pack("{sO? sO? sO? so?}", "normalizer", json_object_get(whole, "normalizer"),
                  "pre_tokenizer", json_object_get(whole, "pre_tokenizer"), "decoder",
                  json_object_get(whole, "decoder"), "model", model);
    json_t *rules = vocabulary->rules = with_integers(parts);
    vocabulary->segmentation = SEGMENT_PIPELINE;
    TRY(status_within(model_read(vocabulary, model), "%s", reader->paths[file]));
    const enum tokenizer_class class = reader->class;
    if (class == CLASS_LLAMA && (!whole || vocabulary->has_byte_fallback))
        use_llamas_rules(reader, rules);
    if (class == CLASS_BERT) use_berts_rules(reader, rules);
    if ((class == CLASS_GPT2 || class == CLASS_ROBERTA) &&
        (!whole || step_has_type(json_object_get(whole, "pre_tokenizer"), "ByteLevel")))
        use_byte_level_rules(reader, rules);
    vocabulary->spells_bytes = part_has(rules, "decoder", "ByteLevel");
    return OK;
}

/* ---- Whether SentencePiece does what a tokenizer.json says ---- */

static bool has_t5s_normalizer(const json_t *whole) {
    json_auto_t *steps = steps_list(json_object_get(whole, "normalizer"));
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        const char *pattern = model_json_text(json_object_get(step, "pattern"), "Regex"),
                   *content = model_json_text(step, "content");
        const bool joins_spaces = strcmp(pattern, " {2,}") == 0 &&
                                  (strcmp(content, " ") == 0 || strcmp(content, SPACE_MARK) == 0);
        if (!step_has_type(step, "Strip") && !joins_spaces &&
            !(i == 0 && step_has_type(step, "Precompiled")))
            return false;
    }
    return true;
}

/* The Metaspace step, if the part has nothing else but perhaps `before`; otherwise NULL. */
static const json_t *lone_metaspace(const json_t *whole, const char *part, const char *before) {
    json_auto_t *steps = steps_list(json_object_get(whole, part));
    const size_t first = step_has_type(json_array_get(steps, 0), before);
    const json_t *step = json_array_get(steps, first);
    const char *mark = model_json_text(step, "replacement");
    const bool is_usual =
        step_has_type(step, "Metaspace") && (!mark[0] || strcmp(mark, SPACE_MARK) == 0);
    return is_usual && json_array_size(steps) == first + 1 ? step : NULL;
}

/* T5Tokenizer of any version writes one of these. Without that class, the file must itself say
 * that spaces are trimmed. */
static bool has_t5s_rules(const struct reader *reader) {
    const json_t *whole = reader->documents[WHOLE];
    const bool is_t5 =
        reader->class == CLASS_T5 ||
        (reader->class == CLASS_UNNAMED && part_has(whole, "normalizer", "Precompiled") &&
         (reader->contents[SPIECE] || part_has(whole, "pre_tokenizer", "WhitespaceSplit")));
    const json_t *metaspace = lone_metaspace(whole, "pre_tokenizer", "WhitespaceSplit");
    return is_t5 && model_type_of(json_object_get(whole, "model")) == MODEL_UNIGRAM &&
           has_t5s_normalizer(whole) && metaspace &&
           (reader->class == CLASS_T5 || strcmp(step_prepend_scheme(metaspace), "always") == 0) &&
           (lone_metaspace(whole, "decoder", "ByteFallback") ||
            !json_is_object(json_object_get(whole, "decoder")));
}

/* An export spells out the rules of its spiece.model, which has been read. */
static bool has_exported_rules(const struct reader *reader) {
    const json_t *whole = reader->documents[WHOLE];
    json_auto_t *normalizer = tokenizer_json_normalizer(reader->vocabulary);
    json_auto_t *splits = steps_list(json_object_get(whole, "pre_tokenizer"));
    const json_t *metaspace = json_array_get(splits, 0);
    const bool keeps_pieces_whole =
        json_is_true(json_object_get(json_object_get(whole, "model"), "ignore_merges"));
    return json_equal(normalizer, json_object_get(whole, "normalizer")) &&
           json_array_size(splits) == 1u + keeps_pieces_whole &&
           step_has_type(metaspace, "Metaspace") &&
           strcmp(step_prepend_scheme(metaspace), tokenizer_json_scheme(reader->vocabulary)) == 0 &&
           part_has(whole, "decoder", "Metaspace");
}

/* Whether tokenizer.json has the pieces that have been read, and after them only added tokens. */
static bool has_same_pieces(const struct reader *reader) {
    const struct vocabulary *vocabulary = reader->vocabulary;
    const json_t *whole = reader->documents[WHOLE], *added = json_object_get(whole, "added_tokens");
    const json_t *pieces = json_object_get(json_object_get(whole, "model"), "vocab");
    for (int32_t id = 0; id < vocabulary->piece_count; id++) {
        const char *text = vocabulary->tokens[id].text;
        const char *listed =
            json_string_value(json_array_get(json_array_get(pieces, (size_t)id), 0));
        if (listed ? strcmp(listed, text) != 0
                   : model_json_whole(json_object_get(pieces, text), INT32_MAX) != id)
            return false;
    }
    const int64_t count = (int64_t)(json_array_size(pieces) + json_object_size(pieces));
    int64_t known = vocabulary->piece_count;
    for (size_t i = 0; i < json_array_size(added); i++)
        known += model_json_whole(json_object_get(json_array_get(added, i), "id"), count - 1) >=
                 vocabulary->piece_count;
    return known == count;
}

/* ---- SentencePiece ---- */

/* The file's pieces have no kinds, and end with the sentinels, which are no part of the model. */
static void set_special_tokens_apart(struct vocabulary *vocabulary, const json_t *added) {
    REQUIRE(vocabulary->tokens);
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *entry = json_array_get(added, i);
        const int64_t id = model_json_whole(json_object_get(entry, "id"), vocabulary->count - 1);
        if (id >= 0 && json_is_true(json_object_get(entry, "special")) &&
            vocabulary->tokens[id].kind == PIECE_NORMAL)
            vocabulary->tokens[id].kind = PIECE_CONTROL;
    }
    while (vocabulary->tokens[vocabulary->piece_count - 1].kind == PIECE_CONTROL)
        vocabulary->piece_count--; /* The unknown piece stops this at the latest. */
}

static status convert_to_spiece(struct buffer *model, const json_t *whole) {
    AUTO(vocabulary_free) struct vocabulary vocabulary = {0};
    TRY(model_read(&vocabulary, json_object_get(whole, "model")));
    json_auto_t *steps = steps_list(json_object_get(whole, "normalizer"));
    if (!charsmap_from_json(&vocabulary.charsmap, json_array_get(steps, 0)))
        return fail(STATUS_BAD_INPUT,
                    "its \"precompiled_charsmap\" is damaged. Copy or download it again.");
    set_special_tokens_apart(&vocabulary, json_object_get(whole, "added_tokens"));
    spiece_write(model, &vocabulary);
    return OK;
}

static status read_spiece(struct reader *reader, struct buffer *model, int file) {
    struct vocabulary *vocabulary = reader->vocabulary;
    if (file == WHOLE)
        TRY(status_within(convert_to_spiece(model, reader->documents[WHOLE]), "%s",
                          reader->paths[WHOLE]));
    else
        buffer_append(model, reader->contents[file]->bytes, reader->contents[file]->size);
    TRY(spiece_read(vocabulary, model, reader->paths[file]));
    vocabulary->is_legacy = !json_is_false(reader_option(reader, "legacy"));
    if (!vocabulary->odd_option || reader->is_stored) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: it was trained with %s, which transformers cannot follow, so an export would "
                "give other ids. Train the vocabulary without that.",
                reader->paths[file], vocabulary->odd_option);
}

static void forget_spiece(struct reader *reader, struct buffer *model) {
    vocabulary_free(reader->vocabulary);
    buffer_clear(model);
}

/* T5Tokenizer heeds these keys in transformers 4 and ignores them in 5, so the files do not tell
 * which ids the model has learnt. Only a spiece.model makes version 4 look at the config's. */
static status refuse_omitted_prefix(const struct reader *reader) {
    const json_t *metaspace =
        lone_metaspace(reader->documents[WHOLE], "pre_tokenizer", "WhitespaceSplit");
    const bool config_omits =
        reader->contents[SPIECE] && json_is_false(reader_option(reader, "add_prefix_space"));
    if (!reader->vocabulary->adds_prefix ||
        (!config_omits && strcmp(step_prepend_scheme(metaspace), "never") != 0))
        return OK;
    return fail(
        STATUS_BAD_INPUT,
        "%s: it asks for no space before a text, which T5Tokenizer heeds in transformers 4 and "
        "ignores in 5. If the model was trained with that space, as T5 was, %s.%s",
        reader->paths[config_omits ? CONFIG : WHOLE],
        config_omits ? "remove \"add_prefix_space\""
                     : "give the Metaspace step \"prepend_scheme\": \"always\" and no "
                       "\"add_prefix_space\"",
        reader->documents[WHOLE]
            ? " Otherwise set \"tokenizer_class\" to \"PreTrainedTokenizerFast\"."
            : "");
}

/* ---- The choice ---- */

static status read_whole(struct reader *reader, struct buffer *model) {
    const json_t *whole = reader->documents[WHOLE];
    const bool is_usual = has_t5s_rules(reader);
    if (reader->contents[SPIECE] && (is_usual || reader->class == CLASS_GENERIC)) {
        TRY(read_spiece(reader, model, SPIECE));
        if (has_same_pieces(reader) && (is_usual || has_exported_rules(reader)))
            return is_usual ? refuse_omitted_prefix(reader) : OK;
        forget_spiece(reader, model);
    }
    if (!is_usual)
        return read_pipeline(reader, json_incref(json_object_get(whole, "model")), whole, WHOLE);
    TRY(read_spiece(reader, model, WHOLE));
    return refuse_omitted_prefix(reader);
}

static status read_plain_spiece(struct reader *reader, struct buffer *model, int file) {
    TRY(read_spiece(reader, model, file));
    if (reader->class != CLASS_LLAMA) return refuse_omitted_prefix(reader);
    json_t *converted = tokenizer_json_model(reader->vocabulary);
    forget_spiece(reader, model);
    return read_pipeline(reader, converted, NULL, file);
}

status reader_read_pieces(struct reader *reader, struct buffer *model) {
    const enum tokenizer_class class = reader->class;
    const int spiece = reader->contents[SPIECE] ? SPIECE : LLAMA_SPIECE;
    const bool has_merges = reader->documents[PIECES] && reader->contents[MERGES];
    const bool is_plain = class == CLASS_UNNAMED || class == CLASS_GENERIC;
    json_t *pieces;
    if (class == CLASS_BYT5) {
        vocabulary_add_bytes(reader->vocabulary);
        return OK;
    }
    if (reader->is_stored && reader->contents[SPIECE]) return read_spiece(reader, model, SPIECE);
    if (reader->documents[WHOLE]) return read_whole(reader, model);
    if (reader->contents[spiece] &&
        (is_plain || class == CLASS_T5 || class == CLASS_LLAMA || class == CLASS_GEMMA))
        return read_plain_spiece(reader, model, spiece);
    if (has_merges && (is_plain || class == CLASS_ROBERTA || class == CLASS_GPT2)) {
        if (is_plain) reader->class = CLASS_ROBERTA;
        TRY(model_of_merges(&pieces, reader->documents[PIECES], reader->paths[PIECES],
                            reader->contents[MERGES], reader->paths[MERGES]));
        return read_pipeline(reader, pieces, NULL, PIECES);
    }
    if (reader->contents[WORD_PIECES] && (is_plain || class == CLASS_BERT)) {
        const json_t *unknown = reader_role(reader, "unk_token");
        reader->class = CLASS_BERT;
        TRY(model_of_word_pieces(&pieces, reader->contents[WORD_PIECES], reader->paths[WORD_PIECES],
                                 unknown ? reader_text_of(unknown) : "[UNK]"));
        return read_pipeline(reader, pieces, NULL, WORD_PIECES);
    }
    const int found = reader->contents[spiece] ? spiece : has_merges ? PIECES : WORD_PIECES;
    if (reader->contents[found])
        return fail(STATUS_BAD_INPUT,
                    "%s: t5mpi does not know how the \"tokenizer_class\" %s uses %s. Load the "
                    "tokenizer in transformers and save it again, which writes a tokenizer.json.",
                    reader->paths[CONFIG],
                    model_json_text(reader->documents[CONFIG], "tokenizer_class"),
                    path_name(reader->paths[found]));
    return fail(STATUS_BAD_INPUT,
                "%s: there is no spiece.model or tokenizer.json here, nor tokenizer.model, "
                "vocab.txt, or vocab.json with "
                "merges.txt. Set model.tokenizer to a SentencePiece file, a folder, a hub name or "
                "\"bytes\".",
                reader->label);
}
