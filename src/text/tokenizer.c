#include "text/tokenizer.h"

#include "base/files.h"
#include "base/memory.h"
#include "text/segmenter.h"
#include "text/spiece.h"
#include "text/tokenizer_folder.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum { FILE_LIMIT = 256 << 20, FIRST_BYTE_ID = 3 };

static const char space_mark[] = "▁";
/* SentencePiece treats each end of its input as the end of a word. Where the text really goes on,
 * this noncharacter (U+FDD0) stands in for the added token next to it, as a piece of its own. */
static char stand_in[] = "\xEF\xB7\x90";

struct added_token {
    const char *text;
    size_t size;
    int32_t id;
};

struct tokenizer {
    struct vocabulary vocabulary;
    struct segmenter *segmenter; /* NULL for bytes. */
    struct added_token *added;   /* By first byte, and then the longest first. */
    size_t added_from[257];      /* Where those with each first byte start. */
    struct tokenizer_file files[TOKENIZER_MOST_FILES];
    size_t file_count;
};

static int compare_added(const void *left, const void *right) {
    const struct added_token *a = left, *b = right;
    if (a->text[0] != b->text[0]) return (unsigned char)a->text[0] - (unsigned char)b->text[0];
    return (a->size < b->size) - (a->size > b->size);
}

static void index_added_tokens(struct tokenizer *tokenizer) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    size_t count = 0, capacity = 0;
    for (int32_t id = 0; id < vocabulary->count; id++) {
        const char *text = vocabulary->tokens[id].text;
        if (!vocabulary->tokens[id].is_added) continue;
        tokenizer->added =
            memory_reserve(tokenizer->added, &capacity, count + 1, sizeof(struct added_token));
        tokenizer->added[count++] = (struct added_token){text, strlen(text), id};
        tokenizer->added_from[(unsigned char)text[0] + 1]++;
    }
    REQUIRE(tokenizer->added); /* The end token is one. */
    qsort(tokenizer->added, count, sizeof(struct added_token), compare_added);
    for (int byte = 0; byte < 256; byte++)
        tokenizer->added_from[byte + 1] += tokenizer->added_from[byte];
}

static status start_segmenter(struct tokenizer *tokenizer, struct buffer *model,
                              const char *label) {
    if (tokenizer->vocabulary.segmentation == SEGMENT_BYTES) return OK;
    if (!tokenizer->vocabulary.is_legacy)
        spiece_append_piece(model, &(struct token){.text = stand_in, .kind = PIECE_USER_DEFINED});
    char why[256];
    tokenizer->segmenter = segmenter_create(model->bytes, model->size, why, sizeof why);
    if (tokenizer->segmenter) return OK;
    return fail(STATUS_BAD_INPUT, "%s: SentencePiece cannot load this vocabulary: %s", label, why);
}

status tokenizer_from_files(struct tokenizer **out, const struct tokenizer_file *files,
                            size_t count, const char *label) {
    struct tokenizer *tokenizer = memory_new(1, sizeof *tokenizer);
    struct buffer model = {0};
    status result = tokenizer_folder_read(&tokenizer->vocabulary, &model, files, count, label);
    if (result.code == STATUS_OK) {
        tokenizer->file_count =
            tokenizer_folder_write(tokenizer->files, &tokenizer->vocabulary, &model);
        index_added_tokens(tokenizer);
        result = start_segmenter(tokenizer, &model, label);
    }
    buffer_free(&model);
    *out = result.code == STATUS_OK ? tokenizer : NULL;
    if (!*out) tokenizer_close(tokenizer);
    return result;
}

static status read_file(struct tokenizer_file *file, const char *name, const char *path) {
    snprintf(file->name, sizeof file->name, "%s", name);
    return file_read(&file->contents, path, FILE_LIMIT);
}

static status gather_files(struct tokenizer_file *files, size_t *count, const char *path) {
    if (strcmp(path, "bytes") == 0) {
        files[0] = (struct tokenizer_file){.name = "tokenizer_config.json"};
        buffer_printf(&files[(*count)++].contents, "{\"tokenizer_class\": \"ByT5Tokenizer\"}");
        return OK;
    }
    if (!path_is_folder(path))
        return read_file(&files[(*count)++],
                         string_ends_with(path, ".json") ? "tokenizer.json" : "spiece.model", path);
    status result = OK;
    for (int i = 0; i < TOKENIZER_FILE_NAME_COUNT && result.code == STATUS_OK; i++) {
        char *inside = path_join(path, tokenizer_file_names[i]);
        if (path_exists(inside))
            result = read_file(&files[(*count)++], tokenizer_file_names[i], inside);
        free(inside);
    }
    return result;
}

status tokenizer_open(struct tokenizer **out, const char *path) {
    struct tokenizer_file files[TOKENIZER_FILE_NAME_COUNT] = {0};
    size_t count = 0;
    *out = NULL;
    status result = gather_files(files, &count, path);
    if (result.code == STATUS_OK) result = tokenizer_from_files(out, files, count, path);
    for (size_t i = 0; i < count; i++) buffer_free(&files[i].contents);
    return result;
}

void tokenizer_close(struct tokenizer *tokenizer) {
    if (!tokenizer) return;
    for (size_t i = 0; i < tokenizer->file_count; i++) buffer_free(&tokenizer->files[i].contents);
    segmenter_destroy(tokenizer->segmenter);
    vocabulary_free(&tokenizer->vocabulary);
    free(tokenizer->added);
    free(tokenizer);
}

const struct tokenizer_file *tokenizer_files(const struct tokenizer *tokenizer, size_t *count) {
    *count = tokenizer->file_count;
    return tokenizer->files;
}

uint64_t tokenizer_fingerprint(const struct tokenizer *tokenizer) {
    return vocabulary_fingerprint(&tokenizer->vocabulary);
}

int32_t tokenizer_size(const struct tokenizer *tokenizer) { return tokenizer->vocabulary.count; }

int32_t tokenizer_end_id(const struct tokenizer *tokenizer) { return tokenizer->vocabulary.end_id; }

int32_t tokenizer_unknown_id(const struct tokenizer *tokenizer) {
    return tokenizer->vocabulary.unknown_id;
}

/* ---- Encoding ---- */

/* The text between two added tokens. */
struct stretch {
    const char *text;
    size_t size;
    bool joins_before, joins_after; /* Spaces at that end count as they do inside a text. */
    const struct vocabulary *vocabulary;
    struct token_list *ids;
};

static int32_t *extend(struct token_list *list, size_t more) {
    list->ids = memory_reserve(list->ids, &list->capacity, list->count + more, sizeof(int32_t));
    list->count += more;
    return list->ids + list->count - more;
}

static void take_pieces(void *context, const int32_t *ids, size_t count) {
    const struct stretch *stretch = context;
    const int32_t stand_in_id = stretch->vocabulary->piece_count;
    size_t first = 0;
    while (stretch->joins_before && first < count && ids[first++] != stand_in_id) continue;
    if (stretch->joins_after && count > first) count--;
    if (first == count) return;
    int32_t *out = extend(stretch->ids, count - first);
    for (size_t i = first; i < count; i++)
        *out++ = ids[i] == stand_in_id ? stretch->vocabulary->unknown_id : ids[i];
}

static void encode_stretch(const struct tokenizer *tokenizer, struct stretch *stretch) {
    if (stretch->size == 0) return;
    if (!tokenizer->segmenter) {
        int32_t *out = extend(stretch->ids, stretch->size);
        for (size_t i = 0; i < stretch->size; i++)
            out[i] = (unsigned char)stretch->text[i] + FIRST_BYTE_ID;
    } else if (!stretch->joins_before && !stretch->joins_after) {
        segmenter_run(tokenizer->segmenter, stretch->text, stretch->size, take_pieces, stretch);
    } else {
        struct buffer framed = {0};
        if (stretch->joins_before) buffer_append(&framed, stand_in, strlen(stand_in));
        buffer_append(&framed, stretch->text, stretch->size);
        if (stretch->joins_after) buffer_append(&framed, stand_in, strlen(stand_in));
        segmenter_run(tokenizer->segmenter, framed.bytes, framed.size, take_pieces, stretch);
        buffer_free(&framed);
    }
}

/* Moves `*text` to the leftmost added token and returns the longest there; NULL at the end. */
static const struct added_token *seek_added_token(const struct tokenizer *tokenizer,
                                                  const char **text) {
    for (; **text; ++*text) {
        const size_t *from = &tokenizer->added_from[(unsigned char)**text];
        for (size_t i = from[0]; i < from[1]; i++)
            if (strncmp(*text, tokenizer->added[i].text, tokenizer->added[i].size) == 0)
                return &tokenizer->added[i];
    }
    return NULL;
}

void tokenizer_encode(const struct tokenizer *tokenizer, struct token_list *ids, const char *text) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    struct stretch stretch = {.vocabulary = vocabulary, .ids = ids};
    for (;;) {
        stretch.text = text;
        const struct added_token *added = seek_added_token(tokenizer, &text);
        stretch.size = (size_t)(text - stretch.text);
        stretch.joins_after = added && vocabulary->tokens[added->id].keeps_space;
        encode_stretch(tokenizer, &stretch);
        *extend(ids, 1) = added ? added->id : vocabulary->end_id;
        if (!added) return;
        text += added->size;
        stretch.joins_before = !vocabulary->is_legacy;
    }
}

/* ---- Decoding ---- */

static void append_with_spaces(struct buffer *text, const char *piece) {
    for (const char *mark; (mark = strstr(piece, space_mark)); piece = mark + strlen(space_mark)) {
        buffer_append(text, piece, (size_t)(mark - piece));
        buffer_append(text, " ", 1);
    }
    buffer_append(text, piece, strlen(piece));
}

/* Byte pieces can spell anything. NUL goes too, because it would end the string. */
static void drop_invalid_bytes(struct buffer *text, size_t from) {
    size_t kept = from;
    for (size_t at = from; at < text->size;) {
        utf8proc_int32_t point;
        const utf8proc_ssize_t length =
            utf8proc_iterate((const utf8proc_uint8_t *)text->bytes + at,
                             (utf8proc_ssize_t)(text->size - at), &point);
        const size_t valid = length > 0 && point != 0 ? (size_t)length : 0;
        memmove(text->bytes + kept, text->bytes + at, valid);
        kept += valid;
        at += valid ? valid : 1;
    }
    text->size = kept;
    text->bytes[kept] = '\0';
}

void tokenizer_decode(const struct tokenizer *tokenizer, struct buffer *text, const int32_t *ids,
                      size_t count) {
    const struct vocabulary *vocabulary = &tokenizer->vocabulary;
    const size_t start = text->size;
    bool drops_space = vocabulary->adds_prefix, has_bytes = false;
    for (size_t i = 0; i < count && ids[i] != vocabulary->end_id; i++) {
        if (ids[i] < 0 || ids[i] >= vocabulary->count) continue;
        const struct token *token = &vocabulary->tokens[ids[i]];
        if (token->is_special) continue;
        if (token->kind == PIECE_BYTE) { /* Spelt "<0x0A>". */
            buffer_append(text, &(unsigned char){(unsigned char)strtoul(token->text + 1, NULL, 16)},
                          1);
            has_bytes = true;
        } else {
            const bool skips = drops_space && string_starts_with(token->text, space_mark);
            append_with_spaces(text, token->text + (skips ? strlen(space_mark) : 0));
        }
        drops_space = false;
    }
    if (has_bytes) drop_invalid_bytes(text, start);
}
