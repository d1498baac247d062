#include "tokenizer/parts.h"

#include "base/model_json.h"
#include "base/protobuf.h"
#include "base/utf8.h"

enum { MODEL_PIECE = 1, MODEL_TRAINER = 2, MODEL_NORMALIZER = 3 };
enum { PIECE_TEXT = 1, PIECE_SCORE = 2, PIECE_KIND = 3 };
enum { TRAINER_TYPE = 3, TRAINER_BYTE_FALLBACK = 35, TYPE_UNIGRAM = 1 };
enum { NORMALIZER_CHARSMAP = 2, NORMALIZER_PREFIX = 3, NORMALIZER_TRIM = 4 };

static bool is_text(struct span text) {
    return text.size > 0 && !memchr(text.bytes, 0, text.size) &&
           utf8_is_valid(text.bytes, text.size);
}

static bool read_piece(struct vocabulary *vocabulary, struct span rest) {
    struct span text = {"", 0};
    float score = 0;
    uint64_t kind = PIECE_NORMAL;
    for (struct protobuf_field field; rest.size;) {
        if (!protobuf_take(&rest, &field)) return false;
        if (field.number == PIECE_TEXT) text = field.body;
        if (field.number == PIECE_KIND) kind = field.value;
        if (field.number == PIECE_SCORE && field.body.size == sizeof score)
            memcpy(&score, field.body.bytes, sizeof score);
    }
    if (!is_text(text) || !isfinite(score) || kind < PIECE_NORMAL || kind > PIECE_BYTE ||
        vocabulary->count == VOCABULARY_LIMIT)
        return false;
    vocabulary_add_piece(vocabulary, text.bytes, text.size, score, (enum piece_kind)kind);
    return true;
}

static bool read_trainer(struct vocabulary *vocabulary, struct span rest) {
    for (struct protobuf_field field; rest.size;) {
        if (!protobuf_take(&rest, &field)) return false;
        if (field.number == TRAINER_BYTE_FALLBACK) vocabulary->has_byte_fallback = field.value;
        if (field.number == TRAINER_TYPE && field.value != TYPE_UNIGRAM)
            vocabulary->segmentation = SEGMENT_OTHER;
    }
    return true;
}

static bool read_normalizer(struct vocabulary *vocabulary, struct span rest) {
    for (struct protobuf_field field; rest.size;) {
        if (!protobuf_take(&rest, &field)) return false;
        if (field.number == NORMALIZER_PREFIX) vocabulary->adds_prefix = field.value;
        if (field.number == NORMALIZER_TRIM) vocabulary->trims_spaces = field.value;
        if (field.number != NORMALIZER_CHARSMAP) continue;
        buffer_clear(&vocabulary->charsmap);
        buffer_append(&vocabulary->charsmap, field.body.bytes, field.body.size);
    }
    return true;
}

static bool read_model(struct vocabulary *vocabulary, struct span rest) {
    bool has_normalizer = false; /* It comes last, so a file cut between pieces lacks it. */
    for (struct protobuf_field field; rest.size;) {
        if (!protobuf_take(&rest, &field)) return false;
        if (field.number == MODEL_PIECE && !read_piece(vocabulary, field.body)) return false;
        if (field.number == MODEL_TRAINER && !read_trainer(vocabulary, field.body)) return false;
        if (field.number != MODEL_NORMALIZER) continue;
        if (!read_normalizer(vocabulary, field.body)) return false;
        has_normalizer = true;
    }
    return has_normalizer && vocabulary->count > 0;
}

static uint32_t word_at(const char *bytes, size_t index) {
    uint32_t word;
    memcpy(&word, bytes + index * sizeof word, sizeof word);
    return word;
}

static size_t offset_of(uint32_t unit) { return (unit >> 10) << ((unit & 512) >> 6); }

/* The library follows the offsets of this trie without checking them. It is a byte count, the
 * units in blocks of 256, and then the replacements, each ending in a NUL. */
static bool charsmap_is_sound(const struct buffer *charsmap) {
    if (charsmap->size == 0) return true;
    if (charsmap->size < 4 || charsmap->bytes[charsmap->size - 1] != '\0') return false;
    const size_t trie_size = word_at(charsmap->bytes, 0), count = trie_size / 4;
    if (trie_size == 0 || trie_size % 1024 != 0 || trie_size >= charsmap->size - 4) return false;
    const char *units = charsmap->bytes + 4;
    const size_t replacements_size = charsmap->size - 4 - trie_size;
    for (size_t i = 0; i < count; i++) {
        const uint32_t unit = word_at(units, i), is_value = unit >> 31, has_value = unit & 256;
        if (is_value && i > 0) continue;
        const size_t children = i ^ offset_of(unit);
        if (children >= count) return false;
        if (has_value && (word_at(units, children) & 0x7fffffff) >= replacements_size) return false;
    }
    return true;
}

status spiece_read(struct vocabulary *vocabulary, const struct buffer *model, const char *label) {
    TRY(refuse_lfs_pointer(model->bytes, model->size, label));
    vocabulary->segmentation = SEGMENT_UNIGRAM;
    vocabulary->adds_prefix = vocabulary->trims_spaces = true;
    if (!read_model(vocabulary, (struct span){model->bytes, model->size}))
        return fail(STATUS_BAD_INPUT,
                    "%s: not a SentencePiece model, or a damaged one. Copy or download it again.",
                    label);
    if (!charsmap_is_sound(&vocabulary->charsmap))
        return fail(STATUS_BAD_INPUT,
                    "%s: its table for normalizing text is damaged. Copy or download it again.",
                    label);
    return OK;
}

static bool starts_with_a_rule(const struct buffer *charsmap, const char *text) {
    const char *units = charsmap->bytes + 4;
    for (size_t at = offset_of(word_at(units, 0)); *text; text++) {
        at ^= (unsigned char)*text;
        const uint32_t unit = word_at(units, at);
        if ((unit & 0x800000ff) != (unsigned char)*text) return false;
        if (unit & 256) return true;
        at ^= offset_of(unit);
    }
    return false;
}

bool spiece_may_change(const struct vocabulary *vocabulary, const char *text) {
    if (text[0] == ' ' || string_ends_with(text, " ") || strstr(text, "  ")) return true;
    for (; vocabulary->charsmap.size && *text; text++)
        if (starts_with_a_rule(&vocabulary->charsmap, text)) return true;
    return false;
}

void spiece_append_piece(struct buffer *model, const struct token *piece) {
    struct buffer message = {0};
    protobuf_put_string(&message, PIECE_TEXT, piece->text);
    protobuf_put_float(&message, PIECE_SCORE, piece->score);
    if (piece->kind != PIECE_NORMAL) protobuf_put_integer(&message, PIECE_KIND, piece->kind);
    protobuf_put_message(model, MODEL_PIECE, &message);
}

void spiece_write(struct buffer *model, const struct vocabulary *vocabulary) {
    enum { TRAINER_UNKNOWN_ID = 40 };
    struct buffer trainer = {0}, normalizer = {0};
    for (int32_t id = 0; id < vocabulary->piece_count; id++) {
        spiece_append_piece(model, &vocabulary->tokens[id]);
        if (vocabulary->tokens[id].kind == PIECE_UNKNOWN)
            protobuf_put_integer(&trainer, TRAINER_UNKNOWN_ID, (uint64_t)id);
    }
    protobuf_put_integer(&trainer, TRAINER_TYPE, TYPE_UNIGRAM);
    protobuf_put_integer(&trainer, TRAINER_BYTE_FALLBACK, vocabulary->has_byte_fallback);
    protobuf_put_message(model, MODEL_TRAINER, &trainer);
    protobuf_put_bytes(&normalizer, NORMALIZER_CHARSMAP, buffer_text(&vocabulary->charsmap),
                       vocabulary->charsmap.size);
    protobuf_put_message(model, MODEL_NORMALIZER, &normalizer);
}
