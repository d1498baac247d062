/* The pieces of a tokenizer.json, and the plain files that stand in for one. */
#include "tokenizer/parts.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/model_json.h"
#include "base/utf8.h"

#include <float.h>

static const char version_line[] = "#version";

/* ---- The "model" of tokenizer.json ---- */

static status read_scored_pieces(struct vocabulary *vocabulary, const json_t *model) {
    const json_t *entries = json_object_get(model, "vocab");
    const int64_t count = (int64_t)json_array_size(entries);
    const int64_t unknown = model_json_whole(json_object_get(model, "unk_id"), count - 1);
    if (unknown < 0 || count > VOCABULARY_LIMIT)
        return fail(STATUS_BAD_INPUT,
                    "\"vocab\" must list at most %d pieces, and \"unk_id\" must be one.",
                    VOCABULARY_LIMIT);
    for (int64_t id = 0; id < count; id++) {
        const json_t *entry = json_array_get(entries, (size_t)id);
        const char *text = json_string_value(json_array_get(entry, 0));
        const json_t *score = json_array_get(entry, 1);
        if (!text || !text[0] || !json_is_number(score) || fabs(json_number_value(score)) > FLT_MAX)
            return fail(STATUS_BAD_INPUT, "entry %d of \"vocab\" is not a piece and its score.",
                        (int)id);
        enum piece_kind kind = id == unknown ? PIECE_UNKNOWN : PIECE_NORMAL;
        if (id != unknown && vocabulary->has_byte_fallback && bytes_of_piece(text) >= 0)
            kind = PIECE_BYTE;
        vocabulary_add_piece(vocabulary, text, strlen(text), (float)json_number_value(score), kind);
    }
    return OK;
}

static status read_numbered_pieces(struct vocabulary *vocabulary, const json_t *model) {
    json_t *pieces = json_object_get(model, "vocab");
    const int64_t count = (int64_t)json_object_size(pieces);
    if (count == 0 || count > VOCABULARY_LIMIT)
        return fail(STATUS_BAD_INPUT, "the vocabulary must have from 1 to %d pieces.",
                    VOCABULARY_LIMIT);
    AUTO_FREE const char **texts = memory_new((size_t)count, sizeof *texts);
    const char *text, *unknown = model_json_text(model, "unk_token");
    const json_t *value;
    json_object_foreach(pieces, text, value) {
        const int64_t id = model_json_whole(value, count - 1);
        if (id < 0 || texts[id] || !text[0])
            return fail(STATUS_BAD_INPUT,
                        "the piece \"%s\" needs a text, and an id of its own from 0 to %d.", text,
                        (int)count - 1);
        texts[id] = text;
    }
    if (!json_object_get(pieces, unknown) && vocabulary->model_type != MODEL_BPE)
        return fail(STATUS_BAD_INPUT, "the vocabulary lacks its \"unk_token\", \"%s\".", unknown);
    for (int64_t id = 0; id < count; id++)
        vocabulary_add_piece(vocabulary, texts[id], strlen(texts[id]), 0,
                             strcmp(texts[id], unknown) == 0 ? PIECE_UNKNOWN : PIECE_NORMAL);
    return OK;
}

static int32_t id_of(const json_t *pieces, const char *text, size_t size) {
    return (int32_t)model_json_whole(json_object_getn(pieces, text, size), INT32_MAX);
}

/* A merge is "a b" or ["a", "b"]. False unless a, b and ab are all pieces. */
static bool parse_merge(struct merge *merge, const json_t *pieces, const json_t *entry) {
    const char *left = json_string_value(json_is_array(entry) ? json_array_get(entry, 0) : entry);
    const char *right = json_string_value(json_array_get(entry, 1));
    if (!left) return false;
    const size_t size = right ? strlen(left) : strcspn(left, " ");
    if (!right) right = left[size] ? left + size + 1 : "";
    AUTO_FREE char *joined = string_format("%.*s%s", (int)size, left, right);
    *merge = (struct merge){id_of(pieces, left, size), id_of(pieces, right, strlen(right)),
                            id_of(pieces, joined, strlen(joined))};
    return merge->left >= 0 && merge->right >= 0 && merge->joined >= 0;
}

static status read_merges(struct vocabulary *vocabulary, const json_t *model) {
    const char *option = model_json_text(model, "continuing_subword_prefix")[0]
                             ? "continuing_subword_prefix"
                         : model_json_text(model, "end_of_word_suffix")[0] ? "end_of_word_suffix"
                         : json_number_value(json_object_get(model, "dropout")) > 0 ? "dropout"
                                                                                    : NULL;
    if (option)
        return fail(STATUS_BAD_INPUT,
                    "a BPE with \"%s\" is not supported. Name another model.tokenizer.", option);
    const json_t *merges = json_object_get(model, "merges");
    vocabulary->merge_count = json_array_size(merges);
    vocabulary->merges = memory_new(vocabulary->merge_count + 1, sizeof *vocabulary->merges);
    for (size_t i = 0; i < vocabulary->merge_count; i++)
        if (!parse_merge(&vocabulary->merges[i], json_object_get(model, "vocab"),
                         json_array_get(merges, i)))
            return fail(STATUS_BAD_INPUT,
                        "entry %zu of \"merges\" is not two pieces that join into a third.", i);
    return OK;
}

enum model_type model_type_of(const json_t *model) {
    /* Early files name no type. */
    const bool is_unnamed = step_has_type(model, "");
    if (step_has_type(model, "Unigram") ||
        (is_unnamed && json_is_array(json_object_get(model, "vocab"))))
        return MODEL_UNIGRAM;
    if (step_has_type(model, "BPE") || (is_unnamed && json_object_get(model, "merges")))
        return MODEL_BPE;
    if (step_has_type(model, "WordPiece") ||
        (is_unnamed && json_object_get(model, "continuing_subword_prefix")))
        return MODEL_WORD_PIECE;
    return step_has_type(model, "WordLevel") ? MODEL_WORD_LEVEL : MODEL_OTHER;
}

status model_read(struct vocabulary *vocabulary, const json_t *model) {
    vocabulary->model_type = model_type_of(model);
    vocabulary->has_byte_fallback = json_is_true(json_object_get(model, "byte_fallback"));
    if (vocabulary->model_type == MODEL_OTHER)
        return fail(STATUS_BAD_INPUT,
                    "its model is of type \"%s\", and only Unigram, BPE, WordPiece and WordLevel "
                    "are supported.",
                    model_json_text(model, "type"));
    if (vocabulary->model_type == MODEL_UNIGRAM) return read_scored_pieces(vocabulary, model);
    TRY(read_numbered_pieces(vocabulary, model));
    return vocabulary->model_type == MODEL_BPE ? read_merges(vocabulary, model) : OK;
}

/* ---- Plain files ---- */

/* Fills `lines`, a list, with the lines of a file. */
static status read_lines(json_t *lines, const struct buffer *file, const char *path) {
    TRY(refuse_lfs_pointer(file->bytes, file->size, path));
    for (const char *at = buffer_text(file), *const end = at + file->size; at < end;) {
        const size_t length = strcspn(at, "\r\n");
        if (!utf8_is_valid(at, length) || (at + length < end && !at[length]))
            return fail(STATUS_BAD_INPUT,
                        "%s:%zu: this is not UTF-8 text. Copy or download the file again.", path,
                        json_array_size(lines) + 1);
        json_array_append_new(lines, json_stringn(at, length));
        at += length;
        if (at < end) at += string_starts_with(at, "\r\n") ? 2 : 1;
    }
    return OK;
}

status model_of_merges(json_t **model, json_t *pieces, const char *pieces_path,
                       const struct buffer *merges, const char *merges_path) {
    for (unsigned byte = 0; byte < 256; byte++) {
        AUTO(buffer_free) struct buffer piece = {0};
        bytes_spell(&piece, &(char){(char)byte}, 1);
        if (!json_object_get(pieces, piece.bytes))
            return fail(STATUS_BAD_INPUT,
                        "%s: no piece stands for the byte 0x%02X, so this is not a byte-level BPE. "
                        "Train it with initial_alphabet=ByteLevel.alphabet().",
                        pieces_path, byte);
    }
    json_auto_t *lines = json_array(), *list = json_array();
    TRY(read_lines(lines, merges, merges_path));
    for (size_t i = 0; i < json_array_size(lines); i++) {
        json_t *line = json_array_get(lines, i);
        if (!json_string_length(line) || (i == 0 && strstr(json_string_value(line), version_line)))
            continue;
        if (!parse_merge(&(struct merge){0}, pieces, line))
            return fail(STATUS_BAD_INPUT,
                        "%s:%zu: this is not two pieces of vocab.json that join into a third. Are "
                        "the files from different tokenizers?",
                        merges_path, i + 1);
        json_array_append(list, line);
    }
    *model = json_pack("{ss sO sO}", "type", "BPE", "vocab", pieces, "merges", list);
    return OK;
}

status model_of_word_pieces(json_t **model, const struct buffer *file, const char *path,
                            const char *unknown) {
    json_auto_t *lines = json_array(), *pieces = json_object();
    TRY(read_lines(lines, file, path));
    for (size_t id = 0; id < json_array_size(lines); id++) {
        const char *text = json_string_value(json_array_get(lines, id));
        if (!text[0] || json_object_get(pieces, text))
            return fail(STATUS_BAD_INPUT,
                        "%s:%zu: this line is empty or repeats an earlier piece. Put a piece there "
                        "that no text has, such as [spare%zu].",
                        path, id + 1, id);
        json_object_set_new(pieces, text, json_integer((json_int_t)id));
    }
    *model = json_pack("{ss ss ss si sO}", "type", "WordPiece", "unk_token", unknown,
                       "continuing_subword_prefix", "##", "max_input_chars_per_word", 100, "vocab",
                       pieces);
    return OK;
}

void model_write_merges(struct buffer *text, const struct vocabulary *vocabulary) {
    const struct token *tokens = vocabulary->tokens;
    buffer_printf(text, "%s: 0.2\n", version_line);
    for (size_t i = 0; i < vocabulary->merge_count; i++)
        buffer_printf(text, "%s %s\n", tokens[vocabulary->merges[i].left].text,
                      tokens[vocabulary->merges[i].right].text);
}
