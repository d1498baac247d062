#include "tokenizer/parts.h"

#include "base/model_json.h"
#include "base/protobuf.h"
#include "base/utf8.h"

#include <utf8proc.h>

enum { MODEL_PIECE = 1, MODEL_TRAINER = 2, MODEL_NORMALIZER = 3 };
enum { PIECE_TEXT = 1, PIECE_SCORE = 2, PIECE_KIND = 3 };
enum { TRAINER_TYPE = 3, TRAINER_SPACE_AS_SUFFIX = 24, TRAINER_BYTE_FALLBACK = 35 };
enum { TYPE_UNIGRAM = 1, TYPE_WORD = 3 };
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

/* Such a vocabulary of words, as ProtT5 has, reads spaced letters just as a unigram model does. */
static bool has_only_letters(const struct vocabulary *vocabulary) {
    for (int32_t id = 0; id < vocabulary->count; id++) {
        const struct token *token = &vocabulary->tokens[id];
        if (token->kind == PIECE_NORMAL && strlen(token->text) > strlen(SPACE_MARK) + 1)
            return false;
    }
    return true;
}

static bool read_trainer(struct vocabulary *vocabulary, struct span rest) {
    for (struct protobuf_field field; rest.size;) {
        if (!protobuf_take(&rest, &field)) return false;
        if (field.number == TRAINER_BYTE_FALLBACK) vocabulary->has_byte_fallback = field.value;
        if (field.number == TRAINER_TYPE && field.value == TYPE_WORD &&
            has_only_letters(vocabulary))
            continue;
        if (field.number == TRAINER_TYPE && field.value != TYPE_UNIGRAM)
            vocabulary->segmentation = SEGMENT_OTHER;
        if (field.number == TRAINER_TYPE && field.value == TYPE_WORD)
            vocabulary->odd_option = "model_type=word";
        if (field.number == TRAINER_SPACE_AS_SUFFIX && field.value)
            vocabulary->odd_option = "treat_whitespace_as_suffix";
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

bool spiece_may_change(const struct vocabulary *vocabulary, const char *text) {
    if (text[0] == ' ' || string_ends_with(text, " ") || strstr(text, "  ")) return true;
    for (size_t size = strlen(text); size; text++, size--)
        if (charsmap_find(&vocabulary->charsmap, text, size)) return true;
    return false;
}

/* Single characters, symbols and the wide scripts of East Asia mostly stand without a space. */
bool spiece_restores_space(const struct vocabulary *vocabulary, int32_t id) {
    const struct token *token = &vocabulary->tokens[id];
    if (!token->is_added || token->is_special || token->is_normalized ||
        !vocabulary->restores_spaces || !vocabulary_uses_sentencepiece(vocabulary))
        return false;
    size_t characters = 0, letters = 0;
    for (const char *at = token->text; *at; characters++) {
        const int32_t point = utf8_take(&at);
        letters +=
            strchr("LN", utf8proc_category_string(point)[0]) && utf8proc_charwidth(point) == 1;
    }
    return letters && characters > 1 && !strstr(token->text, SPACE_MARK) &&
           !spiece_may_change(vocabulary, token->text);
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
