/* The readers of a model's files: blocks of tensors, fingerprints, and damage of any kind. */
#include "unit.h"

#include "arch/config.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/random.h"
#include "io/hub/hub.h"
#include "io/tensors/safetensors.h"
#include "tokenizer/parts.h"
#include "tokenizer/tokenizer.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ROUNDS = 3000 };

static char path[] = "/tmp/t5mpi-model-files-XXXXXX";
static int descriptor;

static void write_file(const struct buffer *contents) {
    assert_ok(file_write_at(descriptor, contents->bytes, contents->size, 0, path));
    assert_int_equal(ftruncate(descriptor, (off_t)contents->size), 0);
}

/* Appends a file of a vector and a matrix, whose values count up. Returns its header's size. */
static size_t generate_safetensors(struct buffer *file, int64_t rows, int64_t cols) {
    struct stored_tensor tensors[] = {
        {.name = "vector", .type = DTYPE_F32, .dimensions = 1, .shape = {3}},
        {.name = "matrix", .type = DTYPE_F32, .dimensions = 2, .shape = {rows, cols}},
    };
    const int64_t size = safetensors_write_header(file, tensors, COUNT_OF(tensors));
    const size_t header_size = file->size;
    for (int64_t i = -3; i < rows * cols; i++) buffer_append(file, &(float){(float)i}, 4);
    assert_int_equal(file->size, size);
    return header_size;
}

/* Replaces `copy` with `original`, changed at a few of its first `span` bytes or cut short. */
static void damage(struct buffer *copy, const struct buffer *original, size_t span, uint64_t key) {
    static const char likely[] = "0123456789999-e.,:[]{}\"\0\xff";
    buffer_clear(copy);
    buffer_append(copy, original->bytes, original->size);
    for (uint64_t i = 0; i <= random_bits(key, 0) % 3; i++) {
        const uint64_t bits = random_bits(key, i + 1), choice = bits >> 40;
        copy->bytes[bits % span] = bits >> 39 & 1 ? likely[choice % sizeof likely] : (char)choice;
    }
    if (random_bits(key, 9) % 16 == 0) copy->size = random_bits(key, 10) % copy->size;
}

static bool was_accepted(status result) {
    if (result.code != STATUS_OK) assert_int_equal(result.code, STATUS_BAD_INPUT);
    return result.code == STATUS_OK;
}

static void any_block_of_a_tensor_reads_back(void **state) {
    (void)state;
    enum { ROWS = 150, COLS = 3000 }; /* Over a megabyte, with gaps both narrow and wide. */
    struct buffer contents = {0};
    generate_safetensors(&contents, ROWS, COLS);
    write_file(&contents);
    struct tensor_file *file;
    assert_ok(tensor_file_open(&file, path));
    const struct block blocks[] = {
        {{0, ROWS}, {0, COLS}}, {{1, ROWS - 1}, {500, COLS - 500}}, {{7, 90}, {11, 100}},
        {{5, 0}, {0, COLS}},    {{ROWS - 1, 1}, {COLS - 1, 1}},
    };
    void *memory = memory_new((size_t)ROWS * COLS, sizeof(double));
    for (size_t i = 0; i < 2 * COUNT_OF(blocks); i++) {
        const struct block b = blocks[i / 2];
        const tensor host =
            tensor_of(memory, i % 2 ? DTYPE_F64 : DTYPE_F32, b.rows.count, b.cols.count);
        assert_ok(stored_read(host, &file->tensors[1], b));
        for (int64_t row = 0; row < host.rows; row++)
            for (int64_t col = 0; col < host.cols; col++)
                assert_int_equal((int64_t)tensor_get(host, row, col),
                                 (b.rows.first + row) * COLS + b.cols.first + col);
    }
    free(memory);
    tensor_file_close(file);
    buffer_free(&contents);
}

static void any_block_of_a_strided_view_reads_back(void **state) {
    (void)state;
    enum { SIDE = 1500 };
    struct buffer contents = {0};
    generate_safetensors(&contents, SIDE, SIDE);
    write_file(&contents);
    struct tensor_file *file;
    assert_ok(tensor_file_open(&file, path));
    /* Shapes and strides: transposed, with wide gaps, with lines of several tiles, and repeated. */
    const int64_t views[][4] = {{SIDE, SIDE, 1, SIDE}, {9, 400, 2, 5000},      {400, 9, 5000, 2},
                                {3, 1000, 7, 2000},    {2, 400, 900000, 2000}, {50, 70, 0, 1}};
    double *values = memory_new((size_t)SIDE * SIDE, sizeof *values);
    for (size_t i = 0; i < COUNT_OF(views); i++) {
        struct stored_tensor view = file->tensors[1];
        memcpy(view.shape, views[i], 2 * sizeof(int64_t));
        memcpy(view.strides, views[i] + 2, 2 * sizeof(int64_t));
        const struct block block = {{1, view.shape[0] - 1}, {2, view.shape[1] - 3}};
        const tensor host = tensor_of(values, DTYPE_F64, block.rows.count, block.cols.count);
        assert_ok(stored_read(host, &view, block));
        for (int64_t row = 0; row < host.rows; row++)
            for (int64_t col = 0; col < host.cols; col++)
                assert_int_equal((int64_t)tensor_get(host, row, col),
                                 (row + 1) * view.strides[0] + (col + 2) * view.strides[1]);
    }
    free(values);
    tensor_file_close(file);
    buffer_free(&contents);
}

static void a_damaged_header_is_refused_or_stays_inside_its_file(void **state) {
    (void)state;
    struct buffer original = {0}, copy = {0};
    const size_t header_size = generate_safetensors(&original, 10, 12);
    int accepted = 0;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        damage(&copy, &original, header_size, round);
        write_file(&copy);
        struct tensor_file *file;
        if (!was_accepted(tensor_file_open(&file, path))) continue;
        accepted++;
        for (size_t i = 0; i < file->count; i++)
            assert_in_range(file->tensors[i].offset + file->tensors[i].size, 0, copy.size);
        tensor_file_close(file);
    }
    assert_in_range(accepted, 1, ROUNDS / 2);
    buffer_free(&original);
    buffer_free(&copy);
}

static void a_damaged_config_is_refused_or_describes_a_model(void **state) {
    (void)state;
    struct architecture architecture;
    struct buffer original = {0}, copy = {0};
    assert_true(architecture_preset(&architecture, "t5-v1_1-small"));
    config_write(&original, &architecture);
    int accepted = 0;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        damage(&copy, &original, original.size, round);
        if (!was_accepted(config_parse(&architecture, copy.bytes, copy.size, "config"))) continue;
        accepted++;
        assert_in_range(architecture.end_id, 0, architecture.vocab_size - 1);
        assert_in_range(architecture.decoder_layers, 1, 1024);
    }
    assert_in_range(accepted, 1, ROUNDS / 2);
    buffer_free(&original);
    buffer_free(&copy);
}

/* A table of normalization whose one rule turns "A" into "a". */
static void generate_charsmap(struct buffer *charsmap) {
    uint32_t words[1 + 256] = {1024}, *units = words + 1;
    units[0] = 1 << 10;
    units[1 ^ 'A'] = 2 << 10 | 256 | 'A';
    units[1 ^ 'A' ^ 2] = 1u << 31;
    buffer_append(charsmap, words, sizeof words);
    buffer_append(charsmap, "a", 2);
}

static struct tokenizer *generate_tokenizer(const char *legacy, float last_score) {
    struct vocabulary vocabulary = {0};
    const char *const pieces[] = {"<pad>", "</s>", "<unk>", "▁", "a", "b", "▁ab"};
    for (size_t i = 0; i < COUNT_OF(pieces); i++)
        vocabulary_add_piece(&vocabulary, pieces[i], strlen(pieces[i]), i == 6 ? last_score : -2,
                             i < 2    ? PIECE_CONTROL
                             : i == 2 ? PIECE_UNKNOWN
                                      : PIECE_NORMAL);
    generate_charsmap(&vocabulary.charsmap);
    struct tokenizer_file files[] = {{.name = "spiece.model"}, {.name = "tokenizer_config.json"}};
    spiece_write(&files[0].contents, &vocabulary);
    buffer_printf(&files[1].contents, "{\"legacy\": %s, \"extra_ids\": 2}", legacy);
    struct tokenizer *tokenizer;
    assert_ok(tokenizer_from_files(&tokenizer, files, COUNT_OF(files), "generated"));
    buffer_free(&files[0].contents);
    buffer_free(&files[1].contents);
    vocabulary_free(&vocabulary);
    return tokenizer;
}

/* Its configuration, and `name` or nothing. */
static void pick_files(struct tokenizer_file picked[2], const struct tokenizer *tokenizer,
                       const char *name) {
    size_t count;
    const struct tokenizer_file *files = tokenizer_files(tokenizer, &count);
    for (size_t i = 0; i < count; i++) {
        if (strcmp(files[i].name, "tokenizer_config.json") == 0) picked[0] = files[i];
        if (strcmp(files[i].name, name) == 0) picked[1] = files[i];
    }
}

static const char *const vocabulary_files[] = {"spiece.model", "tokenizer.json"};

static void a_fingerprint_follows_the_ids_and_not_the_files(void **state) {
    (void)state;
    struct tokenizer *original = generate_tokenizer("false", -1), *copy;
    for (size_t i = 0; i < COUNT_OF(vocabulary_files); i++) {
        struct tokenizer_file files[2];
        pick_files(files, original, vocabulary_files[i]);
        /* Only under T5's class does one file alone mean SentencePiece's rules. */
        json_auto_t *config = json_loads(files[0].contents.bytes, 0, NULL);
        json_object_set_new(config, "tokenizer_class", json_string("T5Tokenizer"));
        char *text = json_dumps(config, 0);
        files[0].contents = (struct buffer){text, strlen(text), 0};
        assert_ok(tokenizer_from_files(&copy, files, 2, "copy"));
        free(text);
        assert_int_equal(tokenizer_fingerprint(copy), tokenizer_fingerprint(original));
        tokenizer_close(copy);
    }
    size_t count;
    const struct tokenizer_file *written = tokenizer_files(original, &count);
    assert_ok(tokenizer_from_files(&copy, written, count, "copy"));
    assert_int_equal(tokenizer_fingerprint(copy), tokenizer_fingerprint(original));
    tokenizer_close(copy);
    struct tokenizer *others[] = {generate_tokenizer("true", -1), generate_tokenizer("false", -9)};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        assert_int_not_equal(tokenizer_fingerprint(others[i]), tokenizer_fingerprint(original));
        tokenizer_close(others[i]);
    }
    tokenizer_close(original);
}

static void assert_works(const struct tokenizer *tokenizer) {
    struct token_list tokens = {0};
    struct buffer text = {0};
    tokenizer_encode(tokenizer, &tokens, "Ab <extra_id_1>b\xff 東 \x01<pad> a");
    for (size_t i = 0; i < tokens.count; i++)
        assert_in_range(tokens.ids[i], 0, tokenizer_size(tokenizer) - 1);
    assert_int_equal(tokens.ids[tokens.count - 1], tokenizer_end_id(tokenizer));
    tokenizer_decode(tokenizer, &text, tokens.ids, tokens.count);
    buffer_free(&text);
    free(tokens.ids);
}

static void a_damaged_tokenizer_is_refused_or_gives_ids_in_range(void **state) {
    (void)state;
    struct tokenizer *original = generate_tokenizer("false", -1), *damaged;
    struct buffer copy = {0};
    int accepted = 0;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        struct tokenizer_file files[2];
        pick_files(files, original, vocabulary_files[round % 2]);
        struct buffer *victim = &files[round % 3 > 0].contents;
        damage(&copy, victim, victim->size, round);
        *victim = copy;
        if (!was_accepted(tokenizer_from_files(&damaged, files, 2, "damaged"))) continue;
        accepted++;
        assert_works(damaged);
        tokenizer_close(damaged);
    }
    assert_in_range(accepted, 1, ROUNDS * 3 / 4);
    buffer_free(&copy);
    tokenizer_close(original);
}

static void only_names_that_stay_in_the_cache_are_hub_names(void **state) {
    (void)state;
    const char *const good[] = {"t5-small", "google/t5-v1_1-base", "a.b/c_"};
    const char *const bad[] = {"",      "/a",   "a/",   "a/b/c", "../a", "./a",
                               "a/..b", "a--b", "a/b-", "a b",   "a?b",  "~/a"};
    for (size_t i = 0; i < COUNT_OF(good); i++) assert_true(hub_is_name(good[i]));
    for (size_t i = 0; i < COUNT_OF(bad); i++) assert_false(hub_is_name(bad[i]));
}

static int create_file(void **state) {
    (void)state;
    descriptor = mkstemp(path);
    return descriptor < 0;
}

static int remove_file(void **state) {
    (void)state;
    close(descriptor);
    return unlink(path);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_block_of_a_tensor_reads_back),
        cmocka_unit_test(any_block_of_a_strided_view_reads_back),
        cmocka_unit_test(a_damaged_header_is_refused_or_stays_inside_its_file),
        cmocka_unit_test(a_damaged_config_is_refused_or_describes_a_model),
        cmocka_unit_test(a_fingerprint_follows_the_ids_and_not_the_files),
        cmocka_unit_test(a_damaged_tokenizer_is_refused_or_gives_ids_in_range),
        cmocka_unit_test(only_names_that_stay_in_the_cache_are_hub_names),
    };
    return cmocka_run_group_tests(tests, create_file, remove_file);
}
