/* Who tokenizes which rows of a chunk. */
#include "unit.h"

#include "base/auto.h"
#include "infer/chunk.h"

#include <stdatomic.h>
#include <stdio.h>

enum { ROWS = 800, CHUNK_ROWS = 400, REPLICAS = 8, WORKERS = 3 };

static char path[] = "/tmp/t5mpi-chunk-XXXXXX.csv";
static const struct data_files files = {.paths = {(char *[]){path}, .count = 1}};
static pthread_t caller;
static atomic_int tokenized[ROWS], on_callers_thread;

static int write_input(void **state) {
    (void)state;
    FILE *file = fdopen(mkstemps(path, (int)strlen(".csv")), "w");
    if (!file) return 1;
    fputs("text,other\n", file);
    for (int row = 0; row < ROWS; row++) fprintf(file, "%d,x\n", row);
    caller = pthread_self();
    return fclose(file);
}

static int remove_input(void **state) {
    (void)state;
    return unlink(path);
}

/* A row's one token is the number that its text spells. `context` is the first that is refused. */
static status tokenize(const void *context, struct chunk_row *row, struct stats *stats) {
    (void)stats;
    const int32_t id = (int32_t)strtol(row->source, NULL, 10);
    if (id >= *(const int32_t *)context) return fail(STATUS_BAD_INPUT, "row %d is bad", id);
    tokenized[id]++;
    on_callers_thread += pthread_equal(pthread_self(), caller) != 0;
    dataset_add(&row->examples, (struct example){&id, .source_length = 1});
    return OK;
}

static struct chunk_reader reader_of(struct rows *rows, int replica, const int32_t *refused) {
    assert_ok(rows_open(rows, (struct row_format){.source = "text"}, &files, false, NULL, 0));
    return (struct chunk_reader){rows, tokenize, refused, replica, REPLICAS, .workers = WORKERS};
}

static void each_of_8_replicas_tokenizes_an_eighth_and_none_on_its_own_thread(void **state) {
    (void)state;
    for (int replica = 0; replica < REPLICAS; replica++) {
        AUTO(rows_close) struct rows rows = {0};
        struct chunk_reader reader = reader_of(&rows, replica, &(int32_t){ROWS});
        for (int first = 0; first < ROWS; first += CHUNK_ROWS) {
            AUTO(chunk_free) struct chunk chunk = {0};
            chunk_reader_start(&reader, (struct range){first, CHUNK_ROWS});
            assert_ok(chunk_reader_take(&reader, &chunk));
            assert_int_equal(chunk.example_count, CHUNK_ROWS / REPLICAS);
            for (int i = 0; i < chunk.example_count; i++) {
                assert_int_equal(chunk.rows[i].number, first + i * REPLICAS + replica);
                assert_int_equal(chunk.examples[i].source[0], chunk.rows[i].number);
            }
        }
        for (int row = 0; row < ROWS; row++)
            assert_int_equal(tokenized[row], row % REPLICAS <= replica);
    }
    assert_int_equal(on_callers_thread, 0);
}

static void of_several_workers_failures_the_earliest_rows_is_told(void **state) {
    (void)state;
    AUTO(rows_close) struct rows rows = {0};
    AUTO(chunk_free) struct chunk chunk = {0};
    struct chunk_reader reader = reader_of(&rows, 0, &(int32_t){200});
    chunk_reader_start(&reader, (struct range){0, CHUNK_ROWS});
    assert_fails(chunk_reader_take(&reader, &chunk), STATUS_BAD_INPUT, "row 200 is bad");
}

static void an_input_that_has_shrunk_is_a_failure(void **state) {
    (void)state;
    AUTO(rows_close) struct rows rows = {0};
    AUTO(chunk_free) struct chunk chunk = {0};
    struct chunk_reader reader = reader_of(&rows, 0, &(int32_t){ROWS});
    chunk_reader_start(&reader, (struct range){0, ROWS + 1});
    assert_fails(chunk_reader_take(&reader, &chunk), STATUS_IO, "has become shorter");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_of_8_replicas_tokenizes_an_eighth_and_none_on_its_own_thread),
        cmocka_unit_test(of_several_workers_failures_the_earliest_rows_is_told),
        cmocka_unit_test(an_input_that_has_shrunk_is_a_failure),
    };
    return cmocka_run_group_tests(tests, write_input, remove_input);
}
