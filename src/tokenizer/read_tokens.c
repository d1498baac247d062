/* Reads a folder's added tokens, and finds those that start, end and pad a text. */
#include "tokenizer/reader.h"

#include "base/log.h"

#include <stdio.h>

enum { T5_SENTINELS = 100, BYT5_SENTINELS = 125, MOST_SENTINELS = 10000, MOST_UNLISTED = 10000 };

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
    token->is_single_word = json_is_true(json_object_get(entry, "single_word"));
    token->is_normalized =
        json_is_true(json_object_get(entry, "normalized")) && !reader->vocabulary->is_legacy;
}

static status add_described_token(struct reader *reader, const json_t *entry, int64_t id,
                                  const char *path) {
    TRY(add_token(reader, model_json_text(entry, "content"), id,
                  json_is_true(json_object_get(entry, "special")), path));
    describe_token(reader, id, entry);
    return OK;
}

/* Gemma 3's files list this token after the pieces, where T5Gemma 2 has no row. That model has it
 * in place of a spare piece. */
static const char image_token[] = "<image_soft_token>";

static void drop_image_token(const struct reader *reader) {
    struct vocabulary *vocabulary = reader->vocabulary;
    const bool is_export = reader_option(reader, KEY_SINGLE_END);
    if (vocabulary->is_gemma && !is_export && vocabulary->count == vocabulary->piece_count + 1 &&
        strcmp(vocabulary->tokens[vocabulary->piece_count].text, image_token) == 0)
        free(vocabulary->tokens[--vocabulary->count].text);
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
        if (strcmp(key, image_token) == 0 && json_object_get(reader->ids, key)) continue;
        TRY(add_token(reader, key, model_json_whole(entry, INT32_MAX),
                      string_starts_with(key, "<extra_id_"), reader->paths[ADDED]));
    }
    return OK;
}

/* Sentinels that no file lists follow the pieces: counting up after bytes, and down otherwise. */
static status add_sentinels(struct reader *reader) {
    const struct vocabulary *vocabulary = reader->vocabulary;
    const enum tokenizer_class class = reader->class;
    const bool has_sentinels = class == CLASS_T5 || class == CLASS_BYT5 ||
                               reader_option(reader, "extra_ids") ||
                               (class == CLASS_UNNAMED && vocabulary->model_type == MODEL_UNIGRAM);
    if (!has_sentinels || json_object_get(reader->ids, "<extra_id_0>") ||
        vocabulary_find(vocabulary, "▁<extra_id_0>") >= 0)
        return OK;
    const bool is_bytes = vocabulary->segmentation == SEGMENT_BYTES;
    const bool are_pieces = vocabulary_find(vocabulary, "<extra_id_0>") >= 0;
    const json_t *given = json_object_get(reader->documents[CONFIG], "extra_ids");
    const bool follow_pieces = vocabulary->count == vocabulary->piece_count ||
                               !vocabulary->tokens[vocabulary->piece_count].text;
    const int32_t first = follow_pieces ? vocabulary->piece_count : vocabulary->count;
    const int usual = is_bytes ? BYT5_SENTINELS : T5_SENTINELS;
    const int count = given ? (int)model_json_whole(given, MOST_SENTINELS) : usual;
    if (count < 0)
        return fail(STATUS_BAD_INPUT, "%s: \"extra_ids\" must be a whole number from 0 to %d.",
                    reader->paths[CONFIG], MOST_SENTINELS);
    for (int i = 0; i < count; i++) {
        char text[32];
        snprintf(text, sizeof text, "<extra_id_%d>", i);
        const int32_t id =
            are_pieces ? vocabulary_find(vocabulary, text) : first + (is_bytes ? i : count - 1 - i);
        if (id < 0) break;
        TRY(add_token(reader, text, id, true, reader->label));
    }
    return OK;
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

/* ---- Roles ---- */

/* In the order in which transformers gives new ones their ids. */
enum role { BOS, EOS, UNK, SEP, PAD, CLS, MASK, ROLES };
static const char *const role_keys[ROLES] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                             "pad_token", "cls_token", "mask_token"};

/* A class's own tokens, for the roles that no file names. */
static const char *const usual_tokens[CLASS_OTHER + 1][ROLES] = {
    [CLASS_LLAMA] = {"<s>", "</s>", "<unk>"},
    [CLASS_GEMMA] = {"<bos>", "<eos>", "<unk>", [PAD] = "<pad>"},
    [CLASS_GPT2] = {"<|endoftext|>", "<|endoftext|>", "<|endoftext|>"},
    [CLASS_ROBERTA] = {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"},
    [CLASS_BERT] = {NULL, NULL, "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"},
};
static const char *const t5s_tokens[ROLES] = {[EOS] = "</s>", [UNK] = "<unk>", [PAD] = "<pad>"};

/* Gives -1 if no file names a token and the vocabulary lacks the usual one. */
static status add_role(struct reader *reader, enum role role, int32_t *id) {
    const bool is_like_bert =
        reader->class == CLASS_UNNAMED && reader->vocabulary->model_type == MODEL_WORD_PIECE;
    const enum tokenizer_class class = is_like_bert ? CLASS_BERT : reader->class;
    const json_t *named = reader_role(reader, role_keys[role]);
    const char *text = named ? reader_text_of(named) : usual_tokens[class][role];
    if (!named && (!text || id_of(reader, text) < 0)) text = t5s_tokens[role];
    *id = -1;
    if (!text || ((!named || role == EOS) && id_of(reader, text) < 0)) return OK;
    TRY(add_special_token(reader, text, id));
    describe_token(reader, *id, named);
    struct token *token = &reader->vocabulary->tokens[*id];
    if (reader->vocabulary->segmentation == SEGMENT_BYTES &&
        !json_object_get(reader->described, token->text))
        token->strips_before = token->strips_after = true; /* ByT5Tokenizer's default. */
    return OK;
}

/* A post-processor gives the id of each token that it adds, beside a name that may be any. */
static bool take_frame(const struct reader *reader, int32_t *id, const json_t *given) {
    const bool is_first = *id < 0;
    *id = (int32_t)model_json_whole(given, reader->vocabulary->count - 1);
    return is_first && *id >= 0;
}

static bool read_template(const struct reader *reader, const json_t *step, int32_t frame[2]) {
    const json_t *parts = json_object_get(step, "single");
    int texts = 0;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *token = json_object_get(json_array_get(parts, i), "SpecialToken");
        const json_t *entry =
            json_object_get(json_object_get(step, "special_tokens"), model_json_text(token, "id"));
        const json_t *ids = json_object_get(entry, "ids");
        if (!token)
            texts++;
        else if (json_array_size(ids) != 1 ||
                 !take_frame(reader, &frame[texts > 0], json_array_get(ids, 0)))
            return false;
    }
    return texts == 1;
}

/* Fills in the tokens that go before and after a text, where the file has them. */
static status read_post_processor(const struct reader *reader, int32_t frame[2]) {
    json_auto_t *steps = steps_list(json_object_get(reader->documents[WHOLE], "post_processor"));
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        bool is_followed = step_has_type(step, "ByteLevel"); /* It changes only offsets. */
        if (step_has_type(step, "TemplateProcessing"))
            is_followed = read_template(reader, step, frame);
        if (step_has_type(step, "RobertaProcessing") || step_has_type(step, "BertProcessing"))
            is_followed =
                take_frame(reader, &frame[0], json_array_get(json_object_get(step, "cls"), 1)) &&
                take_frame(reader, &frame[1], json_array_get(json_object_get(step, "sep"), 1));
        if (!is_followed)
            return fail(STATUS_BAD_INPUT,
                        "%s: this post_processor, a \"%s\", is not supported: t5mpi puts at most "
                        "one token of the vocabulary before a text, and one after it. Put any "
                        "others in data.source, and take them out here.",
                        reader->paths[WHOLE], model_json_text(step, "type"));
    }
    return OK;
}

static status choose_frame(struct reader *reader, const int32_t roles[ROLES]) {
    struct vocabulary *vocabulary = reader->vocabulary;
    const enum tokenizer_class class = reader->class;
    const bool is_t5 =
        class == CLASS_T5 || class == CLASS_BYT5 || (class == CLASS_UNNAMED && !vocabulary->rules);
    int32_t frame[2] = {-1, -1};
    if (class == CLASS_ROBERTA || class == CLASS_BERT) {
        frame[0] = roles[CLS];
        frame[1] = roles[SEP];
    } else if (reader->documents[WHOLE] && class != CLASS_BYT5) {
        TRY(read_post_processor(reader, frame));
    } else if (!is_t5) {
        const json_t *adds_start = reader_option(reader, "add_bos_token");
        if (adds_start ? json_is_true(adds_start) : class == CLASS_GEMMA) frame[0] = roles[BOS];
        if (json_is_true(reader_option(reader, "add_eos_token"))) frame[1] = roles[EOS];
    }
    vocabulary->start_id = frame[0];
    vocabulary->end_id = frame[1] >= 0 ? frame[1] : roles[EOS];
    const json_t *named = reader_role(reader, "eos_token");
    if (vocabulary->end_id < 0)
        return fail(STATUS_BAD_INPUT,
                    "%s: the vocabulary has no %s, which T5 needs. If its end token is another, "
                    "name that as \"eos_token\" in tokenizer_config.json.",
                    reader->label, named ? reader_text_of(named) : "</s>");
    vocabulary->omits_source_end = frame[1] < 0 && vocabulary->is_gemma;
    if (frame[1] < 0 && !is_t5 && !vocabulary->is_gemma)
        log_warning("%s: in transformers, this tokenizer's %s puts no end token after a text. A "
                    "model needs one to stop, so t5mpi and its exports add %s.",
                    reader->label, reader->documents[WHOLE] ? "post_processor" : "class",
                    vocabulary->tokens[vocabulary->end_id].text);
    for (int side = 0; side < 2; side++)
        if (frame[side] >= 0)
            TRY(add_token(reader, vocabulary->tokens[frame[side]].text, frame[side], true,
                          reader->label));
    return OK;
}

/* transformers finds a model's unknown and control pieces in a text, as it does added tokens. */
static status add_special_pieces(struct reader *reader) {
    struct vocabulary *vocabulary = reader->vocabulary;
    for (int32_t id = 0; id < vocabulary->piece_count; id++) {
        const enum piece_kind kind = vocabulary->tokens[id].kind;
        if (kind == PIECE_UNKNOWN) vocabulary->unknown_id = id;
        if (kind == PIECE_UNKNOWN ||
            (kind == PIECE_CONTROL && !reader->is_stored && !vocabulary->tokens[id].is_added))
            TRY(add_token(reader, vocabulary->tokens[id].text, id, true, reader->label));
    }
    if (vocabulary->unknown_id >= 0 || !vocabulary_uses_sentencepiece(vocabulary)) return OK;
    return fail(STATUS_BAD_INPUT, "%s: the vocabulary has no unknown piece, which T5 needs.",
                reader->label);
}

static status add_roles(struct reader *reader) {
    struct vocabulary *vocabulary = reader->vocabulary;
    int32_t roles[ROLES];
    for (enum role role = 0; role < ROLES; role++) TRY(add_role(reader, role, &roles[role]));
    vocabulary->unknown_id = roles[UNK];
    TRY(add_special_pieces(reader));
    TRY(choose_frame(reader, roles));
    vocabulary->pad_id = roles[PAD];
    if (roles[PAD] >= 0) return OK;
    if (reader->class == CLASS_T5 || reader->class == CLASS_UNNAMED)
        return add_special_token(reader, t5s_tokens[PAD], &vocabulary->pad_id);
    vocabulary->pad_id = vocabulary->end_id; /* A new token might have no row in the model. */
    return OK;
}

/* transformers 5 lists Gemma's line ends and runs of spaces here, and yet keeps them in its texts.
 */
static status add_special_entry(struct reader *reader, const json_t *entry) {
    if (reader->vocabulary->is_gemma && json_object_get(reader->described, reader_text_of(entry)))
        return OK;
    int32_t id;
    TRY(add_special_token(reader, reader_text_of(entry), &id));
    describe_token(reader, id, entry);
    return OK;
}

/* The tokens are in a list, or in an object that gives each a role of the model's own. */
static status add_special_list(struct reader *reader, int file, const char *key) {
    json_t *list = json_object_get(reader->documents[file], key), *entry;
    if (json_array_size(list) + json_object_size(list) > MOST_UNLISTED)
        return fail(STATUS_BAD_INPUT, "%s: \"%s\" is longer than the limit of %d.",
                    reader->paths[file], key, MOST_UNLISTED);
    for (size_t i = 0; i < json_array_size(list); i++)
        TRY(add_special_entry(reader, json_array_get(list, i)));
    const char *role;
    json_object_foreach(list, role, entry) TRY(add_special_entry(reader, entry));
    return OK;
}

status reader_read_tokens(struct reader *reader) {
    TRY(add_listed_tokens(reader));
    TRY(add_sentinels(reader));
    for (int32_t id = 0; id < reader->vocabulary->count; id++)
        if (!reader->vocabulary->tokens[id].text)
            return fail(STATUS_BAD_INPUT,
                        "%s: no token has id %d, though added tokens have higher ones. Are the "
                        "files from different tokenizers?",
                        reader->label, id);
    TRY(add_roles(reader));
    TRY(add_special_list(reader, CONFIG, "additional_special_tokens"));
    TRY(add_special_list(reader, CONFIG, "extra_special_tokens"));
    TRY(add_special_list(reader, SPECIAL, "additional_special_tokens"));
    TRY(add_special_list(reader, SPECIAL, "extra_special_tokens"));
    drop_image_token(reader);
    /* A token that no file describes is looked for in normalized text, unless it is special. */
    for (int32_t id = 0; reader->vocabulary->rules && id < reader->vocabulary->count; id++) {
        struct token *token = &reader->vocabulary->tokens[id];
        if (token->is_added && !json_object_get(reader->described, token->text))
            token->is_normalized = !token->is_special;
    }
    return OK;
}
