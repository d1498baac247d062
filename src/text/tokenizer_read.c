/* Reads a tokenizer from the files that any version of transformers may have saved. */
#include "base/files.h"
#include "base/model_json.h"
#include "text/spiece.h"
#include "text/tokenizer_folder.h"
#include "text/tokenizer_json.h"

#include <stdio.h>
#include <stdlib.h>

enum { T5_SENTINELS = 100, BYT5_SENTINELS = 125, MOST_SENTINELS = 10000, MOST_UNLISTED = 10000 };
enum { SPIECE, CONFIG, WHOLE, ADDED, SPECIAL };

const char *const tokenizer_file_names[TOKENIZER_FILE_NAME_COUNT] = {
    [SPIECE] = "spiece.model",
    [CONFIG] = "tokenizer_config.json",
    [WHOLE] = "tokenizer.json",
    [ADDED] = "added_tokens.json",
    [SPECIAL] = "special_tokens_map.json",
};

struct reader {
    struct vocabulary *vocabulary;
    const char *label;
    const struct buffer *spiece;
    char *paths[TOKENIZER_FILE_NAME_COUNT];
    json_t *documents[TOKENIZER_FILE_NAME_COUNT]; /* NULL where there is no such file. */
    json_t *ids;                                  /* Of the added tokens so far, by text. */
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
        if (kind == SPIECE)
            reader->spiece = contents;
        else if (contents)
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
    if (reader->spiece) {
        buffer_append(model, buffer_text(reader->spiece), reader->spiece->size);
        return spiece_read(reader->vocabulary, model, reader->paths[SPIECE]);
    }
    if (!reader->documents[WHOLE])
        return fail(STATUS_BAD_INPUT,
                    "%s: there is no spiece.model or tokenizer.json here. Set model.tokenizer to a "
                    "SentencePiece file, a folder, a hub name or \"bytes\".",
                    reader->label);
    TRY(tokenizer_json_to_spiece(model, reader->documents[WHOLE], reader->paths[WHOLE]));
    return spiece_read(reader->vocabulary, model, reader->paths[WHOLE]);
}

static status read_options(struct reader *reader) {
    struct vocabulary *vocabulary = reader->vocabulary;
    const json_t *legacy = json_object_get(reader->documents[CONFIG], "legacy");
    if (legacy && !json_is_boolean(legacy) && !json_is_null(legacy))
        return fail(STATUS_BAD_INPUT, "%s: \"legacy\" must be true or false.",
                    reader->paths[CONFIG]);
    vocabulary->is_legacy = !json_is_false(legacy) || vocabulary->segmentation == SEGMENT_BYTES;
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

static status add_described_token(struct reader *reader, const json_t *entry, int64_t id,
                                  const char *path) {
    TRY(add_token(reader, model_json_text(entry, "content"), id,
                  json_is_true(json_object_get(entry, "special")), path));
    /* transformers finds such a token only after it has trimmed the text around it as a whole. */
    if (json_is_true(json_object_get(entry, "normalized")) && !reader->vocabulary->is_legacy)
        reader->vocabulary->tokens[id].keeps_space = true;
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
    if (json_object_get(reader->ids, "<extra_id_0>") ||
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

static const char *text_for_role(const struct reader *reader, const char *key, const char *usual) {
    const char *text = text_of(json_object_get(reader->documents[CONFIG], key));
    if (!text[0]) text = text_of(json_object_get(reader->documents[SPECIAL], key));
    return text[0] ? text : usual;
}

static status add_special_list(struct reader *reader, int file, const char *key) {
    const json_t *list = json_object_get(reader->documents[file], key);
    if (json_array_size(list) > MOST_UNLISTED)
        return fail(STATUS_BAD_INPUT, "%s: \"%s\" is longer than the limit of %d.",
                    reader->paths[file], key, MOST_UNLISTED);
    int32_t id;
    for (size_t i = 0; i < json_array_size(list); i++)
        TRY(add_special_token(reader, text_of(json_array_get(list, i)), &id));
    return OK;
}

static status add_special_tokens(struct reader *reader) {
    struct vocabulary *vocabulary = reader->vocabulary;
    const char *end = text_for_role(reader, "eos_token", "</s>"), *unknown = NULL;
    for (int32_t id = 0; id < vocabulary->piece_count; id++)
        if (vocabulary->tokens[id].kind == PIECE_UNKNOWN) unknown = vocabulary->tokens[id].text;
    if (!unknown || id_of(reader, end) < 0)
        return fail(STATUS_BAD_INPUT, "%s: the vocabulary has no %s, which T5 needs.",
                    reader->label, unknown ? end : "unknown piece");
    TRY(add_special_token(reader, end, &vocabulary->end_id));
    TRY(add_special_token(reader, unknown, &vocabulary->unknown_id));
    TRY(add_special_token(reader, text_for_role(reader, "pad_token", "<pad>"),
                          &vocabulary->pad_id));
    TRY(add_special_list(reader, CONFIG, "additional_special_tokens"));
    TRY(add_special_list(reader, CONFIG, "extra_special_tokens"));
    return add_special_list(reader, SPECIAL, "additional_special_tokens");
}

static status read_all(struct reader *reader, struct buffer *model) {
    reader->vocabulary->start_id = -1;
    TRY(read_pieces(reader, model));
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
    struct reader reader = {.vocabulary = vocabulary, .label = label, .ids = json_object()};
    status result = parse_files(&reader, files, count);
    if (result.code == STATUS_OK) result = read_all(&reader, model);
    for (int kind = 0; kind < TOKENIZER_FILE_NAME_COUNT; kind++) {
        json_decref(reader.documents[kind]);
        free(reader.paths[kind]);
    }
    json_decref(reader.ids);
    return result;
}
