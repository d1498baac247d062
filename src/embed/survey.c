#include "embed/survey.h"

#include "base/auto.h"
#include "data/rows/rows.h"
#include "io/table/notes.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

enum { KEY_LIMIT = 4096, BYTES_PER_TOKEN = 4 };
/* A row counts as so many tokens at least, for the host memory that it takes in a chunk. */
enum { LEAST_ROW_TOKENS = 12 };

/* ---- One row at a time ---- */

struct pass {
    const struct embed_input *input;
    struct vector_shape shape;
    struct rows rows;
    struct dataset example;
    struct stats stats;
    char *key; /* As it is stored, or NULL. */
};

static status open_pass(struct pass *pass, const struct embed_input *input,
                        struct vector_shape shape) {
    *pass = (struct pass){input, shape, .key = NULL};
    return rows_open(&pass->rows, input->format, input->files, false, input->key.items,
                     input->key.count);
}

static void close_pass(struct pass *pass) {
    rows_close(&pass->rows);
    dataset_free(&pass->example);
    stats_free(&pass->stats);
    free(pass->key);
}

/* ProtTrans' rule, since HDF5 reads "/" and "." as parts of a path. */
static void make_dataset_name(char *key) {
    char *end = key;
    for (const char *at = key; *at; at++)
        if (*at != '>') *end++ = *at == '/' || *at == '.' ? '_' : *at;
    *end = '\0';
}

static status next_row(struct pass *pass, bool *more) {
    TRY(rows_next(&pass->rows, more));
    if (!*more || !pass->input->key.count) return OK;
    const struct table_place place = pass->rows.place;
    const struct string_list *values = &pass->rows.columns[0];
    free(pass->key);
    pass->key = string_copy(values->items[0]);
    if (pass->shape.is_by_key) make_dataset_name(pass->key);
    if (values->count == 1 && *pass->key && strlen(pass->key) <= KEY_LIMIT) return OK;
    return table_refuse(place.path, place.line,
                        "this row's key is %s. Give it one text of up to %d bytes, or choose "
                        "another embed.key.",
                        values->count > 1 ? "a list"
                        : *pass->key      ? "too long"
                                          : "empty",
                        KEY_LIMIT);
}

static status tokenize_row(struct pass *pass, int32_t *length) {
    const struct table_place place = pass->rows.place;
    dataset_clear(&pass->example);
    const status tokenized =
        form_tokenize(pass->input->form, &pass->example, &pass->stats, rows_source(&pass->rows));
    *length = pass->example.longest.source;
    return status_within(tokenized, "%s:%" PRId64, place.path, place.line);
}

/* The row's tokens as the output lists them. */
static int32_t listed_tokens(const struct form *form, int32_t length) {
    return form->padding ? length : (int32_t)form_stored_positions(form, length).count;
}

/* ---- Repeated keys ---- */

static uint64_t hash_of(const char *key) { return XXH3_64bits(key, strlen(key)); }

static int ascending(const void *left, const void *right) {
    const uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* Reads the keys that have this hash again. They may differ all the same. */
static status compare_keys(const struct embed_input *input, struct vector_shape shape,
                           uint64_t hash) {
    AUTO(close_pass) struct pass pass = {0};
    AUTO(string_list_free) struct string_list keys = {0}, places = {0};
    TRY(open_pass(&pass, input, shape));
    for (bool more;;) {
        TRY(next_row(&pass, &more));
        if (!more) return OK;
        if (hash_of(pass.key) != hash) continue;
        const struct table_place place = pass.rows.place;
        for (size_t i = 0; i < keys.count; i++)
            if (strcmp(keys.items[i], pass.key) == 0)
                return table_refuse(place.path, place.line,
                                    "the key %s is repeated: the row at %s has it too%s. Remove or "
                                    "rename one of them, or store no keys, with embed.key = \"\".",
                                    excerpt_of(pass.key).text, places.items[i],
                                    shape.is_by_key && strchr(pass.key, '_')
                                        ? ", once \"/\" and \".\" have become \"_\""
                                        : "");
        AUTO_FREE char *text = string_format("%s:%" PRId64, place.path, place.line);
        string_list_add(&keys, pass.key);
        string_list_add(&places, text);
    }
}

static status refuse_repeats(const struct embed_input *input, struct vector_shape shape,
                             uint64_t *hashes) {
    qsort(hashes, (size_t)shape.rows, sizeof *hashes, ascending);
    for (int64_t i = 1; i < shape.rows; i++)
        if (hashes[i] == hashes[i - 1]) TRY(compare_keys(input, shape, hashes[i]));
    return OK;
}

/* ---- Measuring ---- */

static void note_losses(const struct pass *pass) {
    const struct form *form = pass->input->form;
    const struct table_place place = pass->rows.place;
    const char *text = rows_source(&pass->rows).text;
    if (form->cleaning.unescapes_html && strchr(text, '&')) {
        AUTO_FREE char *cleaned = cleaning_apply(form->cleaning, text);
        if (cleaning_left_entity(cleaned))
            table_note(place.path, place.line,
                       "this caption keeps an HTML entity that t5mpi does not know. Pass the "
                       "captions through Python's html.unescape first.");
    }
    if (!form->is_protein) return;
    const struct token_list *tokens = &pass->example.tokens;
    for (size_t i = 0; i < tokens->count; i++)
        if (tokens->ids[i] == form->residues.unknown_id)
            table_note(place.path, place.line,
                       "a residue of this sequence is the model's unknown token. Those in "
                       "embed.rare_residues are read as X instead.");
    if (strchr(text, '*') && form->residues.ids['*'] < 0)
        table_note(place.path, place.line,
                   "a \"*\" at the end of a sequence is a stop and no residue, so it is left out.");
}

/* A pooled text is tokenized only once, when its turn comes. */
static status measure_row(struct pass *pass, int32_t *length, int32_t *at_most) {
    const struct form *form = pass->input->form;
    if (form->is_protein || pass->shape.is_ragged) {
        TRY(tokenize_row(pass, length));
        *at_most = *length;
    } else {
        const size_t bytes = strlen(rows_source(&pass->rows).text) + strlen(form->prompt);
        *at_most = form->encoding.limits.source;
        *length = (int32_t)min_of(1 + (int64_t)bytes / BYTES_PER_TOKEN, *at_most);
    }
    note_losses(pass);
    return OK;
}

static void end_chunk(struct survey *survey, struct chunk_limits *filled) {
    survey->chunk_ends = memory_reserve(survey->chunk_ends, &survey->chunk_capacity,
                                        survey->chunk_count + 1, sizeof *survey->chunk_ends);
    survey->chunk_ends[survey->chunk_count++] = survey->shape.rows;
    survey->chunk_bytes = max_of(survey->chunk_bytes, filled->bytes);
    *filled = (struct chunk_limits){0};
}

static status add_row(struct survey *survey, struct pass *pass, struct chunk_limits *filled,
                      struct chunk_limits limits) {
    const struct form *form = pass->input->form;
    struct vector_shape *shape = &survey->shape;
    int32_t length, at_most;
    TRY(measure_row(pass, &length, &at_most));
    const int64_t tokens = max_of(form_encoded_length(form, length), LEAST_ROW_TOKENS);
    const int64_t vectors =
        shape->is_ragged ? listed_tokens(form, length) : max_of(shape->padded_length, 1);
    const int64_t bytes = vectors * shape->width * (int64_t)dtype_size(shape->type);
    if (filled->bytes &&
        (filled->tokens + tokens > limits.tokens || filled->bytes + bytes > limits.bytes))
        end_chunk(survey, filled);
    *filled = (struct chunk_limits){filled->tokens + tokens, filled->bytes + bytes};
    survey->longest = (int32_t)max_of(survey->longest, at_most);
    const int64_t key_bytes = pass->key ? (int64_t)strlen(pass->key) : 0;
    shape->key_bytes = max_of(shape->key_bytes, key_bytes);
    shape->all_key_bytes += key_bytes;
    shape->vectors += vectors;
    shape->rows++;
    return OK;
}

status survey_make(struct survey *survey, const struct embed_input *input,
                   struct chunk_limits limits, bool compares_keys) {
    AUTO(close_pass) struct pass pass = {0};
    AUTO_FREE uint64_t *hashes = NULL;
    size_t capacity = 0;
    struct chunk_limits filled = {0};
    TRY(open_pass(&pass, input, survey->shape));
    for (bool more;;) {
        TRY(next_row(&pass, &more));
        if (!more) break;
        TRY(add_row(survey, &pass, &filled, limits));
        if (!pass.key || !compares_keys) continue;
        hashes = memory_reserve(hashes, &capacity, (size_t)survey->shape.rows, sizeof *hashes);
        hashes[survey->shape.rows - 1] = hash_of(pass.key);
    }
    end_chunk(survey, &filled);
    return hashes ? refuse_repeats(input, survey->shape, hashes) : OK;
}

void survey_free(struct survey *survey) { free(survey->chunk_ends); }

int64_t survey_chunk_end(const struct survey *survey, int64_t row) {
    size_t low = 0;
    for (size_t high = survey->chunk_count - 1; low < high;) {
        const size_t middle = (low + high) / 2;
        if (survey->chunk_ends[middle] <= row)
            low = middle + 1;
        else
            high = middle;
    }
    return survey->chunk_ends[low];
}

/* ---- Laying out ---- */

status survey_lay_out(int64_t *first_byte, const struct survey *survey,
                      const struct embed_input *input, const char *path,
                      const struct json_t *notes) {
    const struct vector_shape shape = survey->shape;
    AUTO(vector_file_close) struct vector_file file = {0};
    AUTO(close_pass) struct pass pass = {0};
    TRY(vector_file_create(&file, path, shape, notes));
    TRY(open_pass(&pass, input, shape));
    for (int64_t row = 0; row < shape.rows && vector_file_lists_rows(shape); row++) {
        bool more;
        int32_t length = 0;
        TRY(next_row(&pass, &more));
        if (!more) return fail(STATUS_IO, "the input has changed while it was being read.");
        if (shape.is_ragged || shape.padded_length) TRY(tokenize_row(&pass, &length));
        TRY(vector_file_add_row(&file, pass.key, listed_tokens(input->form, length)));
    }
    return vector_file_finish(&file, first_byte);
}
