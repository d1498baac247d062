/* Reads a tokenizer from the files that any version of transformers may have saved. */
#include "base/files.h"
#include "base/model_json.h"
#include "tokenizer/parts.h"

#include <stdio.h>
#include <stdlib.h>

enum { T5_SENTINELS = 100, BYT5_SENTINELS = 125, MOST_SENTINELS = 10000, MOST_UNLISTED = 10000 };
enum { SPIECE, CONFIG, WHOLE, ADDED, SPECIAL, PIECES, MERGES };

const char *const tokenizer_file_names[TOKENIZER_FILE_NAME_COUNT] = {
    [SPIECE] = "spiece.model",
    [CONFIG] = "tokenizer_config.json",
    [WHOLE] = "tokenizer.json",
    [ADDED] = "added_tokens.json",
    [SPECIAL] = "special_tokens_map.json",
    [PIECES] = "vocab.json",
    [MERGES] = "merges.txt",
};

struct reader {
    struct vocabulary *vocabulary;
    const char *label;
    const struct buffer *contents[TOKENIZER_FILE_NAME_COUNT]; /* NULL for a missing file. */
    char *paths[TOKENIZER_FILE_NAME_COUNT];
    json_t *documents[TOKENIZER_FILE_NAME_COUNT]; /* Of the JSON files among them. */
    json_t *ids;                                  /* Of the added tokens so far, by text. */
    json_t *described;                            /* Has the text of each whose flags are known. */
};

static status parse_files(struct reader *reader, const struct tokenizer_file *files, size_t count) {
    for (int kind = 0; kind < TOKENIZER_FILE_NAME_COUNT; kind++) {
        const char *name = tokenizer_file_names[kind];
        const bool is_bare_model = count == 1 && !path_is_folder(reader->label);
        reader->paths[kind] =
            is_bare_model ? string_copy(reader->label) : path_join(reader->label, name);
        const struct buffer *contents = NULL;
        for (size_t i = 0; i < count; i++)
            if (strcmp(files[i].name, name) == 0) contents = &files[i].contents;
        reader->contents[kind] = contents;
        if (contents && kind != SPIECE && kind != MERGES)
            TRY(model_json_parse(&reader->documents[kind], contents->bytes, contents->size,
                                 reader->paths[kind]));
    }
    return OK;
}

static status read_pieces(struct reader *reader, struct buffer *model) {
    const char *class = model_json_text(reader->documents[CONFIG], "tokenizer_class");
    if (strcmp(class, "ByT5Tokenizer") == 0) {
        vocabulary_add_bytes(reader->vocabulary);
        return OK;
    }
    if (reader->contents[SPIECE]) {
        buffer_append(model, reader->contents[SPIECE]->bytes, reader->contents[SPIECE]->size);
        return spiece_read(reader->vocabulary, model, reader->paths[SPIECE]);
    }
    const json_t *whole = reader->documents[WHOLE];
    if (json_object_get(json_object_get(whole, "model"), "merges"))
        return bpe_read_whole(reader->vocabulary, whole, reader->paths[WHOLE]);
    if (whole) {
        TRY(tokenizer_json_to_spiece(model, whole, reader->paths[WHOLE]));
        return spiece_read(reader->vocabulary, model, reader->paths[WHOLE]);
    }
    if (reader->documents[PIECES] && reader->contents[MERGES])
        return bpe_read_plain(reader->vocabulary, reader->documents[PIECES], reader->paths[PIECES],
                              reader->contents[MERGES], reader->paths[MERGES]);
    return fail(STATUS_BAD_INPUT,
                "%s: there is no spiece.model or tokenizer.json here, nor vocab.json with "
                "merges.txt. Set model.tokenizer to a SentencePiece file, a folder, a hub name or "
                "\"bytes\".",
                reader->label);
}

/* T5Tokenizer heeds these keys in transformers 4 and ignores them in 5, so the files do not tell
 * which ids the model has learnt. Only a spiece.model makes version 4 look at the config's. */
static status refuse_omitted_prefix(const struct reader *reader) {
    if (!vocabulary_uses_sentencepiece(reader->vocabulary) || !reader->vocabulary->adds_prefix)
        return OK;
    const bool config_omits =
        reader->contents[SPIECE] &&
        json_is_false(json_object_get(reader->documents[CONFIG], "add_prefix_space"));
    if (!config_omits && !tokenizer_json_omits_prefix(reader->documents[WHOLE])) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: it asks for no space before a text, which t5mpi supports only in a "
                "spiece.model trained with add_dummy_prefix=false. If the model was trained with "
                "that space, as T5 was, %s.",
                reader->paths[config_omits ? CONFIG : WHOLE],
                config_omits ? "remove \"add_prefix_space\""
                             : "give the Metaspace step \"prepend_scheme\": \"always\" and no "
                               "\"add_prefix_space\"");
}

static status read_options(struct reader *reader) {
    struct vocabulary *vocabulary = reader->vocabulary;
    const json_t *legacy = json_object_get(reader->documents[CONFIG], "legacy");
    if (legacy && !json_is_boolean(legacy) && !json_is_null(legacy))
        return fail(STATUS_BAD_INPUT, "%s: \"legacy\" must be true or false.",
                    reader->paths[CONFIG]);
    vocabulary->is_legacy = !json_is_false(legacy) || !vocabulary_uses_sentencepiece(vocabulary);
    const json_t *prefix = json_object_get(reader->documents[CONFIG], "add_prefix_space");
    if (vocabulary->segmentation == SEGMENT_BYTE_PAIRS && json_is_boolean(prefix))
        vocabulary->adds_prefix = json_is_true(prefix);
    const int64_t length =
        model_json_whole(json_object_get(reader->documents[CONFIG], "model_max_length"), INT32_MAX);
    vocabulary->max_length = length > 0 ? (int32_t)length : 512;
    return OK;
}

static status add_token(struct reader *reader, const char *text, int64_t id, bool is_special,
                        const char *path) {
    if (!text[0] || id < 0 || id >= VOCABULARY_LIMIT)
        return fail(STATUS_BAD_INPUT, "%s: the added token \"%s\" needs a text and an id below %d.",
                    path, text, VOCABULARY_LIMIT);
    const json_t *known = json_object_get(reader->ids, text);
    if (known && json_integer_value(known) != id)
        return fail(STATUS_BAD_INPUT,
                    "%s: the token \"%s\" has both id %d and id %d. Save the tokenizer again, into "
                    "an empty folder.",
                    path, text, (int)json_integer_value(known), (int)id);
    struct token *token = vocabulary_add_token(reader->vocabulary, text, (int32_t)id);
    if (!token)
        return fail(STATUS_BAD_INPUT,
                    "%s: id %d belongs to both \"%s\" and \"%s\". Save the tokenizer again, into "
                    "an empty folder.",
                    path, (int)id, reader->vocabulary->tokens[id].text, text);
    token->is_special |= is_special;
    json_object_set_new(reader->ids, text, json_integer(id));
    return OK;
}

/* Takes the flags of an added token from the first object that describes it. */
static void describe_token(struct reader *reader, int64_t id, const json_t *entry) {
    struct token *token = &reader->vocabulary->tokens[id];
    if (!json_is_object(entry) || json_object_get(reader->described, token->text)) return;
    json_object_set_new(reader->described, token->text, json_true());
    token->strips_before = json_is_true(json_object_get(entry, "lstrip"));
    token->strips_after = json_is_true(json_object_get(entry, "rstrip"));
    /* transformers finds such a token only after it has trimmed the text around it as a whole. */
    token->keeps_space =
        json_is_true(json_object_get(entry, "normalized")) && !reader->vocabulary->is_legacy;
}

static status add_described_token(struct reader *reader, const json_t *entry, int64_t id,
                                  const char *path) {
    TRY(add_token(reader, model_json_text(entry, "content"), id,
                  json_is_true(json_object_get(entry, "special")), path));
    describe_token(reader, id, entry);
    return OK;
}

static status add_listed_tokens(struct reader *reader) {
    const char *key;
    json_t *entry;
    json_t *by_id = json_object_get(reader->documents[CONFIG], "added_tokens_decoder");
    json_object_foreach(by_id, key, entry) {
        char *end;
        const int64_t id = strtoll(key, &end, 10);
        TRY(add_described_token(reader, entry, key[0] && !*end ? id : -1, reader->paths[CONFIG]));
    }
    const json_t *list = json_object_get(reader->documents[WHOLE], "added_tokens");
    for (size_t i = 0; i < json_array_size(list); i++) {
        entry = json_array_get(list, i);
        const int64_t id = model_json_whole(json_object_get(entry, "id"), INT32_MAX);
        TRY(add_described_token(reader, entry, id, reader->paths[WHOLE]));
    }
    json_object_foreach(reader->documents[ADDED], key, entry) {
        TRY(add_token(reader, key, model_json_whole(entry, INT32_MAX),
                      string_starts_with(key, "<extra_id_"), reader->paths[ADDED]));
    }
    return OK;
}

/* Sentinels that no file lists follow the pieces: counting up after bytes, and down otherwise. */
static status add_sentinels(struct reader *reader) {
    const struct vocabulary *vocabulary = reader->vocabulary;
    if (vocabulary->segmentation == SEGMENT_BYTE_PAIRS ||
        json_object_get(reader->ids, "<extra_id_0>") ||
        vocabulary_find(vocabulary, "▁<extra_id_0>") >= 0)
        return OK;
    const bool is_bytes = vocabulary->segmentation == SEGMENT_BYTES;
    const bool are_pieces = vocabulary_find(vocabulary, "<extra_id_0>") >= 0;
    const json_t *given = json_object_get(reader->documents[CONFIG], "extra_ids");
    const int usual = is_bytes ? BYT5_SENTINELS : T5_SENTINELS;
    const int count = given ? (int)model_json_whole(given, MOST_SENTINELS) : usual;
    if (count < 0)
        return fail(STATUS_BAD_INPUT, "%s: \"extra_ids\" must be a whole number from 0 to %d.",
                    reader->paths[CONFIG], MOST_SENTINELS);
    for (int i = 0; i < count; i++) {
        char text[32];
        snprintf(text, sizeof text, "<extra_id_%d>", i);
        const int32_t id = are_pieces ? vocabulary_find(vocabulary, text)
                                      : vocabulary->piece_count + (is_bytes ? i : count - 1 - i);
        if (id < 0) break;
        TRY(add_token(reader, text, id, true, reader->label));
    }
    return OK;
}

/* A token is named by its text, or by an object that holds it. */
static const char *text_of(const json_t *token) {
    return json_is_string(token) ? json_string_value(token) : model_json_text(token, "content");
}

static int32_t id_of(const struct reader *reader, const char *text) {
    const json_t *known = json_object_get(reader->ids, text);
    return known ? (int32_t)json_integer_value(known) : vocabulary_find(reader->vocabulary, text);
}

/* Marks a token as special. As in transformers, one that is new takes the next id. */
static status add_special_token(struct reader *reader, const char *text, int32_t *id) {
    *id = id_of(reader, text);
    if (*id < 0) *id = reader->vocabulary->count;
    return add_token(reader, text, *id, true, reader->label);
}

/* What the files name for a role such as "eos_token", or NULL. */
static const json_t *token_for_role(const struct reader *reader, const char *key) {
    const json_t *token = json_object_get(reader->documents[CONFIG], key);
    if (!text_of(token)[0]) token = json_object_get(reader->documents[SPECIAL], key);
    return text_of(token)[0] ? token : NULL;
}

static status add_role(struct reader *reader, const char *key, const char *usual, int32_t *id) {
    const json_t *named = token_for_role(reader, key);
    TRY(add_special_token(reader, named ? text_of(named) : usual, id));
    describe_token(reader, *id, named);
    struct token *token = &reader->vocabulary->tokens[*id];
    if (reader->vocabulary->segmentation == SEGMENT_BYTES &&
        !json_object_get(reader->described, token->text))
        token->strips_before = token->strips_after = true; /* ByT5Tokenizer's default. */
    return OK;
}

/* Leaves `id` at -1 if no file names a token and the vocabulary lacks the usual one. */
static status add_role_if_any(struct reader *reader, const char *key, const char *usual,
                              int32_t *id) {
    *id = -1;
    if (!token_for_role(reader, key) && id_of(reader, usual) < 0) return OK;
    return add_role(reader, key, usual, id);
}

/* The roles are RoBERTa's, unless a tokenizer.json spells out what goes before a text. */
static status add_byte_pair_roles(struct reader *reader) {
    struct vocabulary *vocabulary = reader->vocabulary;
    TRY(add_role_if_any(reader, "unk_token", "<unk>", &vocabulary->unknown_id));
    if (reader->documents[WHOLE]) {
        const char *start = tokenizer_json_start_token(reader->documents[WHOLE]);
        return start[0] ? add_special_token(reader, start, &vocabulary->start_id) : OK;
    }
    int32_t mask_id;
    TRY(add_role_if_any(reader, "cls_token", "<s>", &vocabulary->start_id));
    return add_role_if_any(reader, "mask_token", "<mask>", &mask_id);
}

static status add_unknown_piece(struct reader *reader) {
    struct vocabulary *vocabulary = reader->vocabulary;
    if (vocabulary->segmentation == SEGMENT_BYTES)
        return add_role(reader, "unk_token", "<unk>", &vocabulary->unknown_id);
    for (int32_t id = 0; id < vocabulary->piece_count; id++)
        if (vocabulary->tokens[id].kind == PIECE_UNKNOWN) {
            vocabulary->unknown_id = id;
            return add_token(reader, vocabulary->tokens[id].text, id, true, reader->label);
        }
    return fail(STATUS_BAD_INPUT, "%s: the vocabulary has no unknown piece, which T5 needs.",
                reader->label);
}

static status add_special_list(struct reader *reader, int file, const char *key) {
    const json_t *list = json_object_get(reader->documents[file], key);
    if (json_array_size(list) > MOST_UNLISTED)
        return fail(STATUS_BAD_INPUT, "%s: \"%s\" is longer than the limit of %d.",
                    reader->paths[file], key, MOST_UNLISTED);
    for (size_t i = 0; i < json_array_size(list); i++) {
        int32_t id;
        TRY(add_special_token(reader, text_of(json_array_get(list, i)), &id));
        describe_token(reader, id, json_array_get(list, i));
    }
    return OK;
}

static status add_special_tokens(struct reader *reader) {
    struct vocabulary *vocabulary = reader->vocabulary;
    const json_t *named = token_for_role(reader, "eos_token");
    const char *end = named ? text_of(named) : "</s>";
    if (id_of(reader, end) < 0)
        return fail(STATUS_BAD_INPUT,
                    "%s: the vocabulary has no %s, which T5 needs. If its end token is another, "
                    "name that as \"eos_token\" in tokenizer_config.json.",
                    reader->label, end);
    TRY(add_role(reader, "eos_token", end, &vocabulary->end_id));
    TRY(vocabulary->segmentation == SEGMENT_BYTE_PAIRS ? add_byte_pair_roles(reader)
                                                       : add_unknown_piece(reader));
    TRY(add_role(reader, "pad_token", "<pad>", &vocabulary->pad_id));
    TRY(add_special_list(reader, CONFIG, "additional_special_tokens"));
    TRY(add_special_list(reader, CONFIG, "extra_special_tokens"));
    return add_special_list(reader, SPECIAL, "additional_special_tokens");
}

static status read_all(struct reader *reader, struct buffer *model) {
    reader->vocabulary->start_id = -1;
    TRY(read_pieces(reader, model));
    TRY(refuse_omitted_prefix(reader));
    TRY(read_options(reader));
    TRY(add_listed_tokens(reader));
    TRY(add_sentinels(reader));
    for (int32_t id = 0; id < reader->vocabulary->count; id++)
        if (!reader->vocabulary->tokens[id].text)
            return fail(STATUS_BAD_INPUT,
                        "%s: no token has id %d, though added tokens have higher ones. Are the "
                        "files from different tokenizers?",
                        reader->label, id);
    return add_special_tokens(reader);
}

status tokenizer_folder_read(struct vocabulary *vocabulary, struct buffer *model,
                             const struct tokenizer_file *files, size_t count, const char *label) {
    struct reader reader = {
        .vocabulary = vocabulary, .label = label, .ids = json_object(), .described = json_object()};
    status result = parse_files(&reader, files, count);
    if (result.code == STATUS_OK) result = read_all(&reader, model);
    for (int kind = 0; kind < TOKENIZER_FILE_NAME_COUNT; kind++) {
        json_decref(reader.documents[kind]);
        free(reader.paths[kind]);
    }
    json_decref(reader.ids);
    json_decref(reader.described);
    return result;
}
