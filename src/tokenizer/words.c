/* The models of tokenizer.json, each of which turns one word into pieces. */
#include "tokenizer/parts.h"

#include "base/auto.h"
#include "base/memory.h"
#include "base/model_json.h"
#include "base/utf8.h"

#include <stdio.h>

enum { NONE = -1, COMMON_POINTS = 0x180 /* Enough for the spelling of every byte. */ };

struct word_model {
    enum model_type type;
    struct trie pieces;
    int32_t unknown_id;
    int32_t byte_ids[256]; /* Of byte fallback, if the model has it. */

    double *scores, unknown_score; /* Unigram's. */

    struct bpe *bpe;
    int32_t common_ids[COMMON_POINTS];
    bool fuses_unknowns, takes_whole_words;

    char *continuation; /* WordPiece's mark on a piece that does not start a word. */
    size_t most_characters;
};

static void read_scores(struct word_model *model, const json_t *entries) {
    enum { UNKNOWN_PENALTY = 10 };
    model->scores = memory_new(json_array_size(entries), sizeof *model->scores);
    double least = INFINITY;
    for (size_t id = 0; id < json_array_size(entries); id++) {
        model->scores[id] = json_number_value(json_array_get(json_array_get(entries, id), 1));
        least = fmin(least, model->scores[id]);
    }
    model->unknown_score = least - UNKNOWN_PENALTY;
}

struct word_model *word_model_create(const struct vocabulary *vocabulary) {
    enum { USUAL_MOST_CHARACTERS = 100, MOST_CHARACTERS = 10000 };
    const json_t *options = json_object_get(vocabulary->rules, "model");
    struct word_model *model = memory_new(1, sizeof *model);
    model->type = vocabulary->model_type;
    model->unknown_id = NONE;
    for (int32_t id = 0; id < vocabulary->piece_count; id++) {
        trie_add(&model->pieces, vocabulary->tokens[id].text, id);
        if (vocabulary->tokens[id].kind == PIECE_UNKNOWN) model->unknown_id = id;
    }
    trie_finish(&model->pieces);
    for (unsigned byte = 0; byte < 256; byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        model->byte_ids[byte] =
            vocabulary->has_byte_fallback ? trie_find(&model->pieces, name, strlen(name)) : NONE;
    }
    for (int32_t point = 0; point < COMMON_POINTS; point++) {
        AUTO(buffer_free) struct buffer text = {0};
        utf8_append(&text, point);
        model->common_ids[point] = trie_find(&model->pieces, text.bytes, text.size);
    }
    if (model->type == MODEL_UNIGRAM) read_scores(model, json_object_get(options, "vocab"));
    if (model->type == MODEL_BPE) model->bpe = bpe_create(vocabulary);
    model->fuses_unknowns = json_is_true(json_object_get(options, "fuse_unk"));
    model->takes_whole_words = json_is_true(json_object_get(options, "ignore_merges"));
    model->continuation = string_copy(model_json_text(options, "continuing_subword_prefix"));
    const int64_t most =
        model_json_whole(json_object_get(options, "max_input_chars_per_word"), MOST_CHARACTERS);
    model->most_characters = most < 0 ? USUAL_MOST_CHARACTERS : (size_t)most;
    return model;
}

void word_model_destroy(struct word_model *model) {
    if (!model) return;
    trie_free(&model->pieces);
    bpe_destroy(model->bpe);
    free(model->scores);
    free(model->continuation);
    free(model);
}

static void append_id(struct token_list *ids, int32_t id) {
    if (id != NONE) token_list_append(ids, &id, 1);
}

static bool append_bytes(const struct word_model *model, struct token_list *ids, const char *text,
                         size_t size) {
    for (size_t i = 0; i < size; i++)
        if (model->byte_ids[(unsigned char)text[i]] == NONE) return false;
    for (size_t i = 0; i < size; i++) append_id(ids, model->byte_ids[(unsigned char)text[i]]);
    return true;
}

/* The likeliest way to spell the bytes of a word up to some place: its last piece. */
struct path {
    double score;
    size_t size; /* 0 until there is a way. */
    int32_t id;
};

static void offer(struct path *path, struct path other) {
    if (!path->size || other.score > path->score) *path = other;
}

static void encode_unigram(const struct word_model *model, struct token_list *ids, const char *word,
                           size_t size) {
    AUTO_FREE struct path *best = memory_new(size + 1, sizeof *best);
    for (size_t at = 0, step; at < size; at += step) {
        step = utf8_size(word[at]);
        bool is_known = false;
        struct trie_walk walk = trie_walk(&model->pieces, word + at, size - at);
        for (const struct trie_entry *piece; (piece = trie_next(&walk));) {
            offer(&best[at + piece->size],
                  (struct path){best[at].score + model->scores[piece->id], piece->size, piece->id});
            is_known |= piece->size == step;
        }
        if (!is_known)
            offer(&best[at + step],
                  (struct path){best[at].score + model->unknown_score, step, NONE});
    }
    /* Turns the path round, so that each piece lies where it starts, and joins unknown ones. */
    struct path piece = best[size];
    for (size_t at = size; at > 0;) {
        at -= piece.size;
        for (; at > 0 && piece.id == NONE && best[at].id == NONE; at -= best[at].size)
            piece.size += best[at].size;
        const struct path before = best[at];
        best[at] = piece;
        piece = before;
    }
    for (size_t at = 0; at < size; at += best[at].size)
        if (best[at].id != NONE || !append_bytes(model, ids, word + at, best[at].size))
            append_id(ids, best[at].id == NONE ? model->unknown_id : best[at].id);
}

static void encode_pairs(const struct word_model *model, struct token_list *ids, const char *word,
                         size_t size) {
    const size_t first = ids->count;
    const int32_t whole = model->takes_whole_words ? trie_find(&model->pieces, word, size) : NONE;
    append_id(ids, whole);
    bool follows_unknown = false;
    for (const char *at = word; whole == NONE && at < word + size;) {
        const char *character = at;
        const int32_t point = utf8_take(&at);
        const size_t length = (size_t)(at - character);
        const int32_t id = point < COMMON_POINTS ? model->common_ids[point]
                                                 : trie_find(&model->pieces, character, length);
        const bool is_unknown = id == NONE && !append_bytes(model, ids, character, length);
        if (!is_unknown || !follows_unknown || !model->fuses_unknowns)
            append_id(ids, is_unknown ? model->unknown_id : id);
        follows_unknown = is_unknown;
    }
    if (ids->count > first + 1)
        ids->count = first + bpe_merge(model->bpe, ids->ids + first, ids->count - first);
}

/* False if some part of the word has no piece. */
static bool encode_word_pieces(const struct word_model *model, struct token_list *ids,
                               const char *word, size_t size) {
    size_t characters = 0;
    for (size_t at = 0; at < size; at += utf8_size(word[at])) characters++;
    if (characters > model->most_characters) return false;
    AUTO(buffer_free) struct buffer rest = {0};
    for (size_t at = 0; at < size;) {
        buffer_clear(&rest);
        buffer_printf(&rest, "%s", at ? model->continuation : "");
        const size_t mark = rest.size;
        buffer_append(&rest, word + at, size - at);
        const struct trie_entry *piece = trie_longest(&model->pieces, rest.bytes, rest.size);
        if (!piece || piece->size <= mark) return false;
        append_id(ids, piece->id);
        at += piece->size - mark;
    }
    return true;
}

void word_model_encode(const struct word_model *model, struct token_list *ids, const char *word,
                       size_t size) {
    const size_t first = ids->count;
    if (model->type == MODEL_UNIGRAM) {
        encode_unigram(model, ids, word, size);
    } else if (model->type == MODEL_BPE) {
        encode_pairs(model, ids, word, size);
    } else if (model->type == MODEL_WORD_LEVEL) {
        const int32_t id = trie_find(&model->pieces, word, size);
        append_id(ids, id == NONE ? model->unknown_id : id);
    } else if (!encode_word_pieces(model, ids, word, size)) {
        ids->count = first;
        append_id(ids, model->unknown_id);
    }
}
