/* Reads a tokenizer from the files that any version of transformers may have saved. */
#include "tokenizer/reader.h"

#include "base/files.h"

const char *const tokenizer_file_names[TOKENIZER_FILE_NAME_COUNT] = {
    [SPIECE] = "spiece.model",
    [CONFIG] = "tokenizer_config.json",
    [WHOLE] = "tokenizer.json",
    [ADDED] = "added_tokens.json",
    [SPECIAL] = "special_tokens_map.json",
    [PIECES] = "vocab.json",
    [MERGES] = "merges.txt",
    [LLAMA_SPIECE] = "tokenizer.model",
    [WORD_PIECES] = "vocab.txt",
};

/* Each may also end in "Fast". */
static const struct {
    const char *name;
    enum tokenizer_class class;
} classes[] = {
    {"", CLASS_UNNAMED},
    {"T5Tokenizer", CLASS_T5},
    {"MT5Tokenizer", CLASS_T5},
    {"ByT5Tokenizer", CLASS_BYT5},
    {"PreTrainedTokenizer", CLASS_GENERIC},
    {"TokenizersBackend", CLASS_GENERIC},
    {"LlamaTokenizer", CLASS_LLAMA},
    {"GemmaTokenizer", CLASS_GEMMA},
    {"GPT2Tokenizer", CLASS_GPT2},
    {"RobertaTokenizer", CLASS_ROBERTA},
    {"BartTokenizer", CLASS_ROBERTA},
    {"BertTokenizer", CLASS_BERT},
};

static enum tokenizer_class class_of(const char *name) {
    const size_t length = strlen(name) - (string_ends_with(name, "Fast") ? strlen("Fast") : 0);
    for (size_t i = 0; i < COUNT_OF(classes); i++)
        if (strlen(classes[i].name) == length && strncmp(classes[i].name, name, length) == 0)
            return classes[i].class;
    return CLASS_OTHER;
}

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
        if (contents && string_ends_with(name, ".json"))
            TRY(model_json_parse(&reader->documents[kind], contents->bytes, contents->size,
                                 reader->paths[kind]));
    }
    return OK;
}

static status check_options(const struct reader *reader) {
    const json_t *legacy = reader_option(reader, "legacy");
    if (legacy && !json_is_boolean(legacy) && !json_is_null(legacy))
        return fail(STATUS_BAD_INPUT, "%s: \"legacy\" must be true or false.",
                    reader->paths[CONFIG]);
    if (!json_is_true(reader_option(reader, "split_special_tokens"))) return OK;
    return fail(STATUS_BAD_INPUT,
                "%s: \"split_special_tokens\" is not supported. Remove it, if no text spells a "
                "special token by chance.",
                reader->paths[CONFIG]);
}

static void read_options(const struct reader *reader) {
    struct vocabulary *vocabulary = reader->vocabulary;
    const int64_t length = model_json_whole(reader_option(reader, "model_max_length"), INT32_MAX);
    vocabulary->max_length = length > 0 ? (int32_t)length : 512;
    json_t *template = reader_option(reader, "chat_template");
    if (json_is_string(template)) vocabulary->chat_template = json_incref(template);
    vocabulary->cleans_up =
        json_is_true(reader_option(reader, "clean_up_tokenization_spaces")) &&
        (!vocabulary_is_bpe(vocabulary) || json_is_true(reader_option(reader, KEY_CLEANS_UP_BPE)));
    vocabulary->restores_spaces = !reader_option(reader, "backend"); /* Only version 5 writes it. */
    vocabulary->repeats_end =
        reader->is_stored && !json_is_true(reader_option(reader, KEY_SINGLE_END));
}

/* Its pieces tell, since a bare file or an export names no such class. */
static bool is_gemmas(const struct vocabulary *vocabulary) {
    static const char *const first[] = {"<pad>", "<eos>", [GEMMA_START_ID] = "<bos>", "<unk>"};
    bool is = vocabulary_is_bpe(vocabulary) && vocabulary->piece_count > (int32_t)COUNT_OF(first);
    for (size_t id = 0; is && id < COUNT_OF(first); id++)
        is = strcmp(vocabulary->tokens[id].text, first[id]) == 0;
    return is && vocabulary->has_byte_fallback;
}

static status read_all(struct reader *reader, struct buffer *model) {
    reader->class = class_of(model_json_text(reader->documents[CONFIG], "tokenizer_class"));
    TRY(check_options(reader));
    TRY(reader_read_pieces(reader, model));
    reader->vocabulary->is_gemma = is_gemmas(reader->vocabulary);
    if (reader->vocabulary->is_gemma) reader->class = CLASS_GEMMA;
    read_options(reader);
    return reader_read_tokens(reader);
}

status tokenizer_folder_read(struct vocabulary *vocabulary, struct buffer *model,
                             const struct tokenizer_file *files, size_t count, const char *label,
                             bool is_stored) {
    struct reader reader = {.vocabulary = vocabulary,
                            .label = label,
                            .is_stored = is_stored,
                            .ids = json_object(),
                            .described = json_object()};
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
