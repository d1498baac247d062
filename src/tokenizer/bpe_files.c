#include "tokenizer/parts.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/model_json.h"

static const char version_line[] = "#version";

static status order_pieces(const char **texts, json_t *pieces, const char *path) {
    const int64_t count = (int64_t)json_object_size(pieces);
    const char *text;
    const json_t *value;
    json_object_foreach(pieces, text, value) {
        const int64_t id = model_json_whole(value, count - 1);
        if (id < 0 || texts[id] || !text[0])
            return fail(STATUS_BAD_INPUT,
                        "%s: the piece \"%s\" needs a text, and an id of its own from 0 to %d.",
                        path, text, (int)count - 1);
        texts[id] = text;
    }
    return OK;
}

static status read_pieces(struct vocabulary *vocabulary, json_t *pieces, const char *path) {
    const size_t count = json_object_size(pieces);
    if (count > VOCABULARY_LIMIT)
        return fail(STATUS_BAD_INPUT, "%s: more than the limit of %d pieces.", path,
                    VOCABULARY_LIMIT);
    for (unsigned byte = 0; byte < 256; byte++)
        if (!json_object_get(pieces, bpe_spelling((unsigned char)byte).text))
            return fail(STATUS_BAD_INPUT,
                        "%s: no piece stands for the byte 0x%02X, so this is not a byte-level BPE. "
                        "Train it with initial_alphabet=ByteLevel.alphabet().",
                        path, byte);
    vocabulary->segmentation = SEGMENT_BYTE_PAIRS;
    AUTO_FREE const char **texts = memory_new(count, sizeof *texts);
    TRY(order_pieces(texts, pieces, path));
    for (size_t id = 0; id < count; id++)
        vocabulary_add_piece(vocabulary, texts[id], strlen(texts[id]), 0, PIECE_NORMAL);
    return OK;
}

static int32_t id_of(const json_t *pieces, const char *text) {
    return (int32_t)model_json_whole(json_object_get(pieces, text), INT32_MAX);
}

/* Takes "a b", which it overwrites. False unless a, b and ab are all pieces. */
static bool add_merge(struct vocabulary *vocabulary, const json_t *pieces, char *pair) {
    char *space = strchr(pair, ' ');
    if (!space || strchr(space + 1, ' ') || strpbrk(pair, "\r\n")) return false;
    *space = '\0';
    struct merge merge = {.left = id_of(pieces, pair), .right = id_of(pieces, space + 1)};
    memmove(space, space + 1, strlen(space + 1) + 1);
    merge.joined = id_of(pieces, pair);
    if (merge.left < 0 || merge.right < 0 || merge.joined < 0) return false;
    vocabulary->merges = memory_reserve(vocabulary->merges, &vocabulary->merge_capacity,
                                        vocabulary->merge_count + 1, sizeof merge);
    vocabulary->merges[vocabulary->merge_count++] = merge;
    return true;
}

status bpe_read_plain(struct vocabulary *vocabulary, json_t *pieces, const char *pieces_path,
                      const struct buffer *merges, const char *merges_path) {
    TRY(read_pieces(vocabulary, pieces, pieces_path));
    TRY(refuse_lfs_pointer(merges->bytes, merges->size, merges_path));
    const char *at = buffer_text(merges), *const end = at + merges->size;
    for (size_t number = 1; at < end; number++) {
        const size_t length = strcspn(at, "\r\n");
        AUTO_FREE char *line = memcpy(memory_new(length + 1, 1), at, length);
        const bool is_skipped = !line[0] || (number == 1 && strstr(line, version_line));
        const bool is_sound = is_skipped || add_merge(vocabulary, pieces, line);
        at += length;
        if (!is_sound || (at < end && !*at))
            return fail(STATUS_BAD_INPUT,
                        "%s:%zu: this is not two pieces of vocab.json that join into a third. Are "
                        "the files from different tokenizers?",
                        merges_path, number);
        if (at < end) at += string_starts_with(at, "\r\n") ? 2 : 1;
    }
    return OK;
}

/* The first part of the file that a plain byte-level BPE lacks, or NULL. */
static const char *unsupported_part(const json_t *root) {
    const json_t *model = json_object_get(root, "model");
    const json_t *splitter = json_object_get(root, "pre_tokenizer");
    if (json_is_object(json_object_get(root, "normalizer"))) return "normalizer";
    if (strcmp(model_json_text(splitter, "type"), "ByteLevel") != 0 ||
        json_is_false(json_object_get(splitter, "use_regex")))
        return "pre_tokenizer";
    if (model_json_text(model, "continuing_subword_prefix")[0]) return "continuing_subword_prefix";
    if (model_json_text(model, "end_of_word_suffix")[0]) return "end_of_word_suffix";
    return json_is_true(json_object_get(model, "ignore_merges")) ? "ignore_merges" : NULL;
}

/* A merge is "a b" or ["a", "b"]. Returns the first as a new string, which is empty for neither. */
static char *pair_of(const json_t *merge) {
    const char *left = json_string_value(json_array_get(merge, 0));
    const char *right = json_string_value(json_array_get(merge, 1));
    if (left && right) return string_format("%s %s", left, right);
    return string_copy(json_is_string(merge) ? json_string_value(merge) : "");
}

status bpe_read_whole(struct vocabulary *vocabulary, const json_t *root, const char *path) {
    const char *part = unsupported_part(root);
    if (part)
        return fail(STATUS_BAD_INPUT,
                    "%s: its \"%s\" is not that of a byte-level BPE such as CodeT5's, which is the "
                    "only BPE that can be read from this file.",
                    path, part);
    const json_t *model = json_object_get(root, "model");
    const json_t *merges = json_object_get(model, "merges");
    json_t *pieces = json_object_get(model, "vocab");
    TRY(read_pieces(vocabulary, pieces, path));
    vocabulary->adds_prefix =
        json_is_true(json_object_get(json_object_get(root, "pre_tokenizer"), "add_prefix_space"));
    for (size_t i = 0; i < json_array_size(merges); i++) {
        AUTO_FREE char *pair = pair_of(json_array_get(merges, i));
        const bool is_sound = add_merge(vocabulary, pieces, pair);
        if (!is_sound)
            return fail(STATUS_BAD_INPUT,
                        "%s: entry %zu of \"merges\" is not two pieces that join into a third.",
                        path, i);
    }
    return OK;
}

json_t *bpe_pieces_of(const struct vocabulary *vocabulary) {
    return vocabulary_index(vocabulary, vocabulary->piece_count);
}

json_t *bpe_merges_of(const struct vocabulary *vocabulary) {
    const struct token *tokens = vocabulary->tokens;
    json_t *list = json_array();
    for (size_t i = 0; i < vocabulary->merge_count; i++) {
        const struct merge merge = vocabulary->merges[i];
        json_array_append_new(
            list, json_sprintf("%s %s", tokens[merge.left].text, tokens[merge.right].text));
    }
    return list;
}

void bpe_write_merges(struct buffer *text, const struct vocabulary *vocabulary) {
    json_auto_t *list = bpe_merges_of(vocabulary);
    buffer_printf(text, "%s: 0.2\n", version_line);
    for (size_t i = 0; i < json_array_size(list); i++)
        buffer_printf(text, "%s\n", json_string_value(json_array_get(list, i)));
}
